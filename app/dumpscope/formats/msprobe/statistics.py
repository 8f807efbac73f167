"""Turns msprobe's Max, Min, Mean and Norm into tensor statistics, inferring NaN and Inf, a step at a time."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from dumpscope.formats.msprobe.documents import IS_NAN
from dumpscope.formats.recorded_figures import Figures, finite, stats_from
from dumpscope.model.arrays import Array
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Encoding
from dumpscope.tensors.stats_columns import UNKNOWN


class _Recorded(NamedTuple):
    """One of the four figures, for every tensor."""

    value: Array
    """NaN also where none was recorded."""
    given: Array

    @classmethod
    def of(cls, items: Sequence[dict[str, Any]], name: str) -> "_Recorded":
        numbers = [value if type(value := item.get(name)) is float else _number(value) for item in items]
        return cls(np.array(numbers, float), np.array([number is not None for number in numbers], bool))

    @property
    def is_nan(self) -> Array:
        return self.given & np.isnan(self.value)


def recorded_stats(items: Sequence[dict[str, Any]], encodings: Sequence[Encoding]) -> Array:
    """Takes each tensor's item of `dump.json`. Gives `stats_columns`."""
    low, high, mean, norm = (_Recorded.of(items, name) for name in ("Min", "Max", "Mean", "Norm"))
    facts = {each: (each.size, _holds_whole_numbers(each.dtype), each.dtype == "float64") for each in set(encodings)}
    size, whole, double = np.array([*map(facts.get, encodings)], np.int64).reshape(-1, 3).T
    # The versions that give a float64 tensor a Mean narrow it to float32 first: their 0 may be 1e-60, their Inf 1e60.
    narrowed = (double == 1) & mean.given
    for row in np.flatnonzero(narrowed).tolist():
        narrowed[row] = bool(items[row].get("shape")) and items[row].get("type") != "numpy.ndarray"

    figures = Figures(low.value, high.value, mean.value, norm.value, low.is_nan | high.is_nan)
    # No sum of finite squares is NaN, so where the norm is, this device's Max and Min passed over a NaN.
    stats = stats_from(figures, size, whole == 1, narrowed, doubtful=norm.is_nan)
    unbounded = (size > 0) & (
        figures.with_nan | ((low.value <= high.value) & (np.isinf(low.value) | np.isinf(high.value)))
    )
    unbounded &= stats["nan_count"] + stats["pos_inf_count"] + stats["neg_inf_count"] != size
    for name in "Min", "Max":
        of_finite = finite(_Recorded.of(list(compress(items, unbounded)), f"{name}_except_inf_nan").value)
        own = stats[name.lower()][unbounded]
        stats[name.lower()][unbounded] = np.where(np.isnan(own), of_finite, own)
    if len(undecided := np.flatnonzero(stats["has_nan"] == UNKNOWN)):
        _add_nan_flags(stats, {row: items[row].get(IS_NAN) for row in undecided.tolist()})
    return stats


def _add_nan_flags(stats: Array, flags: dict[int, object]) -> None:
    """`nan_check` tests each tensor for NaN, and not for Inf."""
    stats["has_nan"][[row for row, flag in flags.items() if flag == 1]] = 1
    without = [row for row, flag in flags.items() if flag == 0]
    stats["has_nan"][without] = stats["nan_count"][without] = 0


def _holds_whole_numbers(dtype: str) -> bool:
    return dtype in DTYPES and DTYPES[dtype].kind in "biu"


def _number(recorded: object) -> float | None:
    """Some versions quote the non-finite ones."""
    try:
        return float(recorded) if isinstance(recorded, int | float | str) else None
    except (ValueError, OverflowError):
        return None

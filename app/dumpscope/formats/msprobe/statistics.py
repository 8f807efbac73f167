"""Turns msprobe's Max, Min, Mean and Norm into tensor statistics, inferring NaN and Inf, a step at a time."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.tensors import stats_columns
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Encoding
from dumpscope.tensors.stats import COUNTS, FLAGS
from dumpscope.tensors.stats_columns import UNKNOWN

# A norm is never below the largest magnitude, rounding apart, unless its squares underflowed.
_LEAST_NORM_SHARE = 0.9
_NO_NAN_OR_INF = (*FLAGS, "nan_count", "pos_inf_count", "neg_inf_count")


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

    @property
    def finite(self) -> Array:
        return np.where(np.isfinite(self.value), self.value, np.nan)


def recorded_stats(items: Sequence[dict[str, Any]], encodings: Sequence[Encoding]) -> Array:
    """Takes each tensor's item of `dump.json`. Gives `stats_columns`."""
    low, high, mean, norm = (_Recorded.of(items, name) for name in ("Min", "Max", "Mean", "Norm"))
    facts = {each: (each.size, _holds_whole_numbers(each.dtype), each.dtype == "float64") for each in set(encodings)}
    size, whole, double = np.array([*map(facts.get, encodings)], np.int64).reshape(-1, 3).T
    # The versions that give a float64 tensor a Mean narrow it to float32 first: their 0 may be 1e-60, their Inf 1e60.
    narrowed = (double == 1) & mean.given
    for row in np.flatnonzero(narrowed).tolist():
        narrowed[row] = bool(items[row].get("shape")) and items[row].get("type") != "numpy.ndarray"

    with_nan = (size > 0) & (low.is_nan | high.is_nan)
    in_order = (size > 0) & (low.value <= high.value)
    with_inf = in_order & (np.isinf(low.value) | np.isinf(high.value))
    # No sum of finite squares is NaN, so where the norm is, this device's Max and Min passed over a NaN.
    finite = in_order & ~with_inf & ~norm.is_nan

    stats = stats_columns.unknown(len(items))
    stats["size"] = size
    _set(stats, size == 0, **dict.fromkeys((*FLAGS, *COUNTS), 0))
    _set(stats, (whole == 1) & ~with_nan & ~in_order, **dict.fromkeys(_NO_NAN_OR_INF, 0))
    _set_finite(stats, finite, low.value, high.value, mean.finite, norm.finite, narrowed)
    if (non_finite := with_nan | with_inf).any():
        for name, recorded in ("Min", low), ("Max", high):
            of_finite = _Recorded.of(list(compress(items, non_finite)), f"{name}_except_inf_nan")
            own = recorded.finite[non_finite]
            stats[name.lower()][non_finite] = np.where(np.isnan(own), of_finite.finite, own)
        _set(stats, with_nan, has_nan=1)
        _set_uniform(stats, with_nan & (size == 1), "nan")
        _set_infinite(stats, with_inf, low.value, high.value, narrowed)
    return stats


def _set(stats: Array, rows: Array, **fields: Any) -> None:
    for name, value in fields.items():
        np.copyto(stats[name], value, "unsafe", rows)


def _set_uniform(stats: Array, rows: Array, kind: str) -> None:
    """For tensors whose every value is NaN, +Inf or -Inf."""
    _set(stats, rows, **dict.fromkeys(_NO_NAN_OR_INF, 0), zero_count=0, min=np.nan, max=np.nan)
    _set(stats, rows, **{f"has_{kind}": 1, f"{kind}_count": stats["size"]})


def _set_infinite(stats: Array, rows: Array, low: Array, high: Array, narrowed: Array) -> None:
    _set(stats, rows, **dict.fromkeys(_NO_NAN_OR_INF, 0))
    _set(stats, rows & ((low > 0) | (high < 0)), zero_count=0)
    for kind, reached in ("pos_inf", high == np.inf), ("neg_inf", low == -np.inf):
        _set(stats, rows & reached, **{f"has_{kind}": np.where(narrowed, UNKNOWN, 1), f"{kind}_count": UNKNOWN})
    for kind, infinity in ("pos_inf", np.inf), ("neg_inf", -np.inf):
        _set_uniform(stats, rows & (low == infinity) & (high == infinity) & ~narrowed, kind)


def _set_finite(stats: Array, rows: Array, low: Array, high: Array, mean: Array, norm: Array, narrowed: Array) -> None:
    size, exact = stats["size"], rows & ~narrowed
    constant = exact & (low == high)
    with np.errstate(all="ignore"):
        norm = np.where(constant, np.abs(low) * np.sqrt(size), norm)
    credible = np.isfinite(norm) & (norm >= _LEAST_NORM_SHARE * np.maximum(high, -low))
    mean = np.where(constant, low, mean)
    _set(stats, rows, **dict.fromkeys(_NO_NAN_OR_INF, 0), min=low, max=high, mean=mean)
    _set(stats, rows & credible, l2_norm=norm)
    _set(stats, rows & ((low >= 0) | (high <= 0)), abs_mean=np.abs(mean))
    _set(stats, constant, sd=0)
    # Rounding never changes a sign, but narrowing can turn a tiny extreme into 0.
    _set(stats, rows & (low > 0), zero_count=0, negative_count=0, positive_count=size)
    _set(stats, rows & (high < 0), zero_count=0, negative_count=size, positive_count=0)
    _set(stats, exact & (low == 0), negative_count=0)
    _set(stats, exact & (high == 0), positive_count=0)
    _set(stats, constant & (low == 0), zero_count=size)


def _holds_whole_numbers(dtype: str) -> bool:
    return dtype in DTYPES and DTYPES[dtype].kind in "biu"


def _number(recorded: object) -> float | None:
    """Some versions quote the non-finite ones."""
    try:
        return float(recorded) if isinstance(recorded, int | float | str) else None
    except (ValueError, OverflowError):
        return None

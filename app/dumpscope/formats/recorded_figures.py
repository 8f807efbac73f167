"""Turns the minimum, maximum, mean and norm that a dump records into tensor statistics, inferring NaN and Inf."""

from typing import Any, NamedTuple

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.tensors import stats_columns
from dumpscope.tensors.stats import COUNTS, FLAGS
from dumpscope.tensors.stats_columns import UNKNOWN

# A norm is never below the largest magnitude, rounding apart, unless its squares underflowed.
_LEAST_NORM_SHARE = 0.9
_NO_NAN_OR_INF = (*FLAGS, "nan_count", "pos_inf_count", "neg_inf_count")


class Figures(NamedTuple):
    """Columns with an item for each tensor. A figure that was not recorded is NaN."""

    low: Array
    high: Array
    mean: Array
    norm: Array
    with_nan: Array
    """An extreme was recorded as NaN."""


def finite(column: Array) -> Array:
    return np.where(np.isfinite(column), column, np.nan)


def stats_from(
    figures: Figures, size: Array, whole: Array, narrowed: Array | None = None, doubtful: Array | None = None
) -> Array:
    """Gives `stats_columns`.

    `whole` marks types that have no NaN, `narrowed` the figures that were rounded to a narrower type, and `doubtful`
    the extremes that may have passed over a NaN.
    """
    low, high = figures.low, figures.high
    narrowed, doubtful = (np.zeros(len(size), bool) if each is None else each for each in (narrowed, doubtful))
    with_nan, in_order = (size > 0) & figures.with_nan, (size > 0) & (low <= high)
    with_inf = in_order & (np.isinf(low) | np.isinf(high))

    stats = stats_columns.unknown(len(size))
    stats["size"] = size
    _set(stats, size == 0, **dict.fromkeys((*FLAGS, *COUNTS), 0))
    _set(stats, whole & ~with_nan & ~in_order, **dict.fromkeys(_NO_NAN_OR_INF, 0))
    _set_finite(
        stats, in_order & ~with_inf & ~doubtful, low, high, finite(figures.mean), finite(figures.norm), narrowed
    )
    if (non_finite := with_nan | with_inf).any():
        _set(stats, non_finite, min=finite(low), max=finite(high))
        _set(stats, with_nan, has_nan=1)
        _set_uniform(stats, with_nan & (size == 1), "nan")
        _set_infinite(stats, with_inf, low, high, narrowed)
    return stats


def _set(stats: Array, rows: Array, **fields: Any) -> None:
    for name, value in fields.items() if rows.any() else ():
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

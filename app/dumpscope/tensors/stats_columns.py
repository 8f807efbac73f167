"""The statistics of many tensors as one NumPy record array, with the fields of `TensorStats`.

An unknown flag or count is -1, and an unknown float is NaN. A tensor that has not been read has a size of -1.
"""

from collections.abc import Sequence

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.model.tuples import from_columns
from dumpscope.tensors.stats import COUNTS, FLAGS, FLOATS, TensorStats

UNKNOWN = -1
STATS = np.dtype(
    [("size", "<i8")]
    + [(name, "i1") for name in FLAGS]
    + [(name, "<i8") for name in COUNTS]
    + [(name, "<f8") for name in FLOATS]
)

_UNREAD = TensorStats(UNKNOWN)
_TRUTH = np.array([False, True, None])
_ODD_NUMBER = np.uint64(0x9E3779B97F4A7C15)


def unknown(count: int) -> Array:
    found = np.empty(count, STATS)
    found[:] = tuple(np.nan if name in FLOATS else UNKNOWN for name in TensorStats._fields)
    return found


def from_tuples(stats: Sequence[TensorStats | None]) -> Array:
    found = np.empty(len(stats), STATS)
    for name, column in zip(TensorStats._fields, zip(*(each or _UNREAD for each in stats), strict=True), strict=False):
        found[name] = column if name in FLOATS else [UNKNOWN if value is None else value for value in column]
    return found


def to_tuples(stats: Array) -> list[TensorStats | None]:
    found: list[TensorStats | None] = [
        *from_columns(
            TensorStats,
            stats["size"].tolist(),
            *(_TRUTH[stats[name]].tolist() for name in FLAGS),
            *(or_none(stats[name], stats[name] == UNKNOWN) for name in COUNTS),
            *(or_none(stats[name], np.isnan(stats[name])) for name in FLOATS),
        )
    ]
    for row in np.flatnonzero(stats["size"] == UNKNOWN):
        found[row] = None
    return found


def or_none(column: Array, missing: Array) -> list[object]:
    return np.where(missing, np.array(None), column).tolist()  # type: ignore[no-any-return]


def non_finite(stats: Array) -> Array:
    """Which tensors are known to hold NaN or Inf."""
    return np.logical_or.reduce([stats[name] == 1 for name in FLAGS])  # type: ignore[no-any-return]


def finite(stats: Array) -> Array:
    """Which tensors are known to hold neither."""
    return np.logical_and.reduce([stats[name] == 0 for name in FLAGS])  # type: ignore[no-any-return]


def abs_max(stats: Array) -> Array:
    return np.maximum(stats["max"], -stats["min"])  # type: ignore[no-any-return]


def hashes(*columns: Array) -> Array:
    """A positive 63-bit number for each row, equal where the rows are. Hits store it, so it must not change."""
    found = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        if column.dtype.kind == "f":  # one spelling each for NaN and for zero
            column = np.where(np.isnan(column), np.nan, column + 0.0).view(np.int64)
        found = (found ^ column.astype(np.uint64)) * _ODD_NUMBER
        found ^= found >> np.uint64(29)
    return (found >> np.uint64(1)).astype(np.int64)

"""Accumulators: the counts and sums of a block of values, which merge into a whole tensor's statistics.

An accumulator is one row of float64. Its sums cover the finite values, are in units of 2**EXPONENT so that they neither
overflow nor underflow, and measure deviations from a PIVOT near the values so that a large mean cannot swamp them.
"""

from collections.abc import Iterable, Sequence
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.model.tuples import from_columns
from dumpscope.tensors.dtypes import DTYPES, EXTENDED, aligned_empty, as_float64
from dumpscope.tensors.stats import TensorStats

#: Elements in a block: the kernel passes over each twice, so one must fit the first-level cache.
BLOCK = 8192
#: Elements in a chunk, which stays in the second-level cache between the read and the kernel.
CHUNK = 16 * BLOCK

#: The types that one compiled loop both reads and accumulates, each with the width of its exponent.
STORED_FLOATS = {"float32": 8, "bfloat16": 8, "float16": 5}

# The columns, in the order in which `summary_kernels.accumulate_blocks` writes them.
COLUMNS = 14
_FINITE, _NAN, _POS_INF, _NEG_INF, _ZERO, _NEGATIVE = range(6)
_MIN, _MAX, _EXPONENT, _SUM, _MAGNITUDES, _PIVOT, _DEVIATIONS, _SQUARES = range(6, COLUMNS)

_MOST_PENDING_CHUNKS = 256
# When only the kernel runs between reads, making fewer calls gains more than fitting the second-level cache.
_READ_AT_ONCE = 2 * CHUNK
_NO_HALVES = np.empty(0, np.uint16)
_BOUNDS = np.arange(0, _READ_AT_ONCE + 1, BLOCK, dtype=np.uint64)
_SIGN_AND_INF_BITS: dict[int, tuple[Any, Any]] = {
    4: (np.uint32(1 << 31), np.int32(0x7F80_0000)),
    8: (np.uint64(1 << 63), np.int64(0x7FF0_0000_0000_0000)),
}


def accumulate_segments(values: Array, bounds: Array) -> Array:
    """One accumulator for each segment between two uint64 `bounds`. May overwrite `values`.

    No segment may be longer than a block.
    """
    values = as_float(values)
    sign, infinity = _SIGN_AND_INF_BITS[values.itemsize]
    accumulators = np.empty((len(bounds) - 1, COLUMNS))
    _kernels().accumulate_blocks(values, values.view(infinity.dtype), sign, infinity, bounds, accumulators)
    return accumulators


def accumulate_chunks(chunks: Iterable[Array]) -> Array:
    """One or more accumulators that together cover flat arrays of any dtype, in bounded memory.

    May overwrite the arrays.
    """
    pending = []
    for chunk in chunks:
        for start in range(0, len(chunk), CHUNK):
            values = chunk[start : start + CHUNK]
            bounds = _BOUNDS[: -(-len(values) // BLOCK) + 1]
            if len(values) % BLOCK:
                bounds = np.minimum(bounds, len(values))
            pending.append(accumulate_segments(values, bounds))
            if len(pending) == _MOST_PENDING_CHUNKS:
                pending = [merge([np.concatenate(pending)])]
    return np.concatenate(pending) if pending else accumulate_segments(np.empty(0, np.float32), np.zeros(2, np.uint64))


def accumulate_stored(file: int, offset: int, count: int, dtype: str) -> Array | None:
    """Like `accumulate_chunks`, but reads little-endian `STORED_FLOATS` straight from a file.

    Returns None if they could not all be read.
    """
    from dumpscope.tensors.file_kernel import accumulate_file

    length = min(count, _READ_AT_ONCE)
    halves = _NO_HALVES if dtype == "float32" else aligned_empty(length, DTYPES["uint16"])
    singles = aligned_empty(length, DTYPES["float32"])
    accumulators = np.empty((-(-count // BLOCK), COLUMNS))
    accumulators[-1, _FINITE] = -1
    accumulate_file(file, offset, count, STORED_FLOATS[dtype], halves, singles, _BOUNDS.copy(), accumulators)
    return None if accumulators[-1, _FINITE] < 0 else accumulators


def merge(groups: Sequence[Array]) -> Array:
    """Merges each group of accumulators into one. A group's result does not depend on the other groups."""
    lengths = [len(group) for group in groups]
    starts = np.cumsum([0, *lengths[:-1]])
    parts = np.concatenate(groups).T
    merged = np.empty((COLUMNS, len(groups)))
    merged[:_MIN] = np.add.reduceat(parts[:_MIN], starts, axis=1)
    merged[_MIN] = np.minimum.reduceat(parts[_MIN], starts)
    merged[_MAX] = np.maximum.reduceat(parts[_MAX], starts)
    merged[_EXPONENT] = np.maximum.reduceat(parts[_EXPONENT], starts)

    shift = (parts[_EXPONENT] - np.repeat(merged[_EXPONENT], lengths)).astype(np.int32)
    total, magnitudes, pivot, deviations = np.ldexp(parts[_SUM:_SQUARES], shift)
    merged[_SUM] = np.add.reduceat(total, starts)
    merged[_MAGNITUDES] = np.add.reduceat(magnitudes, starts)
    merged[_PIVOT] = merged[_SUM] / np.maximum(merged[_FINITE], 1)
    moved = pivot - np.repeat(merged[_PIVOT], lengths)
    recentred = deviations + parts[_FINITE] * moved
    squares = np.ldexp(parts[_SQUARES], 2 * shift) + moved * (deviations + recentred)
    merged[_DEVIATIONS] = np.add.reduceat(recentred, starts)
    merged[_SQUARES] = np.add.reduceat(squares, starts)
    return merged.T


def finish(accumulators: Array) -> list[TensorStats]:
    """Turns each accumulator into statistics.

    Without a finite value, `min` to `l2_norm` are None. A result that is too large for float64 is Inf.
    """
    finite, nan, pos_inf, neg_inf, zero, negative = accumulators.T[:_MIN].astype(np.int64)
    minimum, maximum, exponent, total, magnitudes, pivot, deviations, squares = accumulators.T[_MIN:]
    count = np.maximum(finite, 1)
    variance = np.maximum(squares - deviations * deviations / count, 0) / np.maximum(finite - 1, 1)
    sum_of_squares = np.maximum(squares + pivot * (deviations + total), 0)
    with np.errstate(over="ignore"):
        mean, abs_mean, sd, l2_norm = np.ldexp(
            [total / count, magnitudes / count, np.sqrt(variance), np.sqrt(sum_of_squares)], exponent.astype(np.int32)
        )
    # Rounding must not take a mean outside the values, nor give a constant tensor a spread.
    mean = np.clip(mean, minimum, maximum)
    abs_mean = np.clip(abs_mean, np.maximum(minimum, -maximum), np.maximum(maximum, -minimum))
    sd[minimum == maximum] = 0
    measured = np.array([minimum, maximum, mean, abs_mean, sd, l2_norm], object)
    measured[:, finite == 0] = None
    size = finite + nan + pos_inf + neg_inf
    positive = finite - zero - negative
    counted = size, nan > 0, pos_inf > 0, neg_inf > 0, nan, pos_inf, neg_inf, zero, negative, positive
    return from_columns(TensorStats, *(column.tolist() for column in (*counted, *measured)))


def as_float(values: Array) -> Array:
    """Converts to float32 or float64 for the kernels.

    Types of one and two bytes fit float32 exactly; other integers and complex magnitudes become float64.
    """
    if values.itemsize > 2:
        return values if values.dtype.kind == "f" else as_float64(values)
    # A few values are not worth a compilation.
    if values.dtype.type.__name__ in ("float16", "bfloat16") and len(values) >= CHUNK // 2:
        kernels = _kernels()
        widen = kernels.widen_float16 if values.dtype == np.float16 else kernels.widen_bfloat16
        singles = aligned_empty(len(values), DTYPES["float32"])
        widen(values.view(np.uint16), singles.view(np.int32))
        return singles
    if values.itemsize == 1 and values.dtype.type.__name__ in EXTENDED:
        return _float8_table(values.dtype).take(values.view(np.uint8))
    return values.astype(np.float32)


@cache
def _float8_table(dtype: np.dtype[Any]) -> Array:
    return np.arange(256, dtype=np.uint8).view(dtype).astype(np.float32)


@cache
def _kernels() -> ModuleType:
    from dumpscope.tensors import summary_kernels  # Numba takes long to import

    return summary_kernels

"""Error metrics between two stored tensors, from one pass over both in bounded memory. A huge pair goes in pieces."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache, reduce
from itertools import islice
from typing import NamedTuple

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.tensors.accumulators import as_float
from dumpscope.tensors.dtypes import DTYPES, as_float64
from dumpscope.tensors.encoding import Encoding
from dumpscope.tensors.measurements import paired_chunks
from dumpscope.tensors.reader import Box, Reader, split, whole

# Both sides' chunks stay in the second-level cache between the read and the kernel.
_CHUNK = 1 << 16
_PIECE = 1 << 23
_GATHERED_CHUNK = 1 << 20
# Sums of squares outside these have lost terms to overflow or underflow.
_LEAST_SQUARES, _MOST_SQUARES = 1e-250, 1e300
_EXACT_INTEGERS = 2.0**53


class PairErrors(NamedTuple):
    """The errors between two tensors, or between one piece of each.

    Errors, sums and norms cover the elements that are finite on both sides. The `_at` fields are flat indices, or -1
    where there is no error.
    """

    size: int = 0
    non_finite: int = 0
    mismatches: int = 0
    """The non-finite elements that differ. Two equal infinities, or two NaNs, do not."""
    outside: int = 0
    """Finite elements beyond `atol` and `rtol`."""
    max_abs: float = 0.0
    max_abs_at: int = -1
    max_rel: float = 0.0
    max_rel_at: int = -1
    abs_error_sum: float = 0.0
    right_sum: float = 0.0
    """The sum of the right side's magnitudes."""
    distance: float = 0.0
    left_norm: float = 0.0
    right_norm: float = 0.0
    cosine: float = 0.0
    same_bits: bool = True


def pieces(left: Encoding, right: Encoding) -> int:
    """The number of pieces, each readable on its own, that a pair of equal size is split into."""
    if left.size <= _PIECE or left.inflate_skip is not None or right.inflate_skip is not None:
        return 1
    if left.axes is None and right.axes is None:
        return -(-left.size // _PIECE)
    return sum(1 for _ in _boxes(left)) if left.shape == right.shape else 1


def measure_piece(left: Reader, right: Reader, index: int, rtol: float, atol: float) -> PairErrors:
    return measure(_chunks_of_piece(left, right, index), left.dtype == right.dtype, rtol, atol)


def measure(chunks: Iterable[tuple[Array, Array]], same_dtype: bool, rtol: float, atol: float) -> PairErrors:
    errors = PairErrors(same_bits=same_dtype)
    for pair in chunks:
        errors = _merge(errors, _measure(*pair, rtol, atol, errors))
    return errors


def combine(parts: Iterable[PairErrors]) -> PairErrors:
    """Merges the errors of a pair's pieces, which must be given in order."""
    return reduce(_merge, parts)


def warm_up() -> None:
    """Compiles the kernel into Numba's cache."""
    for dtype in ("float32", "float64"):
        _measure(np.ones(1, DTYPES[dtype]), np.ones(1, DTYPES[dtype]), 0.0, 0.0, PairErrors())


def _boxes(encoding: Encoding) -> Iterator[Box]:
    return split(whole(encoding.shape), _PIECE)


def _chunks_of_piece(left: Reader, right: Reader, index: int) -> Iterator[tuple[Array, Array]]:
    encoding = left.encoding
    divided = pieces(encoding, right.encoding) > 1
    if encoding.axes is None and right.encoding.axes is None:
        stop = min((index + 1) * _PIECE, encoding.size) if divided else encoding.size
        return zip(left.runs(index * _PIECE, stop, _CHUNK), right.runs(index * _PIECE, stop, _CHUNK), strict=True)
    if not divided:
        return paired_chunks(left, right)
    box = next(islice(_boxes(encoding), index, None))
    return zip(left.chunks(box, _GATHERED_CHUNK), right.chunks(box, _GATHERED_CHUNK), strict=True)


def _merge(first: PairErrors, second: PairErrors) -> PairErrors:
    if not first.size:
        return second
    left_norm = math.hypot(first.left_norm, second.left_norm)
    right_norm = math.hypot(first.right_norm, second.right_norm)
    cosine = 0.0
    if left_norm and right_norm:
        cosine = sum(g.cosine * (g.left_norm / left_norm) * (g.right_norm / right_norm) for g in (first, second))
    return PairErrors(
        first.size + second.size,
        first.non_finite + second.non_finite,
        first.mismatches + second.mismatches,
        first.outside + second.outside,
        max(first.max_abs, second.max_abs),
        first.size + second.max_abs_at if second.max_abs > first.max_abs else first.max_abs_at,
        max(first.max_rel, second.max_rel),
        first.size + second.max_rel_at if second.max_rel > first.max_rel else first.max_rel_at,
        first.abs_error_sum + second.abs_error_sum,
        first.right_sum + second.right_sum,
        math.hypot(first.distance, second.distance),
        left_norm,
        right_norm,
        cosine,
        first.same_bits and second.same_bits,
    )


def _measure(left: Array, right: Array, rtol: float, atol: float, before: PairErrors) -> PairErrors:
    same_bits = before.same_bits and np.array_equal(left.view(np.uint8), right.view(np.uint8))
    if "c" in (left.dtype.kind, right.dtype.kind):
        return _measure_in_numpy(left, right, rtol, atol, same_bits)
    a, b = as_float(left), as_float(right)
    if a.dtype != b.dtype:
        a, b = as_float64(a), as_float64(b)
    row = np.empty(13)
    _kernel()(a, b, rtol, atol, before.max_abs, before.max_rel, row)
    non_finite, mismatches, outside, max_abs, max_abs_at, max_rel, max_rel_at, *sums = row.tolist()
    abs_errors, magnitudes, *squares, products = sums
    distance, left_norm, right_norm = map(math.sqrt, squares)
    if a.itemsize == 8:
        lost = max(squares) > _MOST_SQUARES or (abs_errors > 0 and squares[0] < _LEAST_SQUARES)
        lost |= any(total < _LEAST_SQUARES and side.any() for total, side in zip(squares[1:], (a, b), strict=True))
        if lost or (_both_integer(left, right) and max(left_norm, right_norm) >= _EXACT_INTEGERS):
            return _measure_in_numpy(left, right, rtol, atol, same_bits)
    cosine = products / left_norm / right_norm if left_norm and right_norm else 0.0
    counts = len(left), int(non_finite), int(mismatches), int(outside)
    largest = max_abs, int(max_abs_at), max_rel, int(max_rel_at)
    return PairErrors(*counts, *largest, abs_errors, magnitudes, distance, left_norm, right_norm, cosine, same_bits)


def _both_integer(left: Array, right: Array) -> bool:
    return left.dtype.kind in "iu" and right.dtype.kind in "iu"


@np.errstate(all="ignore")
def _measure_in_numpy(left: Array, right: Array, rtol: float, atol: float, same_bits: bool) -> PairErrors:
    """The slow path, for what the kernel cannot hold: complex values, integers over 2**53, squares over float64."""
    a, b = (side.astype(np.complex128) if side.dtype.kind == "c" else as_float64(side) for side in (left, right))
    finite = np.isfinite(a) & np.isfinite(b)
    mismatches = np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b)))
    a, b = np.where(finite, a, 0), np.where(finite, b, 0)
    exact = left.astype(object) - right.astype(object) if _both_integer(left, right) else None
    abs_errors = np.abs(a - b if exact is None else exact.astype(np.float64))
    sizes = np.abs(b)
    ratios = np.where(sizes > 0, abs_errors / sizes, 0)
    distance, left_norm, right_norm = _norm(abs_errors), _norm(np.abs(a)), _norm(sizes)
    cosine = float(np.vdot(a / left_norm, b / right_norm).real) if left_norm and right_norm else 0.0
    outside = np.count_nonzero(abs_errors > atol + rtol * sizes)
    counts = len(left), len(left) - int(np.count_nonzero(finite)), int(mismatches), int(outside)
    sums = float(abs_errors.sum()), float(sizes.sum())
    return PairErrors(
        *counts, *_largest(abs_errors), *_largest(ratios), *sums, distance, left_norm, right_norm, cosine, same_bits
    )


def _largest(errors: Array) -> tuple[float, int]:
    index = int(errors.argmax())
    return float(errors[index]), index if errors[index] else -1


def _norm(magnitudes: Array) -> float:
    scale = float(magnitudes.max())
    return scale * math.sqrt(np.square(magnitudes / scale).sum()) if 0 < scale < math.inf else scale


@cache
def _kernel() -> Callable[..., None]:
    from dumpscope.tensors.pair_kernel import measure_errors

    return measure_errors

"""Measurements that a summary does not hold, such as range counts and differences. Each is one pass in bounded memory.

Values are compared as float64: bool as 0 and 1, and complex values by magnitude.
"""

import math
from collections.abc import Iterator
from typing import Literal, NamedTuple

import numpy as np

from dumpscope.errors import Invalid
from dumpscope.model.arrays import Array
from dumpscope.storage.files import Files
from dumpscope.tensors.dtypes import as_float64
from dumpscope.tensors.encoding import TensorLocation
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.reader import Reader

# NumPy makes several float64 arrays of a chunk, and together they should stay in the cache.
_CHUNK = 1 << 15
# Half of float16's smallest subnormal: a tie, which rounds to the even zero.
_LARGEST_FLUSHED = 2.0**-25
# Brings any sum of differences within float64's range, exactly.
_SHRINK = 2.0**-80


class Measure(NamedTuple):
    """A request for one measurement of some tensors' values. `kind` names a function of this module."""

    kind: Literal["count_in_range", "count_flushed_in_float16", "difference", "count_apart"]
    tensors: tuple[IndexedTensor, ...]
    arguments: tuple[float, ...] = ()

    @property
    def key(self) -> tuple[int, str]:
        files = " ".join(f"{tensor.id}@{tensor.stamp}" for tensor in self.tensors)
        return self.tensors[0].id, f"{self.kind} {files} {self.arguments}"


def count_in_range(files: Files, location: TensorLocation, low: float, high: float) -> int:
    """Counts the values from `low` to `high`. Both bounds are included and may be infinite. NaN is in no range."""
    return sum(int(np.count_nonzero((values >= low) & (values <= high))) for values in _in_any_order(files, location))


def count_flushed_in_float16(files: Files, location: TensorLocation) -> int:
    """Counts the non-zero values that a cast to float16 would make zero."""
    magnitudes = map(np.abs, _in_any_order(files, location))
    return sum(int(np.count_nonzero((values > 0) & (values <= _LARGEST_FLUSHED))) for values in magnitudes)


def difference(files: Files, current: TensorLocation, previous: TensorLocation) -> tuple[float, float]:
    """The mean and the largest |current - previous|; both 0 for empty tensors, and never NaN.

    Equal infinities and two NaNs differ by 0, and any other pair with a non-finite value by Inf.
    """
    total = shrunk_total = largest = 0.0
    with Reader(files, current) as left, Reader(files, previous) as right, np.errstate(all="ignore"):
        for pair in paired_chunks(left, right):
            now, before = map(as_float64, pair)
            abs_errors = _abs_errors(now, before)
            part = float(abs_errors.sum())
            total += part
            largest = max(largest, float(abs_errors.max()))
            shrunk_total += (
                part * _SHRINK if part < math.inf else float(_abs_errors(now * _SHRINK, before * _SHRINK).sum())
            )
    count = max(current.encoding.size, 1)
    return min(total / count if total < math.inf else shrunk_total / count / _SHRINK, largest), largest


def count_apart(files: Files, current: TensorLocation, previous: TensorLocation, rtol: float, atol: float) -> int:
    """Counts the elements for which |current - previous| <= atol + rtol * |previous| does not hold.

    Equal values, equal infinities and two NaNs are never apart; any other pair with a non-finite value is.
    With no tolerance at all, 64-bit integers and complex values are compared exactly.
    """
    with Reader(files, current) as left, Reader(files, previous) as right, np.errstate(all="ignore"):
        pairs = paired_chunks(left, right)
        if rtol == atol == 0:
            return sum(int(np.count_nonzero(~_identical(*pair))) for pair in pairs)
        return sum(_count_apart(as_float64(now), as_float64(before), rtol, atol) for now, before in pairs)


def paired_chunks(left: Reader, right: Reader) -> Iterator[tuple[Array, Array]]:
    """Flat, non-empty chunks of equal length, in C order and each in its tensor's dtype. Shapes may differ."""
    if left.encoding.size != right.encoding.size:
        shapes = f"{list(left.encoding.shape)} and {list(right.encoding.shape)}"
        raise Invalid(f"shapes {shapes} differ in their number of elements; compare tensors of one size")
    return in_step(left.chunks(), right.chunks())


def in_step(left: Iterator[Array], right: Iterator[Array]) -> Iterator[tuple[Array, Array]]:
    """Cuts two streams of as many values into chunks of equal length."""
    other = np.empty(0)
    for chunk in left:
        while len(chunk):
            if not len(other):
                other = next(right)
            length = min(len(chunk), len(other), _CHUNK)
            yield chunk[:length], other[:length]
            chunk, other = chunk[length:], other[length:]


def _in_any_order(files: Files, location: TensorLocation) -> Iterator[Array]:
    with Reader(files, location) as reader:
        for chunk in reader.unordered():
            for start in range(0, len(chunk), _CHUNK):
                yield as_float64(chunk[start : start + _CHUNK])


def _same(left: Array, right: Array) -> Array:
    same: Array = (left == right) | (np.isnan(left) & np.isnan(right))
    return same


def _abs_errors(now: Array, before: Array) -> Array:
    abs_errors: Array = np.abs(now - before)
    if (undefined := np.isnan(abs_errors)).any():
        abs_errors[undefined] = np.where(_same(now[undefined], before[undefined]), 0, np.inf)
    return abs_errors


def _count_apart(now: Array, before: Array, rtol: float, atol: float) -> int:
    abs_errors = np.abs(now - before)
    close = _within(abs_errors, before, rtol, atol)
    if (non_finite := ~np.isfinite(abs_errors)).any():
        now, before = now[non_finite], before[non_finite]
        halved = np.abs(now / 2 - before / 2)  # finite where the subtraction merely overflowed
        close[non_finite] = _same(now, before) | (np.isfinite(halved) & _within(halved, before / 2, rtol, atol / 2))
    return len(close) - int(np.count_nonzero(close))


def _within(abs_errors: Array, before: Array, rtol: float, atol: float) -> Array:
    # fmax turns the NaN of an infinite rtol times zero into no allowance.
    within: Array = abs_errors <= np.maximum(atol + np.fmax(rtol * np.abs(before), 0 if rtol >= 0 else -np.inf), 0)
    return within


def _identical(left: Array, right: Array) -> Array:
    if "c" in (left.dtype.kind, right.dtype.kind):
        imaginary = [as_float64(side.imag) if side.dtype.kind == "c" else np.zeros(1) for side in (left, right)]
        real = [side.real if side.dtype.kind == "c" else side for side in (left, right)]
        return _identical(real[0], real[1]) & _same(imaginary[0], imaginary[1])
    same = _same(as_float64(left), as_float64(right))
    if any(side.dtype.kind in "iu" and side.itemsize == 8 for side in (left, right)):
        same &= _rounding_error(left) == _rounding_error(right)
    return same


def _rounding_error(values: Array) -> Array:
    """What each value loses in the conversion to float64. Only 64-bit integers lose anything."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return np.zeros(len(values))
    low = values & 0xFFFF_FFFF
    lost: Array = as_float64(values - low) - as_float64(values) + as_float64(low)
    return lost

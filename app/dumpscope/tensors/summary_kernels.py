"""The Numba loops that summarise values.

Each is compiled when first called with a dtype, while a person waits. So the loops hold only the work per element,
and `accumulators` does the rest in NumPy.
"""

from typing import Any

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.storage.jit import compiled

# Beyond these magnitudes, squares and their sums would leave float64's range.
_HUGE, _TINY = 2.0**400, 2.0**-400
_SHIFT = 600
_SHRINK, _GROW = 2.0**-_SHIFT, 2.0**_SHIFT


@compiled
def accumulate_blocks(values: Array, bits: Array, sign: Any, infinity: Any, bounds: Array, accumulators: Array) -> None:
    """Writes a row of `accumulators` for each block between two `bounds`. May overwrite `values`.

    `bits` is `values` viewed as signed integers; `sign` is their top bit, unsigned, and `infinity` is Inf's pattern.
    Bounds are unsigned, and every integer result is narrowed again, because only then do the loops vectorise.
    """
    word, unsigned_word = bits.dtype.type, type(sign)
    magnitude_mask = word(~sign)
    is_float32 = word(1 << 32) == 0  # a constant to the compiler, which then drops the other type's work
    for block in range(len(bounds) - 1):
        start, stop = bounds[block], bounds[block + 1]
        nan = pos_inf = neg_inf = 0
        while True:
            # As signed integers, patterns rise from -0.0 to the most negative value, and then from 0.0 upwards.
            low, high, top, zero, negative = magnitude_mask, word(sign), unsigned_word(0), word(0), word(0)
            for i in range(start, stop):
                pattern = bits[i]
                low = pattern if pattern < low else low
                high = pattern if pattern > high else high
                top = unsigned_word(pattern) if unsigned_word(pattern) > top else top
                zero = word(zero + (word(pattern & magnitude_mask) == word(0)))
                negative = word(negative + (unsigned_word(pattern) > sign))
            if high < infinity and word(top) & magnitude_mask < infinity:
                break
            # Move the finite values to the front, and go round again with those.
            kept = start
            for i in range(start, stop):
                pattern = bits[i]
                magnitude = word(pattern & magnitude_mask)
                nan += magnitude > infinity
                pos_inf += pattern == infinity
                neg_inf += (magnitude == infinity) & (pattern != infinity)
                bits[kept] = pattern
                kept += np.uint64(magnitude < infinity)
            stop = kept

        first = word(top) if low < 0 else low
        last = low if high < 0 else high
        if stop == start:
            first, last = infinity, word(infinity | word(sign))
        exponent, scale = 0, 1.0
        if is_float32:
            minimum, maximum = np.float64(np.int32(first).view(np.float32)), np.float64(np.int32(last).view(np.float32))
        else:
            minimum, maximum = np.int64(first).view(np.float64), np.int64(last).view(np.float64)
            if maximum > _HUGE or minimum < -_HUGE:
                exponent, scale = _SHIFT, _SHRINK
            elif maximum < _TINY and minimum > -_TINY:
                exponent, scale = -_SHIFT, _GROW
        # The compiler cannot tell that this may be 1, so two of the sums move to the otherwise idle multipliers.
        factor = scale * (magnitude_mask & 1)
        pivot = total = magnitudes = deviations = squares = 0.0
        if is_float32 and minimum <= 0 <= maximum:  # 0 lies among the values, so it is as good a pivot as one of them
            for i in range(start, stop):
                value = np.float64(values[i])
                total += value * factor
                magnitudes += abs(value) * factor
                squares += value * value
        elif stop > start:
            pivot = values[start] * scale
            for i in range(start, stop):
                value = np.float64(values[i])
                deviation = value * scale - pivot
                total += value * factor
                magnitudes += abs(value) * factor
                deviations += deviation
                squares += deviation * deviation
        if is_float32:  # float64 adds a block of float32 that lies near its pivot without rounding
            deviations = total - (stop - start) * pivot

        # Adding 0.0 turns -0.0 into 0.0.
        row = (
            float(stop - start), float(nan), float(pos_inf), float(neg_inf), float(zero), float(negative),
            minimum + 0.0, maximum + 0.0, float(exponent), total, magnitudes, pivot, deviations, squares,
        )  # fmt: skip
        for column in range(len(row)):
            accumulators[block, column] = row[column]


@compiled
def widen_float16(halves: Array, singles: Array) -> None:
    """Converts float16's bit patterns to float32's, exactly. NumPy's own cast goes one element at a time."""
    rebias = (127 - 15) << 23
    for i in range(len(halves)):
        magnitude = np.int32(halves[i] & 0x7FFF)
        subnormal = np.float32(np.float32(magnitude) * np.float32(2.0**-24)).view(np.int32)
        normal = np.int32((magnitude << 13) + (2 * rebias if magnitude >= 0x7C00 else rebias))
        singles[i] = (subnormal if magnitude < 0x0400 else normal) | np.int32((halves[i] & 0x8000) << 16)


@compiled
def widen_bfloat16(halves: Array, singles: Array) -> None:
    for i in range(len(halves)):
        singles[i] = np.int32(halves[i]) << 16

"""The Numba loop that measures the errors between two arrays, both float32 or both float64."""

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.storage.jit import compiled

# Short enough that a second look at a block is cheap, long enough to outweigh adding up the vector lanes.
_BLOCK = 1024


@compiled
def measure_errors(
    left: Array, right: Array, rtol: float, atol: float, max_abs: float, max_rel: float, row: Array
) -> None:
    """Writes the counts, maxima and sums to `row`.

    `max_abs` and `max_rel` are the largest errors found before; an error's index is -1 unless it exceeds them. The
    first loop has no branch and no division, so it vectorises. It only counts the elements that exceed a maximum, and
    the few blocks that have one, or a non-finite value, are then walked element by element.
    """
    max_abs_at = max_rel_at = -1.0
    error_sum = error_squares = left_squares = right_squares = products = magnitudes = 0.0
    outside = mismatches = non_finite = 0
    for first in range(0, len(left), _BLOCK):
        start, stop = np.uint64(first), np.uint64(min(first + _BLOCK, len(left)))
        d1 = d2 = a2 = b2 = ab = b1 = 0.0
        apart = new_maxima = 0
        for i in range(start, stop):
            a, b = np.float64(left[i]), np.float64(right[i])
            error, size = abs(a - b), abs(b)
            d1 += error
            d2 += error * error
            a2 += a * a
            b2 += b * b
            ab += a * b
            b1 += size
            apart += int(error > atol + rtol * size)
            new_maxima += int((error > max_abs) | ((error > max_rel * size) & (size > 0)))
        has_non_finite = not a2 + b2 < np.inf
        if has_non_finite:
            d1 = d2 = a2 = b2 = ab = b1 = 0.0
            apart = 0
        if has_non_finite or new_maxima:
            for i in range(start, stop):
                a, b = np.float64(left[i]), np.float64(right[i])
                error, size = abs(a - b), abs(b)
                if has_non_finite:
                    if not (abs(a) < np.inf and size < np.inf):
                        non_finite += 1
                        mismatches += not (a == b or (a != a and b != b))
                        continue
                    d1 += error
                    d2 += error * error
                    a2 += a * a
                    b2 += b * b
                    ab += a * b
                    b1 += size
                    apart += int(error > atol + rtol * size)
                if error > max_abs:
                    max_abs, max_abs_at = error, float(i)
                if size > 0 and error > max_rel * size and error / size > max_rel:
                    max_rel, max_rel_at = error / size, float(i)
        error_sum += d1
        error_squares += d2
        left_squares += a2
        right_squares += b2
        products += ab
        magnitudes += b1
        outside += apart
    found = (
        float(non_finite), float(mismatches), float(outside), max_abs, max_abs_at, max_rel, max_rel_at,
        error_sum, magnitudes, error_squares, left_squares, right_squares, products,
    )  # fmt: skip
    for column in range(len(found)):
        row[column] = found[column]

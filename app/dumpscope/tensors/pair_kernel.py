"""The compiled loop of a comparison, for two arrays that are both float32 or both float64."""

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.storage.jit import compiled

# Short enough that a second look at a block is cheap, long enough to outweigh adding up the vector lanes.
_BLOCK = 1024


@compiled
def measure_gap(left: Array, right: Array, rtol: float, atol: float, most: float, most_rel: float, row: Array) -> None:
    """Fills `row`. An error's place is -1 unless it exceeds `most` or `most_rel`, the largest found before.

    The first loop has no branch and no division, so it vectorises. It only counts the elements that beat a record,
    and the few blocks that have one, or a non-finite value, are then walked element by element.
    """
    most_at = most_rel_at = -1.0
    gaps = gap_squares = left_squares = right_squares = products = magnitudes = 0.0
    outside = mismatches = non_finite = 0
    for first in range(0, len(left), _BLOCK):
        start, stop = np.uint64(first), np.uint64(min(first + _BLOCK, len(left)))
        d1 = d2 = a2 = b2 = ab = b1 = 0.0
        apart = records = 0
        for i in range(start, stop):
            a, b = np.float64(left[i]), np.float64(right[i])
            gap, size = abs(a - b), abs(b)
            d1 += gap
            d2 += gap * gap
            a2 += a * a
            b2 += b * b
            ab += a * b
            b1 += size
            apart += int(gap > atol + rtol * size)
            records += int((gap > most) | ((gap > most_rel * size) & (size > 0)))
        spoilt = not a2 + b2 < np.inf
        if spoilt:
            d1 = d2 = a2 = b2 = ab = b1 = 0.0
            apart = 0
        if spoilt or records:
            for i in range(start, stop):
                a, b = np.float64(left[i]), np.float64(right[i])
                gap, size = abs(a - b), abs(b)
                if spoilt:
                    if not (abs(a) < np.inf and size < np.inf):
                        non_finite += 1
                        mismatches += not (a == b or (a != a and b != b))
                        continue
                    d1 += gap
                    d2 += gap * gap
                    a2 += a * a
                    b2 += b * b
                    ab += a * b
                    b1 += size
                    apart += int(gap > atol + rtol * size)
                if gap > most:
                    most, most_at = gap, float(i)
                if size > 0 and gap > most_rel * size and gap / size > most_rel:
                    most_rel, most_rel_at = gap / size, float(i)
        gaps += d1
        gap_squares += d2
        left_squares += a2
        right_squares += b2
        products += ab
        magnitudes += b1
        outside += apart
    found = (
        float(non_finite), float(mismatches), float(outside), most, most_at, most_rel, most_rel_at,
        gaps, magnitudes, gap_squares, left_squares, right_squares, products,
    )  # fmt: skip
    for column in range(len(found)):
        row[column] = found[column]

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dumpscope.errors import Invalid
from dumpscope.tensors.measurements import count_apart, count_flushed_in_float16, count_in_range, difference
from tests.tensors.stored import tensors, ways, widened

bounds = st.sampled_from([-math.inf, -2.5, 0.0, 0.1, 1.0, 100.0, math.inf])


@given(values=tensors(), way=ways, low=bounds, high=bounds)
def test_counts_agree_with_a_loop(disk, values, way, low, high):
    location, wide = disk.store(values, **way), widened(values).ravel()
    assert count_in_range(disk.files, location, low, high) == sum(low <= value <= high for value in wide.tolist())
    with np.errstate(all="ignore"):
        assert count_flushed_in_float16(disk.files, location) == ((wide != 0) & (wide.astype(np.float16) == 0)).sum()


def test_bounds_are_not_rounded_to_the_tensors_type(disk):
    assert count_in_range(disk.files, disk.store(np.float32([0.1])), 0, 0.1) == 0
    assert count_flushed_in_float16(disk.files, disk.store(np.array([2**-25, np.nextafter(2**-25, 1)]))) == 1


def gap(now, before):
    if math.isfinite(now) and math.isfinite(before):
        return abs(Fraction(now) - Fraction(before))
    return 0 if str(now) == str(before) else math.inf


@given(now=tensors(shape=(2, 3)), before=tensors(shape=(3, 2)), way=ways, other_way=ways)
def test_pairs_agree_with_exact_arithmetic(disk, now, before, way, other_way):
    stored = disk.store(now, **way), disk.store(before, **other_way)
    pairs = list(zip(widened(now).ravel().tolist(), widened(before).ravel().tolist(), strict=True))
    gaps = [gap(*pair) for pair in pairs]
    expected = (math.inf, math.inf) if math.inf in gaps else (float(sum(gaps) / 6), float(max(gaps)))
    assert difference(disk.files, *stored) == pytest.approx(expected, rel=1e-12)
    apart = [size == math.inf or (size and size > 0.25 + abs(p) / 8) for size, (_, p) in zip(gaps, pairs, strict=True)]
    assert count_apart(disk.files, *stored, 0.125, 0.25) == sum(apart)


def test_chunks_of_unequal_length_stay_paired(disk):
    values = np.arange(600_000)
    changed = values.astype(np.float32)
    changed[-2] += 6
    stored = disk.store(values.reshape(600, 1000), "F"), disk.store(changed.reshape(6, -1))
    assert difference(disk.files, *stored) == (1e-5, 6)


def test_gaps_beyond_float64(disk):
    stored = disk.store(np.array([1.7e308, 1.7e308, 0, 0])), disk.store(np.array([-1.7e308, 0, 0, 0]))
    assert difference(disk.files, *stored) == (pytest.approx(1.275e308), math.inf)
    assert count_apart(disk.files, *stored, 1.9, 0) == 2
    assert count_apart(disk.files, *stored, 2.1, 0) == 1


@pytest.mark.parametrize(
    ("now", "before", "apart"),
    [
        (np.int64([2**60, 2**63 - 1, -(2**63)]), np.int64([2**60 + 1, 2**63 - 1, 1 - 2**63]), 2),
        (np.uint64([2**64 - 1, 2**60 + 1]), np.int64([-1, 2**60 + 1]), 1),
        (np.int64([2**60, 2**60 + 1]), np.float64([2**60, 2**60]), 1),
        (np.complex64([1j, 1, np.nan]), np.complex128([1, 1, np.nan]), 1),
        (np.complex64([-1, 2]), np.int8([1, 2]), 1),
        (np.array([np.nan, np.inf, -0.0, np.inf, np.nan]), np.float16([np.nan, np.inf, 0, -np.inf, 1]), 2),
    ],
)
def test_no_tolerance_is_exact(disk, now, before, apart):
    assert count_apart(disk.files, disk.store(now), disk.store(before), 0, 0) == apart


def test_unequal_sizes_are_refused(disk):
    with pytest.raises(Invalid, match="number of elements"):
        difference(disk.files, disk.store(np.zeros(2)), disk.store(np.zeros(3)))

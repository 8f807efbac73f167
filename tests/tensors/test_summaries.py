import os
import subprocess
import sys
import tracemalloc
from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dumpscope.errors import Changed, Gone, Incomplete
from dumpscope.tensors import summaries, summary_kernels
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Encoding, TensorLocation
from dumpscope.tensors.summaries import combine, pieces, summarise, summarise_piece
from tests.tensors.stored import ORDERS, tensors, ways, widened


def figures_of(disk, values, **way):
    return summarise(disk.files, [disk.store(values, **way)])[0]


def assert_describes(stats, values):
    """Against arithmetic with 60 digits and no limit of range."""
    wide = widened(values).ravel()
    finite = wide[np.isfinite(wide)]
    counts = [np.isnan(wide), wide == np.inf, wide == -np.inf, finite == 0, finite < 0, finite > 0]
    counts = [int(found.sum()) for found in counts]
    assert stats[:10] == (wide.size, *map(bool, counts[:3]), *counts)
    if not finite.size:
        assert stats[10:] == (None,) * 6
        return
    with localcontext(prec=60):
        exact = [(Decimal(value), int(times)) for value, times in zip(*np.unique_counts(finite), strict=True)]
        mean = sum(value * times for value, times in exact) / finite.size
        abs_mean = sum(abs(value) * times for value, times in exact) / finite.size
        squares = sum((value - mean) ** 2 * times for value, times in exact) if len(exact) > 1 else Decimal(0)
        sd = (squares / max(finite.size - 1, 1)).sqrt()
        l2_norm = sum(value**2 * times for value, times in exact).sqrt()
    assert (stats.min, stats.max) == (finite.min(), finite.max())
    assert stats.mean == pytest.approx(float(mean), rel=0, abs=float(abs_mean) * 1e-13 + 5e-324)
    expected = [float(abs_mean), float(sd), float(l2_norm)]
    assert [stats.abs_mean, stats.sd, stats.l2_norm] == pytest.approx(expected, rel=1e-10, abs=5e-324)


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=15)
@given(data=st.data(), way=ways)
def test_every_dtype_and_storage(disk, dtype, data, way):
    values = data.draw(tensors(dtype))
    assert_describes(figures_of(disk, values, **way), values)


@pytest.mark.parametrize("dtype", DTYPES)
@settings(max_examples=2)
@given(data=st.data(), way=ways)
def test_every_dtype_over_many_blocks_and_chunks(disk, dtype, data, way):
    pool = data.draw(tensors(dtype, (200,)))
    values = pool[np.random.default_rng(0).integers(0, 200, (301, 457))]
    assert_describes(figures_of(disk, values, **way), values)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
@pytest.mark.parametrize("length", [1 << 19, (1 << 19) + 8193])
def test_floats_that_take_several_reads(disk, dtype, length):
    values = np.random.default_rng(3).integers(-50, 50, length).astype(DTYPES[dtype])
    values[[0, (1 << 18) - 1, 1 << 18, -1]] = np.nan, np.inf, -256, 128
    assert_describes(figures_of(disk, values), values)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_precision_pattern_widens_as_numpy_does(dtype):

    patterns, singles = np.arange(1 << 16, dtype=np.uint16), np.empty(1 << 16, np.float32)
    getattr(summary_kernels, f"widen_{dtype}")(patterns, singles.view(np.int32))
    np.testing.assert_array_equal(singles, patterns.view(DTYPES[dtype]).astype(np.float32))


NOISE = np.random.default_rng(1).standard_normal(9000)
HARD = {
    "large mean, float32": (1e6 + NOISE).astype(np.float32),
    "large mean, float64": 1e14 + NOISE,
    "outlier first": np.concatenate([[1e9], NOISE]).astype(np.float32),
    "near the limit": 1.7e308 + 1e305 * NOISE,
    "both limits": np.tile([1.7e308, -1.7e308, 1.6e308], 3000),
    "subnormal float64": NOISE * 1e-315,
    "subnormal float32": (NOISE * 1e-41).astype(np.float32),
    "blocks of each scale": np.concatenate([NOISE * 1e-200, np.zeros(5000), NOISE, NOISE * 1e200]),
    "tiny beside zeros": np.concatenate([np.zeros(5000), NOISE * 1e-300]),
    "a block of NaN first": np.concatenate([np.full(5000, np.nan), 1e9 + NOISE]),
    "one finite value": np.array([np.nan, -3.0, np.inf]),
    "no finite value": np.full(5000, -np.inf, np.float32),
}


@pytest.mark.parametrize("name", HARD)
def test_values_that_defeat_naive_sums(disk, name):
    assert_describes(figures_of(disk, HARD[name]), HARD[name])


@pytest.mark.parametrize("value", [np.float32(0.1), 0.1, -1.7e308, 5e-324, -0.0])
@pytest.mark.parametrize("length", [1, 7, 20_001])
def test_a_constant_tensor_is_exact(disk, value, length):
    stats = figures_of(disk, np.full(length, value))
    assert (stats.mean, stats.abs_mean, stats.sd) == (float(value), abs(float(value)), 0)


def test_whole_numbers_give_exact_figures(disk):
    assert figures_of(disk, np.arange(400_000, dtype=np.float32)).mean == 199_999.5
    assert figures_of(disk, np.array([1.0, 2, 3])).sd == 1
    assert figures_of(disk, np.array([1.0, 2, 2])).l2_norm == 3


def test_figures_do_not_depend_on_the_batch(disk, monkeypatch):
    monkeypatch.setattr(summaries, "_WINDOW", 4)
    random = np.random.default_rng(2)
    batch = [
        disk.store(random.standard_normal(length).astype(dtype), big_endian=big_endian)
        for length in (0, 1, 33, 1000, 4096, 4097, 70_000)
        for dtype in ("float16", "float32", "float64")
        for big_endian in (False, True)
    ]
    assert summarise(disk.files, batch) == [summarise(disk.files, [location])[0] for location in batch]


@pytest.mark.parametrize("length", [10, 10_000])
def test_an_unreadable_tensor_is_reported_and_stops_no_other(disk, length):
    gone, changed, short, sound = (disk.store(np.full(length, float(value))) for value in range(4))
    (disk.folder / gone.file).unlink()
    (disk.folder / changed.file).write_bytes(b"other")
    results = summarise(disk.files, [gone, changed, short._replace(offset=4), sound])
    assert [type(result) for result in results[:3]] == [Gone, Changed, Incomplete]
    assert results[3].mean == 3
    assert type(summarise(disk.files, [gone])[0]) is Gone


@pytest.mark.parametrize("order", ORDERS)
def test_pieces_combine_to_the_whole_in_any_order(disk, monkeypatch, order):
    monkeypatch.setattr(summaries, "_PIECE_BYTES", 10_000)
    values = (5 + NOISE).reshape(90, 100)
    location = disk.store(values, order)
    partials = [summarise_piece(disk.files, location, index) for index in range(pieces(location.encoding))]
    assert len(partials) == 8
    assert combine(partials) == combine(partials[::-1]) == summarise(disk.files, [location])[0]
    assert_describes(combine(partials), values)
    assert pieces(location.encoding._replace(inflate_skip=0)) == 1


def test_memory_stays_flat(disk):
    figures_of(disk, np.zeros(1, np.float32))
    with open(disk.folder / "sparse", "wb") as file:
        file.truncate(200 << 20)
    location = TensorLocation("sparse", 0, disk.files.entry("sparse").stamp, Encoding("float32", (50 << 20,)))
    tracemalloc.start()
    stats = summarise(disk.files, [location])[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stats.zero_count == 50 << 20
    assert peak < 8 << 20


def test_importing_does_not_load_numba():
    script = "import sys, dumpscope.tensors.summaries, dumpscope.tensors.views; sys.exit('numba' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_kernels_work_with_nowhere_to_cache_them():
    script = (
        "import numpy; from dumpscope.tensors.summary_kernels import widen_bfloat16 as widen; "
        "singles = numpy.zeros(1, 'i4'); widen(numpy.ones(1, 'u2'), singles); print(singles[0], widen.stats.cache_path)"
    )
    environment = os.environ | {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    assert subprocess.check_output([sys.executable, "-c", script], env=environment, text=True) == "65536 None\n"

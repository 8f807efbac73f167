import os

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dumpscope.errors import Changed, Incomplete, Unreadable
from dumpscope.tensors import deflate, reader
from dumpscope.tensors.reader import Reader
from dumpscope.tensors.slices import select
from tests.tensors.stored import ORDERS, sliced, ways


def read(reader, selection, most=None):
    return b"".join(chunk.tobytes() for chunk in reader.chunks(selection.box, most))


@pytest.fixture
def bytes_read(monkeypatch):
    lengths = []

    def counting(call):
        def counted(*arguments):
            result = call(*arguments)
            lengths.append(result if isinstance(result, int) else len(result))
            return result

        return counted

    monkeypatch.setattr(os, "preadv", counting(os.preadv))
    monkeypatch.setattr(os, "pread", counting(os.pread))
    return lengths


@settings(max_examples=400)
@given(case=sliced(), way=ways, most=st.none() | st.integers(1, 30), gap=st.sampled_from([0, 1 << 15]))
def test_any_slice_of_any_storage_is_what_numpy_selects(disk, monkeypatch, case, way, most, gap):
    values, text, expected = case
    monkeypatch.setattr(reader, "_CHEAP_GAP_BYTES", gap)
    assert disk.view(read, values, most, text=text, way=way) == expected.tobytes()


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("deflate", [False, True])
def test_slices_of_a_tensor_of_many_chunks(disk, order, deflate):
    values = np.arange(50 * 70 * 200, dtype=np.int64).reshape(50, 70, 200)
    cases = {"": values, "::-1": values[::-1], "3::7, ::-3, 5": values[3::7, ::-3, 5], "..., ::-2": values[..., ::-2]}
    with Reader(disk.files, disk.store(values, order, deflate=deflate)) as reader:
        for text, expected in cases.items():
            assert read(reader, select(text, values.shape)) == expected.tobytes()


def test_a_slice_reads_only_the_bytes_near_it(disk, bytes_read):
    values = np.zeros((20, 100_000), np.float32)
    disk.view(read, values, text=":, :10")
    assert sum(bytes_read) == 20 * 10 * 4


def test_a_compressed_tensor_read_backwards_is_not_inflated_again_for_each_chunk(disk, monkeypatch, bytes_read):
    monkeypatch.setattr(deflate, "_STEP_BYTES", 1024)
    monkeypatch.setattr(deflate, "_READ_BYTES", 256)
    values = np.random.default_rng(0).integers(0, 256, 500_000, np.uint8)
    assert disk.view(read, values, 5000, text="::-1", way={"deflate": True}) == values[::-1].tobytes()
    assert sum(bytes_read) < 3 * values.nbytes


def test_any_non_zero_byte_is_true(disk):
    assert disk.view(read, np.array([0, 1, 2, 255], np.uint8).view(bool)) == bytes([0, 1, 1, 1])


@pytest.mark.parametrize("deflate", [False, True])
def test_a_short_file_is_incomplete(disk, deflate):
    location = disk.store(np.arange(9), deflate=deflate)
    location = location._replace(encoding=location.encoding._replace(shape=(10,)))
    with Reader(disk.files, location) as reader, pytest.raises(Incomplete):
        list(reader.chunks())


def test_bytes_that_do_not_inflate_are_damaged(disk):
    location = disk.store(np.full(9, 255, np.uint8))
    location = location._replace(encoding=location.encoding._replace(inflate_skip=0))
    with Reader(disk.files, location) as reader, pytest.raises(Unreadable, match="damaged"):
        list(reader.chunks())


def test_a_file_that_changes_is_refused_before_and_during_a_read(disk):
    location = disk.store(np.arange(9))
    with Reader(disk.files, location) as reader:
        (disk.folder / location.file).write_bytes(bytes(100))
        with pytest.raises(Changed):
            list(reader.chunks())
    with pytest.raises(Changed):
        Reader(disk.files, location)

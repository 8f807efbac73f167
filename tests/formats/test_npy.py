import io
import random

import ml_dtypes
import numpy as np
import pytest

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.npy import parse_header, read_header
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files
from dumpscope.tensors.encoding import TensorLocation
from dumpscope.tensors.reader import Reader, whole

VALUES = np.arange(24).reshape(2, 3, 4)


def saved(array, version=None):
    stream = io.BytesIO()
    np.lib.format.write_array(stream, array, version)
    return stream.getvalue()


def written(descr, shape, payload=b"", padding=0):
    header = f"{{'descr': '{descr}', 'fortran_order': False, 'shape': {shape}}}{' ' * padding}\n".encode()
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + payload


@pytest.fixture
def load(tmp_path):
    def load(content, opaque_dtype=None):
        (tmp_path / "a.npy").write_bytes(content)
        with Files(Place((str(tmp_path),), str(tmp_path))) as files:
            encoding, offset = read_header(files, "a.npy", len(content), opaque_dtype)
            with Reader(files, TensorLocation("a.npy", offset, files.entry("a.npy").stamp, encoding)) as reader:
                return reader.read(whole(encoding.shape))

    return load


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("dtype", ["?", "i1", "u2", ">i4", "u8", "f2", ">f4", "f8", "c8", ">c16"])
def test_reads_what_numpy_saved(load, version, dtype):
    for array in VALUES, np.asfortranarray(VALUES), VALUES[:0], np.array(7):
        values = load(saved(array.astype(dtype), version))
        assert values.dtype == np.dtype(dtype).newbyteorder("=")
        np.testing.assert_array_equal(values, array.astype(dtype))


def test_long_double_is_read_as_float64(load):
    for array in VALUES, np.asfortranarray(VALUES), VALUES[:0], np.array(np.nan):
        thirds = np.asarray(array.astype(np.longdouble) / 3)
        np.testing.assert_array_equal(load(saved(thirds)), thirds.astype("f8"), strict=True)


def test_mindspore_bfloat16(load):
    assert load(written("<E2", (2,), b"\x80\x3f\x20\xc0")).tolist() == [1.0, -2.5]
    assert load(written("<h2", (2,), b"\x80\x3f\x20\xc0")).tolist() == [1.0, -2.5]


def test_float32_values_under_a_float16_header(load):
    assert load(written("<f2", (2,), np.float32([1e6, 0.1]).tobytes())).tolist() == np.float32([1e6, 0.1]).tolist()


def test_a_header_longer_than_the_first_read(load):
    assert load(written("|u1", (2,), b"\1\2", padding=3000)).tolist() == [1, 2]


@pytest.mark.parametrize(("dtype", "misfit"), [("bfloat16", "float8_e4m3fn"), ("float8_e4m3fn", "bfloat16")])
def test_opaque_items_need_a_type_of_their_size(load, dtype, misfit):
    content = saved(np.array([1.5, -2], getattr(ml_dtypes, dtype)))
    assert load(content, dtype).tolist() == [1.5, -2]
    for wrong in None, misfit:
        with pytest.raises(Unreadable, match=r"file name.*opaque_dtype"):
            load(content, wrong)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (saved(np.array([{}])), "Python objects"),
        (saved(np.array(["ab"])), "text"),
        (saved(np.zeros(2, "i4,f4")), "structured"),
        (saved(np.zeros(2, "M8[s]")), "dates"),
        (written("<f4", (2**38,)), "claims 1,099,511,627,776 bytes"),
        (written("<f4", (0, 2**40, 2**40)), "more elements"),
        (written("<f4", (1,) * 65, bytes(4)), "65 axes"),
        (written("<f4", (-1,)), "shape"),
        (written("<f4", (1,), bytes(8)), "type or shape is wrong"),
        (written("<f4", "(" * 3000), "damaged"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "limit"),
        (b"PK\x03\x04" * 9, "does not start"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals_name_the_cause(load, content, reason):
    with pytest.raises(Unreadable, match=reason):
        load(content)


@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_every_cut_is_incomplete(dtype):
    content = saved(VALUES.astype(dtype))
    for length in range(len(content)):
        with pytest.raises(Incomplete):
            parse_header(content[:length], length)


@pytest.mark.filterwarnings("error")
def test_a_mutated_header_is_refused_or_fits_its_file():
    chance, original, refused = random.Random(1), saved(VALUES.astype("f4")), 0
    for _ in range(3000):
        content = bytearray(original)
        content[chance.randrange(80)] = chance.randrange(256)
        try:
            encoding, offset = parse_header(bytes(content), len(content))
        except Unreadable:
            refused += 1
        else:
            assert offset + encoding.nbytes == len(content)
    assert 2000 < refused < 3000


def test_equal_headers_share_one_encoding():
    first, second = saved(VALUES), saved(VALUES + 1)
    assert parse_header(first, len(first))[0] is parse_header(second, len(second))[0]

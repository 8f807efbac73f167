import io
import json

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given

from dumpscope.errors import Invalid, TooLarge
from dumpscope.tensors.dtypes import DTYPES, EXTENDED
from dumpscope.tensors.serialization import encode
from dumpscope.tensors.unpacking import BITS_OF
from tests.tensors.stored import sliced, ways

pytestmark = pytest.mark.filterwarnings("error")

NOT_IN_SAFETENSORS = {"complex128", "float8_e3m4", "float8_e4m3", "float8_e4m3b11fnuz", *BITS_OF}


def body(reader, selection, format, dtype=None):
    payload = encode(reader, selection, format, dtype, 'Default/"é"')
    content = b"".join(payload.chunks)
    assert (len(content), payload.shape) == (payload.length, selection.shape)
    return content


@given(case=sliced(), way=ways)
def test_npy_raw_and_json_hold_the_slice(disk, case, way):
    values, text, expected = case
    assert disk.view(body, values, "raw", text=text, way=way) == expected.tobytes()
    with np.errstate(invalid="ignore"):
        plain = expected.astype(np.float32) if expected.dtype.name in EXTENDED else expected
    loaded = np.load(io.BytesIO(disk.view(body, values, "npy", text=text, way=way)))
    np.testing.assert_array_equal(loaded, plain, strict=True)

    document = json.loads(disk.view(body, values, "json", text=text, way=way), parse_constant=pytest.fail)
    assert (document["dtype"], document["shape"]) == (values.dtype.name, list(expected.shape))
    parts = plain.ravel().view(plain.real.dtype)
    np.testing.assert_array_equal(np.array(document["values"], object).astype(parts.dtype).ravel(), parts)


@pytest.mark.parametrize("dtype", sorted(DTYPES.keys() - NOT_IN_SAFETENSORS))
def test_the_safetensors_library_reads_ours(disk, dtype):
    values = np.array([[1, 2, 4], [8, 2, 1]]).astype(DTYPES[dtype])
    content = disk.view(body, values, "safetensors")
    [(name, tensor)] = safetensors.deserialize(content)
    assert (name, tensor["shape"], tensor["data"]) == ('Default/"é"', [2, 3], values.tobytes())
    assert tensor["dtype"] == safetensors.deserialize(safetensors.numpy.save({"theirs": values}))[0][1]["dtype"]


def test_json_is_strict_and_exact(disk):
    def values(array):
        return json.loads(disk.view(body, array, "json"))["values"]

    assert values(np.float32([np.nan, np.inf, -np.inf, 0.5])) == ["NaN", "Infinity", "-Infinity", 0.5]
    assert values(np.uint64([2**64 - 1])) == [2**64 - 1]
    assert values(np.array(1 - 2j)) == [1, -2]
    assert values(np.empty((2, 0, 10**12))) == [[], []]
    with pytest.raises(TooLarge):
        values(np.empty((10**12, 0)))


@pytest.mark.parametrize("source", DTYPES)
def test_every_cast_keeps_small_numbers(disk, source):
    for target, dtype in DTYPES.items():
        if "complex" in target or "complex" not in source:
            assert disk.view(body, np.ones(2, DTYPES[source]), "raw", target) == np.ones(2, dtype).tobytes()


def test_floats_that_fit_no_integer_saturate(disk):
    content = disk.view(body, np.array([np.nan, np.inf, -1e300, -2.7]), "raw", "int64")
    assert np.frombuffer(content, np.int64).tolist() == [0, 2**63 - 1, -(2**63), -2]


@pytest.mark.parametrize(
    ("stored", "format", "dtype", "cause"),
    [
        ("int8", "csv", None, "no format 'csv'"),
        ("int8", "npy", "object", "no dtype 'object'"),
        ("complex64", "npy", "float32", "imaginary"),
        *((name, "safetensors", None, "format=npy") for name in sorted(NOT_IN_SAFETENSORS)),
    ],
)
def test_a_mistake_is_raised_before_the_first_byte(disk, stored, format, dtype, cause):
    with pytest.raises(Invalid, match=cause):
        disk.view(encode, np.ones(2, DTYPES[stored]), format, dtype, "name")

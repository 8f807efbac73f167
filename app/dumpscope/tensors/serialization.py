"""Encodes a slice of a tensor for download, as npy, raw bytes, safetensors or JSON.

The bytes are little-endian and in C order, and their length is known in advance.
"""

import io
import json
import math
import struct
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from dumpscope.errors import Invalid, TooLarge
from dumpscope.model.arrays import Array
from dumpscope.model.views import Values
from dumpscope.tensors.dtypes import DTYPES, EXTENDED, SAFETENSORS_NAMES, is_float
from dumpscope.tensors.reader import CHUNK_BYTES, Reader
from dumpscope.tensors.slices import Selection

FORMATS = {
    "npy": "application/x-npy",
    "raw": "application/octet-stream",
    "safetensors": "application/x-safetensors",
    "json": "application/json",
}

_MOST_EMPTY_LISTS = 100_000


class Payload(NamedTuple):
    """An encoded slice: its bytes, and what the response's headers say about them."""

    chunks: Iterator[bytes | memoryview]
    """Reads as it goes, so the reader must stay open until it ends."""
    length: int
    dtype: str
    """The dtype of the values as sent."""
    shape: tuple[int, ...]


def encode(reader: Reader, selection: Selection, format: str, dtype: str | None, name: str) -> Payload:
    """Encodes a selection. Every mistake in the request is raised here, before the first byte is sent.

    `dtype` casts as NumPy does, except that a float beyond an integer type becomes its nearest end, and NaN 0.
    npy widens the types that plain NumPy lacks to float32. JSON is built in memory, so the caller bounds its size.
    """
    if format not in FORMATS:
        raise Invalid(f"there is no format {format!r}; use one of {', '.join(FORMATS)}")
    cast_to = _checked_dtype(reader.encoding.dtype, dtype)
    sent = "float32" if format == "npy" and cast_to in EXTENDED else cast_to
    shape = selection.shape
    arrays = (_cast(_cast(part, cast_to), sent) for part in _parts(reader, selection, sent))
    if format == "json":
        body = _json(arrays, sent, shape)
        return Payload(iter([body]), len(body), sent, shape)

    length = math.prod(shape) * DTYPES[sent].itemsize
    chunks: Iterator[bytes | memoryview] = (array.view(np.uint8).data for array in arrays)
    if format == "raw":
        return Payload(chunks, length, sent, shape)
    header = _npy_header(sent, shape) if format == "npy" else _safetensors_header(name, sent, shape, length)
    return Payload(chain([header], chunks), len(header) + length, sent, shape)


def _checked_dtype(stored: str, asked: str | None) -> str:
    if asked is None:
        return stored
    if asked not in DTYPES:
        raise Invalid(f"there is no dtype {asked!r}; use one of {', '.join(DTYPES)}")
    if DTYPES[stored].kind == "c" and DTYPES[asked].kind != "c":
        raise Invalid(f"a cast from {stored} to {asked} would drop the imaginary part; ask for a complex dtype")
    return asked


def _parts(reader: Reader, selection: Selection, sent: str) -> Iterator[Array]:
    most = CHUNK_BYTES // DTYPES[sent].itemsize
    for chunk in reader.chunks(selection.box):
        for start in range(0, len(chunk), most):
            yield chunk[start : start + most]


def _cast(values: Array, dtype: str) -> Array:
    target = DTYPES[dtype]
    if values.dtype == target:
        return values
    with np.errstate(all="ignore"):
        if values.dtype.name in EXTENDED:  # not every pair of these types has a cast of its own
            values = values.astype(np.float32)
        if values.dtype.kind != "f" or target.kind not in "iu":
            return values.astype(target)
        # NumPy leaves the values that do not fit to the processor, and processors disagree.
        limits, wide = np.iinfo(target), values.astype(np.float64)
        integers = wide.astype(target)
        integers[wide <= limits.min] = limits.min
        integers[wide >= limits.max] = limits.max
        integers[np.isnan(wide)] = 0
        return integers


def _npy_header(dtype: str, shape: tuple[int, ...]) -> bytes:
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": DTYPES[dtype].str, "fortran_order": False, "shape": shape})
    return header.getvalue()


def _safetensors_header(name: str, dtype: str, shape: tuple[int, ...], length: int) -> bytes:
    if dtype not in SAFETENSORS_NAMES:
        advice = "dtype=float32" if dtype in EXTENDED else "dtype=complex64"
        raise Invalid(f"{dtype} is not sent as safetensors; ask for format=npy or format=raw, or cast with {advice}")
    if name == "__metadata__":
        raise Invalid("safetensors reserves the name __metadata__; ask for format=npy or format=raw")
    entry = {"dtype": SAFETENSORS_NAMES[dtype], "shape": shape, "data_offsets": [0, length]}
    text = json.dumps({name: entry}).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text


def _json(arrays: Iterator[Array], dtype: str, shape: tuple[int, ...]) -> bytes:
    nested: Any
    if 0 in shape:
        outer = shape[: shape.index(0)]
        if math.prod(outer) > _MOST_EMPTY_LISTS:
            raise TooLarge(f"shape {list(shape)} is {math.prod(outer):,} empty lists in JSON; ask for format=npy")
        nested = np.empty((*outer, 0)).tolist()
    else:
        values = np.concatenate(list(arrays)).reshape(shape)
        if values.dtype.kind == "c":
            values = np.stack([values.real, values.imag], axis=-1)
        nested = (_cast(values, "float64") if is_float(dtype) else values).tolist()
    return Values(dtype=dtype, shape=list(shape), values=nested).model_dump_json().encode()

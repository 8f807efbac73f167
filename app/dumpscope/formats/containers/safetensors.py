"""Reads the header of a safetensors file, which holds the length of a JSON header, that header, and the values."""

import json
from typing import Any

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.containers.contents import Contents, quoted
from dumpscope.formats.shapes import checked_shape, is_count
from dumpscope.storage.files import Files
from dumpscope.tensors.dtypes import SAFETENSORS_NAMES
from dumpscope.tensors.encoding import Encoding
from dumpscope.tensors.unpacking import BITS, BITS_OF

LARGEST_HEADER_BYTES = 100_000_000
_PREFIX_BYTES = 8
_CUT_SHORT = "its writer was probably stopped, so save it again"
_DTYPES = {
    **{name: dtype for dtype, name in SAFETENSORS_NAMES.items()},
    "F6_E2M3": "float6_e2m3fn",
    "F6_E3M2": "float6_e3m2fn",
    "F4": "float4_e2m1fn",
}


def read_safetensors(files: Files, path: str, size: int) -> Contents:
    length = int.from_bytes(files.read_at(path, 0, _PREFIX_BYTES), "little")
    if length > LARGEST_HEADER_BYTES:
        raise Unreadable(
            f"it claims a header of {length:,} bytes, and the limit is {LARGEST_HEADER_BYTES:,}; "
            "check that it is a safetensors file and not a Git LFS pointer"
        )
    start = _PREFIX_BYTES + length
    if start > size:
        raise Incomplete(f"it ends within its header; {_CUT_SHORT}")
    try:
        header = json.loads(files.read_at(path, _PREFIX_BYTES, length))
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise Unreadable("its header is not a JSON object; save it again")
    header.pop("__metadata__", None)
    contents = Contents()
    end = 0
    for begin, stop, key in sorted((*_extent(key, item), key) for key, item in header.items()):
        if begin < end:
            raise Unreadable(f"tensor {quoted(key)} overlaps another; save it again")
        end = stop
        if start + end > size:
            raise Incomplete(f"it ends before its values do; {_CUT_SHORT}")
        try:
            encoding = _encoding(header[key], stop - begin)
        except Unreadable as error:
            contents.refused.append((key, error.detail))
        else:
            contents.add(key, encoding, start + begin)
    return contents


def _extent(key: str, item: object) -> tuple[int, int]:
    match item:
        case {"data_offsets": [begin, stop]} if is_count(begin) and is_count(stop) and begin <= stop:
            return begin, stop
    raise Unreadable(f"tensor {quoted(key)} has no valid data_offsets; save it again")


def _encoding(item: dict[str, Any], nbytes: int) -> Encoding:
    dtype = item["dtype"] if isinstance(item.get("dtype"), str) else ""
    if dtype not in _DTYPES:
        raise Unreadable(f"its type {quoted(dtype)} is not read; save it as one of {', '.join(_DTYPES)}")
    encoding = Encoding(_DTYPES[dtype], checked_shape(item.get("shape")))
    needed = encoding.nbytes
    if encoding.dtype in BITS_OF:
        encoding, needed = encoding._replace(packing=BITS), -(-encoding.size * BITS_OF[encoding.dtype] // 8)
    if needed != nbytes:
        raise Unreadable(f"its shape and type need {needed:,} bytes, but it has {nbytes:,}; save it again")
    return encoding

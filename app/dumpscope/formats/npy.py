"""Reads the header of an npy file, including the ones that `numpy.load` rejects or misreads."""

import ast
import math
import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.shapes import checked_shape
from dumpscope.storage.files import Entry, Files
from dumpscope.tensors.dtypes import DTYPES, EXTENDED
from dumpscope.tensors.encoding import Encoding, fortran_axes
from dumpscope.tensors.unpacking import LONG_DOUBLE

#: The longest header that is read, as in NumPy. This many bytes of a file are always enough for `parse_header`.
LONGEST_HEADER = 10_000

_MAGIC = b"\x93NUMPY"
_FIRST_READ = 256
_DESCR = re.compile(r"([<>|=]?)([A-Za-z?]\d{0,9})(\[\w+\])?")
# E2 and h2 are MindSpore's spellings of bfloat16, and f1 is how NumPy saves ml_dtypes' float8_e5m2.
_TYPES = {DTYPES[name].str[1:]: name for name in DTYPES if name not in EXTENDED}
_TYPES |= {"E2": "bfloat16", "h2": "bfloat16", "f1": "float8_e5m2", "?": "bool"}
_LONG_DOUBLE = np.dtype(np.longdouble)
_NOT_NUMBERS = {"O": "Python objects", "U": "text", "S": "text", "M": "dates", "m": "durations"}
_CUT_HEADER = "it ends inside its header; its writer was probably stopped"
_DAMAGED = "its npy header is damaged; save it again"


def heads_of(files: Files, folder: str, entries: Sequence[Entry]) -> dict[str, bytes | None]:
    """Reads the first bytes of a folder's npy files in one batch, to pass to `read_header` as `head`.

    The result is keyed by name, and is None where batching is not cheaper.
    """
    names = [entry.name for entry in entries if entry.name.endswith(".npy")]
    return dict(zip(names, files.heads(folder, names, _FIRST_READ), strict=True))


def read_header(
    files: Files, path: str, size: int, opaque_dtype: str | None = None, head: bytes | None = None
) -> tuple[Encoding, int]:
    """The encoding of an npy file of `size` bytes, and where its values start."""
    head = head or files.read_at(path, 0, _FIRST_READ)
    end = _header_end(head)
    if end > len(head):
        head = files.read_at(path, 0, end)
    return _decode(head[:end], end, size, opaque_dtype)


def parse_header(head: bytes, size: int, opaque_dtype: str | None = None) -> tuple[Encoding, int]:
    """Like `read_header`, but from the first bytes of an npy whose whole length is `size`."""
    end = _header_end(head)
    return _decode(head[:end], end, size, opaque_dtype)


def _header_end(head: bytes) -> int:
    if head[:6] != _MAGIC or len(head) < 12:
        if not head:
            raise Incomplete("it is empty; its writer was probably stopped")
        if _MAGIC.startswith(head[:6]):
            raise Incomplete(_CUT_HEADER)
        raise Unreadable("it does not start as an npy file does; save it with numpy.save")
    if head[6] == 1:
        end = 10 + head[8] + (head[9] << 8)
    elif head[6] in (2, 3):
        end = 12 + int.from_bytes(head[8:12], "little")
    else:
        raise Unreadable(f"it is npy version {head[6]}, and only 1 to 3 are known; save it with numpy.save")
    if end > LONGEST_HEADER:
        raise Unreadable(f"its npy header claims {end:,} bytes, and the limit is {LONGEST_HEADER:,}; save it again")
    return end


@lru_cache(maxsize=4096)
def _decode(header: bytes, end: int, size: int, opaque_dtype: str | None) -> tuple[Encoding, int]:
    if len(header) < end or size < end:
        raise Incomplete(_CUT_HEADER)
    descr, fortran_order, shape = _fields(header[10 if header[6] == 1 else 12 :])
    is_long = descr == _LONG_DOUBLE.str != "<f8"
    dtype, big_endian = ("float64", False) if is_long else element_type(descr, opaque_dtype)
    stored, needed = size - end, math.prod(shape) * (_LONG_DOUBLE if is_long else DTYPES[dtype]).itemsize
    if dtype == "float16" and stored == 2 * needed > 0:
        # Some of MindSpore's CPU kernels compute in float32 and dump that under the graph's type.
        dtype = "float32"
    elif stored < needed:
        raise Incomplete(
            f"its header claims {needed:,} bytes of values and it holds {stored:,}; its writer was probably stopped"
        )
    elif stored > needed:
        raise Unreadable(
            f"its header claims {needed:,} bytes of values and it holds {stored:,}, so its type or shape is wrong; "
            "save it again, one array to a file"
        )
    axes = fortran_axes(shape) if fortran_order and len(shape) > 1 else None
    big_endian = big_endian and DTYPES[dtype].itemsize > 1
    return Encoding(dtype, shape, big_endian=big_endian, axes=axes, packing=LONG_DOUBLE if is_long else None), end


def _fields(text: bytes) -> tuple[object, bool, tuple[int, ...]]:
    # The quick refusals keep Python's parser from warning about escapes and number-like words.
    if b"'descr': [" in text:
        raise Unreadable("it is a structured array; save each field as an array of its own")
    if re.search(rb"\\|\d[a-z]", re.sub(rb"'[^'\\]*'", b"", text)):
        raise Unreadable(_DAMAGED)
    try:
        fields = ast.literal_eval(text.decode("latin-1").strip())
        descr, fortran_order, shape = fields["descr"], fields["fortran_order"], fields["shape"]
    except (SyntaxError, ValueError, TypeError, KeyError, MemoryError, RecursionError):
        raise Unreadable(_DAMAGED) from None
    if not isinstance(fortran_order, bool):
        raise Unreadable(_DAMAGED)
    return descr, fortran_order, checked_shape(shape)


def element_type(descr: object, opaque_dtype: str | None) -> tuple[str, bool]:
    """The type's name, and whether it is big-endian."""
    match = _DESCR.fullmatch(descr) if isinstance(descr, str) else None
    if not match:
        raise Unreadable(_DAMAGED)
    code, big_endian = match[2], match[1] == ">"
    if code in _TYPES:
        return _TYPES[code], big_endian
    if code in ("V1", "V2"):
        if opaque_dtype and opaque_dtype in DTYPES and DTYPES[opaque_dtype].itemsize == int(code[1]):
            return opaque_dtype, big_endian
        example = "bfloat16" if code == "V2" else "float8_e4m3fn"
        raise Unreadable(
            f"it holds {code[1]}-byte items of no stated type; put the type (such as {example}) in the file name, "
            "or give `opaque_dtype` when registering the dump"
        )
    held = _NOT_NUMBERS.get(code[0], "items of an unsupported type")
    raise Unreadable(f"it holds {held} ({match[0]}); save it as an array of plain numbers")

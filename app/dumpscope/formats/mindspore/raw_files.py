"""Describes the files without a header that msprobe writes for `"file_format": "bin"`, or a type that npy lacks."""

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.mindspore.file_names import NO_TYPE, FileName, dtype_named, layout_named
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Encoding


def raw_encoding(name: FileName, size: int) -> Encoding | None:
    """One axis, since the shape is recorded nowhere. None for an optional input that was not given."""
    dtype = dtype_named(name.dtype or "")
    if dtype == NO_TYPE and not size:
        return None
    if dtype not in DTYPES:
        raise Unreadable(f"its type {name.dtype} is not supported; cast the tensor before dumping it")
    if not size:
        raise Incomplete("it is empty; dump it again if its writer was stopped, or remove it if the tensor is empty")
    length, rest = divmod(size, DTYPES[dtype].itemsize)
    if rest:
        raise Incomplete(f"its {size:,} bytes end inside a {dtype} value; its writer was probably stopped")
    return Encoding(dtype, (length,), layout_named(name.memory_format))

"""Parses MindSpore's and Ascend's file names: operators, numbers, dtypes and memory formats."""

import re
from typing import NamedTuple

from dumpscope.errors import Unreadable
from dumpscope.formats.shapes import INT64_END
from dumpscope.model.tensors import HOST_LAYOUT, Io
from dumpscope.model.tuples import from_values

PARAMETER = "Parameter"
#: The dtype of an optional input that was not given.
NO_TYPE = "undefined"
IO: dict[str, Io] = {"input": "input", "output": "output"}

# A name can hold dots, so it grows by one part at a time until the fixed fields follow.
# CANN can add four more numbers. Only a full timestamp tells those from a name like `block.0.1.2.3`.
_ONE_TENSOR = (
    r"([^.]++)\.(.[^.\n]*+(?:\.[^.\n]*+)*?)\.(\d{1,20})\.(\d{1,20})\.(\d{1,20})(?:(?<=\d{13})(?:\.\d{1,20}){4})?"
    r"\.(input|output)\.(\d{1,9})\.([A-Za-z]\w*)"
)
_NPY = re.compile(rf"{_ONE_TENSOR}(?:\.(\w+))?\.npy", re.ASCII)
_RAW = re.compile(rf"{_ONE_TENSOR}\.([A-Z][A-Z0-9_]*)", re.ASCII)
# A device file, or the statistics that CANN writes in its place. 1.2 has no stream.
_OPERATOR = re.compile(
    r"([^.]+)\.(.+?)\.(\d{1,20})(?:\.(\d{1,20}))?\.(\d{1,20})(?:(?:\.\d{1,20}){4})?(?:\.csv)?", re.ASCII
)
_NUMBERED = re.compile(r"[0-9]+(?:\.(?:npy|csv|[A-Z][A-Z0-9_]*))?")
#: The graph engine's operation types that MindSpore calls otherwise.
OP_TYPES = {"RefData": PARAMETER}
_SEPARATORS = str.maketrans("./\\ ", "____")
_TYPE_ALIASES = {"float": "float32", "double": "float64", "int": "int32", "uint": "uint32", "bf16": "bfloat16"}
_TYPE_ALIASES |= {"float8_e8m0": "float8_e8m0fnu", "-": "unknown", "unknow": "unknown"}
_HOST_FORMATS = re.compile(r"DefaultFormat|ChannelFirst|ChannelLast|[NCDHWKL]{2,5}")


class FileName(NamedTuple):
    """The fields of a tensor file's name."""

    op_type: str
    label: str
    task: int
    stream: int
    timestamp: int
    io: Io | None = None
    """None for a file that holds all of its operator's tensors, or their statistics."""
    slot: str = ""
    memory_format: str = ""
    dtype: str | None = None


def parse_file_name(name: str) -> FileName | None:
    """Returns None for a name that is not a dump file's."""
    if match := _NPY.fullmatch(name) or _RAW.fullmatch(name):
        op_type, label, task, stream, timestamp, io, slot, memory_format, dtype = match.groups()
        op_type = OP_TYPES.get(op_type, op_type)
        fields = op_type, label, int(task), int(stream), storable(timestamp), IO[io], slot, memory_format, dtype
        return from_values(FileName, fields)
    if name.endswith(".npy"):
        raise Unreadable(
            "its name is not TYPE.NAME.TASK.STREAM.TIMESTAMP.input|output.SLOT.FORMAT.npy; "
            "restore the name that MindSpore gave it, or move it out of the dump"
        )
    if match := _OPERATOR.fullmatch(name):
        op_type, label, task, stream, timestamp = match.groups("0")
        if op_type.startswith("aclnn"):
            op_type, label = label, op_type
        return FileName(OP_TYPES.get(op_type, op_type), label, int(task), int(stream), storable(timestamp))
    return None


def is_tensor_file_name(name: str) -> bool:
    return name.endswith(".npy") or is_numbered(name) or names_operator(name)


def names_operator(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in (_NPY, _RAW, _OPERATOR))


def is_numbered(name: str) -> bool:
    """Whether a number stands for a name that was too long."""
    return _NUMBERED.fullmatch(name) is not None


def is_number(text: str) -> bool:
    return text.isascii() and text.isdigit()


def storable(digits: str) -> int:
    """Parses a number in a name, and raises if it is too large for the catalog."""
    if len(digits) > 20 or (number := int(digits)) >= INT64_END:
        raise Unreadable(f"the number {digits[:30]} is too large, as the limit is 2**63 - 1; restore the original")
    return number


def flattened(name: str) -> str:
    """A node's name as it is spelt inside a file name."""
    return name.translate(_SEPARATORS)


def op_type_of(full_name: str) -> str | None:
    """`Conv2D` for `Default/conv/Conv2D-op3`. None for a name that is not an operation's."""
    op_type, _, number = full_name.rpartition("/")[2].rpartition("-op")
    return op_type if op_type and is_number(number) else None


def dtype_named(name: str) -> str:
    """Our name for `Float32`, `kNumberTypeFloat32` or `DT_FLOAT`. An unknown type keeps its own, in lower case."""
    plain = name.lower().removeprefix("knumbertype").removeprefix("dt_")
    return _TYPE_ALIASES.get(plain, plain)


def layout_named(memory_format: str) -> str:
    return HOST_LAYOUT if _HOST_FORMATS.fullmatch(memory_format) else memory_format

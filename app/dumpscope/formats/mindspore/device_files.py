"""Reads the header of an Ascend async file: a length, a `DumpData` message, then all of one operator's tensors."""

from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.mindspore.device_formats import host_axes
from dumpscope.formats.mindspore.file_names import IO, layout_named
from dumpscope.formats.mindspore.protobuf_messages import DumpData
from dumpscope.formats.shapes import checked_shape
from dumpscope.model.tensors import Io
from dumpscope.storage.files import Files
from dumpscope.tensors.encoding import Encoding

_FIRST_READ = 4096
_LONGEST_HEADER = 1 << 20
_PLAIN_TYPES = "float32 float16 int8 uint8 int16 uint16 int32 int64 uint32 uint64 bool float64"
_TYPES = dict(enumerate(_PLAIN_TYPES.split(), 1)) | {16: "complex64", 17: "complex128", 27: "bfloat16"}
_TYPES |= {34: "float8_e5m2", 35: "float8_e4m3fn", 36: "float8_e8m0fnu"}
_FORMATS = dict(enumerate(["NCHW", "NHWC", "ND", "NC1HWC0", "FRACTAL_Z"]))
_FORMATS |= {16: "HWCN", 27: "NDHWC", 29: "FRACTAL_NZ", 30: "NCDHW", 32: "NDC1HWC0", 33: "FRACTAL_Z_3D"}


class DeviceTensor(NamedTuple):
    """One input or output in an Ascend async file."""

    io: Io
    slot: str
    encoding: Encoding
    offset: int


class DeviceFile(NamedTuple):
    """What the header of an Ascend async file declares."""

    op_name: str
    """The full name; empty where the writer left it out."""
    tensors: list[DeviceTensor]
    fault: Unreadable | None
    """Why some of its tensors are left out."""


def read_device_file(files: Files, path: str, size: int) -> DeviceFile:
    header, offset = _header(files, path, size)
    tensors, faults = [], []
    for io, described in zip(IO.values(), (header.inputs, header.outputs), strict=True):
        for slot, tensor in enumerate(described):
            try:
                # An optional input that was not given has no type and no bytes.
                if tensor.size or tensor.data_type:
                    tensors.append(DeviceTensor(io, str(slot), _encoding(tensor), offset))
            except Unreadable as error:
                faults.append(Unreadable(f"{io} {slot}: {error}"))
            offset += tensor.size
    if offset > size:
        raise Incomplete(f"its header claims {offset:,} bytes and it has {size:,}; its writer was probably stopped")
    if offset < size and not (header.buffers or header.spaces):
        raise Unreadable(f"its header accounts for {offset:,} of its {size:,} bytes; dump it again")
    if not tensors and not faults:
        raise Unreadable("its header describes no tensor; dump it again")
    name = header.op_name.decode(errors="replace")
    return DeviceFile(name, tensors, faults[0] if faults else None)


def _header(files: Files, path: str, size: int) -> tuple[Any, int]:
    head = files.read_at(path, 0, _FIRST_READ)
    end = 8 + int.from_bytes(head[:8], "little")
    if len(head) >= 8 and end > _LONGEST_HEADER:
        raise Unreadable(
            f"it claims a header of {end:,} bytes, and the limit is {_LONGEST_HEADER:,}; "
            "if it is no Ascend dump file, move it out of the dump"
        )
    if len(head) < end <= size:
        head = files.read_at(path, 0, end)
    if len(head) < end:
        raise Incomplete("it ends inside its header; its writer was probably stopped")
    try:
        return DumpData.FromString(head[8:end]), end
    except DecodeError:
        raise Unreadable("its header is damaged; dump it again") from None


def _encoding(tensor: Any) -> Encoding:
    if tensor.data_type not in _TYPES:
        raise Unreadable(f"Ascend's data type {tensor.data_type} is not supported; cast the tensor before dumping it")
    memory_format = _FORMATS.get(tensor.format, f"ASCEND_FORMAT_{tensor.format}")
    stored = Encoding(_TYPES[tensor.data_type], checked_shape(tuple(tensor.shape.lengths)), layout_named(memory_format))
    if stored.nbytes > tensor.size:
        raise Unreadable(f"its shape needs {stored.nbytes:,} bytes and it has {tensor.size:,}; dump it again")
    host = tuple(tensor.original_shape.lengths)
    grouped = tensor.sub_format > 1
    axes = None if grouped or len(host) > len(stored.shape) else host_axes(memory_format, stored.shape, host)
    return stored if axes is None else Encoding(stored.dtype, host, axes=axes)

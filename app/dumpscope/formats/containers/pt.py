"""Reads the files of `torch.save`: a zip of one pickle, which describes the tensors, and a member for each storage."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.contents import (
    MOST_TENSORS,
    Contents,
    checked_name,
    quoted,
)
from dumpscope.formats.containers.pickles import Builders, Global, PickledDict, read_pickle, unknown_globals_reason
from dumpscope.formats.containers.zips import SIGNATURE, Archive
from dumpscope.formats.shapes import checked_shape, is_count
from dumpscope.storage.files import Files
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Axis, Encoding, c_axes

LARGEST_PICKLE_BYTES = 64 << 20
DEEPEST_NESTING = 64
# A view may repeat its storage, as a broadcast mask does. It is refused only if it exceeds both of these limits.
_FREE_VIEW_ELEMENTS = 1 << 24
_MOST_REPEATS = 4096
_PICKLE_START = b"\x80"

_STORAGE_DTYPES = {
    "torch.BoolStorage": "bool",
    "torch.ByteStorage": "uint8",
    "torch.CharStorage": "int8",
    "torch.ShortStorage": "int16",
    "torch.IntStorage": "int32",
    "torch.LongStorage": "int64",
    "torch.HalfStorage": "float16",
    "torch.BFloat16Storage": "bfloat16",
    "torch.FloatStorage": "float32",
    "torch.DoubleStorage": "float64",
    "torch.ComplexFloatStorage": "complex64",
    "torch.ComplexDoubleStorage": "complex128",
    "torch.storage.UntypedStorage": "uint8",
}
_ELEMENT_DTYPES = {f"torch.{name}": name for name in DTYPES}


@dataclass(frozen=True, slots=True)
class _Storage:
    key: str
    dtype: str
    count: int


@dataclass(frozen=True, slots=True)
class _Tensor:
    """A tensor as the pickle gives it. Only the types of `storage` and `dtype` have been checked so far."""

    storage: _Storage
    dtype: str
    start: Any
    shape: Any
    strides: Any
    flags: Any


def _storage(tag: object, kind: object, key: object, _device: object, count: Any) -> _Storage:
    if tag != "storage" or not isinstance(kind, Global) or not isinstance(key, str) or not is_count(count):
        raise TypeError
    return _Storage(checked_name(key), _STORAGE_DTYPES[kind.name], count)


def _tensor_v2(
    storage: object, start: object, shape: object, strides: object, _grad: object, _hooks: object, flags: object = None
) -> _Tensor:
    if not isinstance(storage, _Storage):
        raise TypeError
    return _Tensor(storage, storage.dtype, start, shape, strides, flags)


def _tensor_v3(*arguments: object) -> _Tensor:
    dtype = arguments[6]
    if not isinstance(dtype, Global):
        raise TypeError
    return replace(_tensor_v2(*arguments[:6], *arguments[7:]), dtype=_ELEMENT_DTYPES[dtype.name])


def _tensor_with_attributes(function: object, _type: object, arguments: object, _attributes: object) -> _Tensor:
    if not isinstance(function, Global) or not isinstance(arguments, tuple):
        raise TypeError
    return _TENSOR_BUILDERS[function.name](*arguments[:9])


def _mapping(*arguments: object) -> PickledDict:
    if arguments and not isinstance(arguments[0], Global | None):  # a defaultdict names its factory
        raise TypeError
    return PickledDict()


def _unwrapped(wrapped: object, *_: object) -> object:
    return wrapped


def _ignored(*_: object) -> None:
    """Stands in for a value that holds no tensor, such as a device or a NumPy scalar."""


_TENSOR_BUILDERS: dict[str, Callable[..., _Tensor]] = {
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
}
_BUILDERS: Builders = {
    **dict.fromkeys([*_STORAGE_DTYPES, *_ELEMENT_DTYPES, "torch.Tensor", "torch.nn.parameter.Parameter"]),
    **_TENSOR_BUILDERS,
    "torch._tensor._rebuild_from_type_v2": _tensor_with_attributes,
    "torch._utils._rebuild_parameter": _unwrapped,
    "torch._utils._rebuild_parameter_with_state": _unwrapped,
    "torch.Size": _unwrapped,
    "torch.device": _ignored,
    "collections.OrderedDict": _mapping,
    "collections.defaultdict": _mapping,
    "collections.Counter": _unwrapped,
    "_codecs.encode": _ignored,
    "numpy.dtype": _ignored,
    "numpy.core.multiarray.scalar": _ignored,
    "numpy._core.multiarray.scalar": _ignored,
    **{
        f"{module}.{name}": builder
        for module in ("builtins", "__builtin__")
        for name, builder in {"set": _unwrapped, "complex": _ignored, "dict": None, "list": None}.items()
    },
}


def starts_as_zip(files: Files, path: str) -> bool:
    return files.read_at(path, 0, len(SIGNATURE)) == SIGNATURE


def read_pt(files: Files, path: str) -> Contents:
    """Lists a file's tensors. Each is named by the dict keys and list indices that lead to it, joined with dots."""
    try:
        archive = Archive(files, path)
    except Unreadable:
        start = files.read_at(path, 0, len(SIGNATURE))
        if start.startswith(_PICKLE_START):
            raise Unreadable(
                "it is a bare pickle, the legacy format of torch.save before PyTorch 1.6; "
                "load it and save it again with a current torch.save"
            ) from None
        if not SIGNATURE.startswith(start):
            raise Unreadable(
                "it is not the zip archive that torch.save writes, and other formats, such as a MindSpore "
                "checkpoint, are not read; save its tensors as .safetensors or .npz"
            ) from None
        raise
    with archive:
        prefix = next((name.removesuffix("data.pkl") for name in archive.members if name.endswith("/data.pkl")), None)
        if prefix is None:
            raise Unreadable("it has no data.pkl, so torch.save did not write it; save it again")
        pickle = archive.span(f"{prefix}data.pkl")
        if pickle.size > LARGEST_PICKLE_BYTES:
            raise Unreadable(f"its pickle has more than {LARGEST_PICKLE_BYTES:,} bytes; save only tensors in it")
        saved, unknown_globals = read_pickle(archive.head(pickle, pickle.size), _BUILDERS, _storage)
        order = (
            archive.head(archive.span(f"{prefix}byteorder"), 8)
            if f"{prefix}byteorder" in archive.members
            else b"little"
        )
        if order not in (b"little", b"big"):
            raise Unreadable("its byte order is neither little nor big; save it again")
        contents = Contents()
        tensors = _TensorSearch(pickle.size).run(saved)
        if unknown_globals:
            if not tensors:
                raise Unreadable(unknown_globals_reason(unknown_globals))
            contents.refused.append(
                ("", f"only the tensors outside its objects were read: {unknown_globals_reason(unknown_globals)}")
            )
        for key, tensor in tensors:
            try:
                encoding, offset = _encoding_and_offset(archive, prefix, tensor)
            except Unreadable as error:
                contents.refused.append((key, error.detail))
            else:
                contents.add(key, encoding._replace(big_endian=order == b"big"), offset)
        return contents


class _TensorSearch:
    """Finds the tensors in nested containers.

    Its steps are limited, because a pickle's memo can share a container so often that a plain walk would not end.
    """

    def __init__(self, pickle_bytes: int) -> None:
        self._steps_left = 4 * pickle_bytes + 10_000
        self._without_tensors: set[int] = set()
        self._found: list[tuple[str, _Tensor]] = []

    def run(self, saved: object) -> list[tuple[str, _Tensor]]:
        self._visit(saved, "", 0)
        return self._found

    def _visit(self, value: object, key: str, depth: int) -> None:
        if isinstance(value, _Tensor):
            self._found.append((key, value))
        elif isinstance(value, _Storage):
            raise Unreadable("it holds a bare storage, which has no shape; save a tensor instead")
        elif isinstance(value, PickledDict | list | tuple) and id(value) not in self._without_tensors:
            if depth >= DEEPEST_NESTING:
                raise Unreadable(f"its containers nest more than {DEEPEST_NESTING} deep; save a flatter dict")
            before = len(self._found)
            children: Iterable[tuple[Any, Any]] = value.items() if isinstance(value, PickledDict) else enumerate(value)
            for index, (name, child) in enumerate(children):
                self._steps_left -= 1
                if self._steps_left < 0 or len(self._found) > MOST_TENSORS:
                    raise Unreadable(f"it repeats its containers, or holds over {MOST_TENSORS:,} tensors; split it")
                if isinstance(child, _Tensor | _Storage | PickledDict | list | tuple):
                    part = name if isinstance(name, str) or is_count(name) else index
                    self._visit(child, checked_name(f"{key}.{part}" if depth else str(part)), depth + 1)
            if len(self._found) == before:
                self._without_tensors.add(id(value))


def _encoding_and_offset(archive: Archive, prefix: str, tensor: _Tensor) -> tuple[Encoding, int]:
    shape = checked_shape(tensor.shape)
    strides = tensor.strides
    if not (isinstance(strides, tuple) and len(strides) == len(shape) and all(map(is_count, (tensor.start, *strides)))):
        raise Unreadable("its offset or strides are damaged; save it again")
    if isinstance(tensor.flags, PickledDict) and (len(tensor.flags.flat) > 16 or any(tensor.flags.flat[1::2])):
        raise Unreadable("it is a conjugated or negated view; save tensor.resolve_conj().resolve_neg() instead")
    span = archive.span(f"{prefix}data/{tensor.storage.key}")
    if span.size != tensor.storage.count * DTYPES[tensor.storage.dtype].itemsize:
        raise Unreadable(f"its storage {quoted(tensor.storage.key)} is not of the declared size; save it again")
    encoding = Encoding(tensor.dtype, shape)
    if not encoding.size:
        return encoding, span.offset
    itemsize = DTYPES[tensor.dtype].itemsize
    extent = 1 + sum((length - 1) * stride for length, stride in zip(shape, strides, strict=True))
    if (tensor.start + extent) * itemsize > span.size:
        raise Unreadable("it reaches past the end of its storage; save it again")
    if encoding.size > max(_FREE_VIEW_ELEMENTS, extent * _MOST_REPEATS):
        raise Unreadable(f"it expands {extent:,} stored values to {encoding.size:,}; save it before expanding it")
    # The stride of an axis of length 1 means nothing.
    ordinary = c_axes(shape)
    axes = tuple(Axis(s) if length > 1 else c for length, s, c in zip(shape, strides, ordinary, strict=True))
    encoding = encoding._replace(axes=None if axes == ordinary else axes)
    if span.deflated:
        return encoding._replace(inflate_skip=tensor.start * itemsize), span.offset
    return encoding, span.offset + tensor.start * itemsize

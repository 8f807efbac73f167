"""Stands in for the functions with which PyTorch and NumPy rebuild their tensors from a pickle."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from dumpscope.formats.containers.contents import checked_name
from dumpscope.formats.containers.pickles import Builders, Global, PickledDict, PickledObject
from dumpscope.formats.shapes import is_count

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
#: The name of a `PickledObject` that is a NumPy array. Its state is a version, shape, dtype, order and the bytes.
ARRAY = "numpy.ndarray"
SCALAR = "numpy.generic"
#: Begins the name of one that is a tensor which wraps others, as a DTensor does.
WRAPPER = "wrapper "


@dataclass(frozen=True, slots=True)
class Storage:
    """A member of the archive. Its dtype may be one that is not read."""

    key: str
    dtype: str
    count: int


@dataclass(frozen=True, slots=True)
class Tensor:
    """A tensor as the pickle gives it. Only the types of `storage` and `dtype` have been checked so far."""

    storage: Storage
    dtype: str
    start: Any
    shape: Any
    strides: Any
    flags: Any
    attributes: PickledObject | None = None
    """Those that the program set on it, which may be tensors too."""


@dataclass(frozen=True, slots=True)
class Refused:
    """A tensor whose values cannot be read."""

    reason: str


def storage(tag: object, kind: object, key: object, _device: object, count: Any) -> Storage:
    if tag != "storage" or not isinstance(kind, Global) or not isinstance(key, str) or not is_count(count):
        raise TypeError
    return Storage(checked_name(key), _STORAGE_DTYPES.get(kind.name, kind.name), count)


def _tensor_v2(
    held: object, start: object, shape: object, strides: object, _grad: object, _hooks: object, flags: object = None
) -> Tensor:
    if not isinstance(held, Storage):
        raise TypeError
    return Tensor(held, held.dtype, start, shape, strides, flags)


def _tensor_v3(*arguments: object) -> Tensor:
    dtype = arguments[6]
    if not isinstance(dtype, Global):
        raise TypeError
    return replace(_tensor_v2(*arguments[:6], *arguments[7:]), dtype=dtype.name.removeprefix("torch."))


def _subclass(function: object, kind: object, arguments: object, attributes: object) -> object:
    if not isinstance(function, Global) or not isinstance(kind, Global) or not isinstance(arguments, tuple):
        raise TypeError
    if function.name == "torch._utils._rebuild_wrapper_subclass":
        return PickledObject(WRAPPER + kind.name, (), attributes)
    build = _TENSORS.get(function.name)
    return _with_attributes(build(*arguments[:9]), attributes) if build else PickledObject(function.name, arguments)


def _with_attributes(tensor: object, state: object) -> object:
    return replace(tensor, attributes=PickledObject("", (), state)) if isinstance(tensor, Tensor) else tensor


def _mapping(*arguments: object) -> PickledDict:
    """A defaultdict is given its factory, and an old OrderedDict its pairs."""
    pairs = arguments[0] if arguments and isinstance(arguments[0], list) else ()
    return PickledDict([each for pair in pairs if isinstance(pair, list | tuple) and len(pair) == 2 for each in pair])


def _unwrapped(wrapped: object, *_: object) -> object:
    return wrapped


def _refusing(reason: str) -> Callable[..., Refused]:
    return lambda *_: Refused(reason)


def _array_from_buffer(data: object, dtype: object, shape: object, order: object) -> PickledObject:
    return PickledObject(ARRAY, (), (1, shape, dtype, order == "F", data))


_TENSORS: dict[str, Callable[..., object]] = {
    "torch._utils._rebuild_tensor_v2": _tensor_v2,
    "torch._utils._rebuild_tensor_v3": _tensor_v3,
    "torch_npu.utils.storage._rebuild_npu_tensor": lambda *arguments: _tensor_v2(*arguments[:6]),
    "torch._utils._rebuild_device_tensor_from_cpu_tensor": _unwrapped,
    "torch._utils._rebuild_device_tensor_from_numpy": _unwrapped,
    "torch._utils._rebuild_xla_tensor": _unwrapped,
    "torch._utils._rebuild_qtensor": _refusing("it is quantized; save tensor.dequantize() instead"),
    "torch._utils._rebuild_sparse_tensor": _refusing("it is sparse; save tensor.to_dense() instead"),
    "torch._utils._rebuild_nested_tensor": _refusing("it is nested; save the list tensor.unbind() instead"),
    "torch._utils._rebuild_meta_tensor_no_storage": _refusing("it is on the meta device, and has no values"),
    "torch.storage._load_from_bytes": _refusing("its values are in a pickle of their own; save it with torch.save"),
}
BUILDERS: Builders = {
    **_TENSORS,
    "torch._tensor._rebuild_from_type_v2": _subclass,
    "torch._utils._rebuild_parameter": _unwrapped,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, _grad, _hooks, state: _with_attributes(tensor, state),
    "torch.Size": _unwrapped,
    "collections.OrderedDict": _mapping,
    "collections.defaultdict": _mapping,
    "collections.Counter": _unwrapped,
    "_codecs.encode": _unwrapped,
    "builtins.set": _unwrapped,
    "__builtin__.set": _unwrapped,
    **{
        f"numpy.{core}.{name}": builder
        for core in ("core", "_core")
        for name, builder in (
            ("multiarray._reconstruct", lambda *_: PickledObject(ARRAY, ())),
            ("multiarray.scalar", lambda *arguments: PickledObject(SCALAR, arguments)),
            ("numeric._frombuffer", _array_from_buffer),
        )
    },
}

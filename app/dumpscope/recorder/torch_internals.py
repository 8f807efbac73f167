"""Every use of a private name of torch. A new release of torch can break the recorder only here."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.utils import _python_dispatch

_C = torch._C
_FAKE = _C._TorchDispatchModeKey.FAKE
_NO_DISPATCH = torch.Tensor.__torch_dispatch__

#: The attributes under which wrappers keep the module that they wrap.
WRAPPED_AS = ("_orig_mod", "_fsdp_wrapped_module", "_checkpoint_wrapped_module")
#: The functions through which every module is called. They say nothing in a stack.
MODULE_CALL_FUNCTIONS = ("_call_impl", "_wrapped_call_impl", "inner")
#: Operators whose result shares its input's memory, though their schemas do not say so.
UNDECLARED_VIEWS = ("_unsafe_view", "_reshape_alias", "unsafe_split", "unsafe_split_with_sizes", "unsafe_chunk")
#: The namespaces of collectives that fill their first argument, and of those that return a new tensor.
IN_PLACE_COLLECTIVES, FUNCTIONAL_COLLECTIVES = "c10d", "_c10d_functional"
#: FSDP's operator that fills its own rank's part of a buffer, and returns both that part and the whole.
WRITE_FIRST_RESULT_ONLY = ("all_gather_copy_in",)
#: The operators behind `softmax` and `item`, and what the name of an operator's form for lists begins with.
SOFTMAX, ITEM, FOREACH = "_softmax", "_local_scalar_dense", "_foreach_"
#: Operators that work through lists of tensors, each item by itself.
LIST_OPERATORS = (FOREACH, "_fused_adam", "_fused_sgd", "_fused_adagrad", "_amp_foreach_")

#: The number that autograd will give to the next node that this thread makes.
next_autograd_number: Callable[[], int] = _C._autograd._get_sequence_nr
#: The class of what iterating over a `DataLoader` gives.
LoaderIterator = torch.utils.data.dataloader._BaseDataLoaderIter


def place_in_loader(iterator: Any) -> tuple[int, int | None]:
    """How many batches it has given, and how many it has. Asking the program's own sampler could change the run."""
    sampler, dataset = iterator._index_sampler, iterator._dataset
    if isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__len__"):
        return iterator._num_yielded, None
    rows = sampler.batch_size if type(sampler) is torch.utils.data.BatchSampler else 1
    is_known = rows > 1 or type(sampler).__module__.startswith("torch.")
    return iterator._num_yielded, len(dataset) // rows if is_known else None


class Argument(NamedTuple):
    """One argument of an operator."""

    name: str
    is_written: bool
    is_out: bool


class Schema(NamedTuple):
    """An operator's signature."""

    namespace: str
    name: str
    arguments: list[Argument]
    returns_view: bool
    changes_shape_only: bool


def schema_of(operator: Any) -> Schema | None:
    """None for a higher-order operator."""
    schema = getattr(operator, "_schema", None)
    if schema is None:
        return None
    arguments = [
        Argument(each.name, bool(each.alias_info and each.alias_info.is_write), each.is_out)
        for each in schema.arguments
    ]
    namespace, _, name = schema.name.partition("::")
    is_view = any(each.alias_info and not each.alias_info.is_write for each in schema.returns)
    return Schema(namespace, name, arguments, is_view, torch.Tag.inplace_view in operator.tags)


class DispatchMode(_python_dispatch.TorchDispatchMode):  # type: ignore[misc]
    """Hands every operator call of a thread, and of its backward passes, to a function."""

    supports_higher_order_operators = True

    def __init__(self, handle: Callable[..., Any]) -> None:
        super().__init__()
        self._handle = handle
        self._is_temporary = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # otherwise torch imports its compiler, and wraps every call

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return self._handle(func, types, args, kwargs or {})

    def switch(self, on: bool, in_call: bool) -> None:
        """It goes below the program's own modes, which are entered and left in their own order.

        Leaving `inference_mode` restores whether modes are consulted, but not which. So a switch inside it is made
        only `in_call`, by a caller that switches again before that call returns.
        """
        modes = _python_dispatch._get_current_dispatch_mode_stack()
        is_on, in_inference = any(each is self for each in modes), torch.is_inference_mode_enabled()
        if in_inference and (not is_on or self._is_temporary):
            on = on and in_call
        elif in_inference:
            return
        if is_on == on:
            return
        self._is_temporary = in_inference
        for _ in modes:
            _python_dispatch._pop_mode()
        for each in [self, *modes] if on else [each for each in modes if each is not self]:
            _python_dispatch._push_mode(each)


def unobserved(action: Callable[..., Any], *arguments: Any) -> None:
    """Runs the recorder's own arithmetic, which neither autograd nor any mode or subclass may see."""
    with _C._DisableTorchDispatch(), _C.DisableTorchFunction():
        had_grad = torch.is_grad_enabled()
        _C._set_grad_enabled(False)  # a third of the time of `no_grad`
        try:
            action(*arguments)
        finally:
            _C._set_grad_enabled(had_grad)


def is_faking() -> bool:
    return _C._get_dispatch_mode(_FAKE) is not None


def is_tracing() -> bool:
    """Whether the tensors are stand-ins, or what is computed with them would enter a graph."""
    capturing = torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing()
    return bool(capturing or is_faking() or _C._get_tracing_state() or _C._are_functorch_transforms_active())


def in_backward() -> bool:
    return bool(_C._current_graph_task_id() != -1)


def running_autograd_number() -> int:
    """The number of the node whose backward is running, or -1."""
    node = _C._current_autograd_node()
    return -1 if node is None else int(node._sequence_nr())


def derivative_notices_modes(op_type: str, tensor_count: int) -> bool:
    """Whether torch takes another formula for it under a dispatch mode, which rounds differently."""
    return op_type in ("prod", "cumprod") or (op_type.startswith("masked_fill") and tensor_count > 2)


def has_own_dispatch(kind: type) -> bool:
    return getattr(kind, "__torch_dispatch__", _NO_DISPATCH) is not _NO_DISPATCH


def dense_part(tensor: Any) -> Any:
    """The plain tensor that holds the values: a DTensor's shard, a sparse one's entries. None if there is none."""
    while has_own_dispatch(type(tensor)):
        if hasattr(tensor, "trigger_wait"):  # a collective is still filling it
            tensor = tensor.trigger_wait()
        elif hasattr(tensor, "__tensor_flatten__"):
            tensor = getattr(tensor, tensor.__tensor_flatten__()[0][0])
        else:
            return None
    if tensor.layout is torch.strided and not tensor.is_nested:
        return tensor
    if tensor.is_mkldnn:
        return tensor.to_dense()
    return tensor._values() if tensor.is_sparse else tensor.values()


def is_all_zero_stand_in(tensor: Any) -> bool:
    """Autograd makes these, which have no memory."""
    return bool(tensor._is_zerotensor())


def version_of(tensor: Any) -> int | None:
    """It grows with each write in place. A tensor made in inference mode has none."""
    return None if tensor.is_inference() else int(tensor._version)


def contents(module: Any) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """Its own parameters, buffers and children, some of which may be None. The public ways take ten times as long."""
    return module._parameters, module._buffers, module._modules


def is_compiled(module: Any) -> bool:
    """Whether it is what `torch.compile` returns for a module."""
    return WRAPPED_AS[0] in module._modules


def loss_scale(scaler: Any) -> Any:
    """On the device, where `get_scale` would wait for it. None if the scaler is off."""
    return scaler._scale if scaler.is_enabled() else None


def found_overflows(scaler: Any, optimizer: Any) -> list[Any]:
    """For each device, a tensor that is not zero if the scaler found NaN or Inf among the gradients."""
    return list(scaler._found_inf_per_device(optimizer).values())


def group_name(boxed: Any) -> str:
    """Of a process group as an operator is given it."""
    return str(torch.distributed.ProcessGroup.unbox(boxed).group_name)


def is_process_group(argument: object) -> bool:
    return isinstance(argument, torch.ScriptObject) and argument._type().name() == "ProcessGroup"

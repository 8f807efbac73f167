"""Says where a node is in the user's terms: its module's path, the library's line and the user's own."""

from dumpscope.catalog.structures import NodeIndex
from dumpscope.formats.framework_names import is_parameter_gradient, module_path
from dumpscope.formats.records import NodeRecord
from dumpscope.model.nodes import Frame
from dumpscope.model.tensors import is_operation
from dumpscope.nodes.stacks import library_frame, stack_of
from dumpscope.tensors.indexed_tensor import IndexedTensor


def module_of(nodes: NodeIndex, name: str) -> str | None:
    """The innermost module. For a backward operation, it is that of its forward one."""
    record = nodes.by_name.get(name)
    if record and record.forward:
        name, record = record.forward[0], nodes.by_name.get(record.forward[0])
    return module_path(name) or (module_path(record.parent) if record and record.parent else None)


def library_source(record: NodeRecord | None) -> Frame | None:
    frame = library_frame(stack_of(record))
    return Frame(**frame._asdict()) if frame else None


def listed_parameter(tensor: IndexedTensor) -> str | None:
    """The parameter's name, where the dump lists the tensor as one, or as the gradient of one."""
    if tensor.io == "parameter" or is_parameter_gradient(tensor.node):
        return ".".join(filter(None, (module_path(tensor.node), tensor.slot)))
    return tensor.node if tensor.role == "weight" and not is_operation(tensor.op_type) else None

"""Which of a step's tensors may go uncompared without leaving the answer open."""

from collections.abc import Container, Mapping, Sequence

from dumpscope.comparison.operations import is_plain
from dumpscope.comparison.pairing import Match, Recording
from dumpscope.formats import operations
from dumpscope.formats.records import NodeRecord
from dumpscope.tensors.dtypes import is_float
from dumpscope.tensors.indexed_tensor import IndexedTensor


def omissions(
    left: Recording, right: Recording, matches: Sequence[Match], judged: Container[int]
) -> list[IndexedTensor]:
    """The weights and outputs that were not compared. `judged` holds the ids of the left tensors that were.

    A helper operation that one side runs needs no partner, since a later result that is compared shows its effect.
    """
    done = [bool(match.left and match.left.id in judged) for match in matches]
    sides = [
        _Side({match.left.id: was for match, was in zip(matches, done, strict=True) if match.left}, left),
        _Side({match.right.id: was for match, was in zip(matches, done, strict=True) if match.right}, right),
    ]
    if all(side.is_mostly_uncompared for side in sides):
        return [tensor for side in sides for tensor in side.uncompared]
    return [tensor for side in sides for tensor in side.uncompared if side.matters(tensor)]


class _Side:
    def __init__(self, selected: Mapping[int, bool], recording: Recording) -> None:
        """`selected` says by id whether each selected tensor was compared."""
        tensors = [tensor for tensor in recording.tensors if tensor.id in selected]
        compared = [tensor for tensor in tensors if selected[tensor.id]]
        self.uncompared = [tensor for tensor in tensors if not selected[tensor.id]]
        self._structure: Mapping[str, NodeRecord] = recording.structure
        self._nodes = {tensor.node for tensor in compared}
        self._modules = {record.parent for node in self._nodes if (record := recording.structure.get(node))}
        # The other side was then dumped without its operations.
        self._only_modules = bool(compared) and all(map(operations.is_module, self._nodes))
        self.is_mostly_uncompared = 2 * len(self._nodes) < len({tensor.node for tensor in tensors})
        self._last = max((tensor.key for tensor in compared if tensor.op_type not in ("", "Parameter")), default=None)
        self._gradient_sizes = {tensor.encoding.size for tensor in compared if tensor.role == "gradient"}

    def matters(self, tensor: IndexedTensor) -> bool:
        if is_plain(tensor):  # somebody chose to save it
            return True
        if tensor.role == "weight":
            return not self._seen_inside(tensor)
        if tensor.io != "output" or tensor.op_type == "Parameter":
            return False
        name, record = operations.plain_name(tensor.op_type), self._structure.get(tensor.node)
        if (record and record.parent in self._nodes) or (self._only_modules and not operations.is_module(tensor.node)):
            return False
        is_layer = operations.takes_weights(name) and tensor.role == "activation" and tensor.node not in self._nodes
        return (is_layer and not self._seen_inside(tensor)) or self._is_final(tensor, name)

    def _seen_inside(self, tensor: IndexedTensor) -> bool:
        """Whether it belongs to a module of which the other side has only the operations, which were compared."""
        return tensor.node in self._modules

    def _is_final(self, tensor: IndexedTensor, name: str) -> bool:
        """Whether it is a result that no later one that was compared could show to be wrong."""
        if (self._last and tensor.key < self._last) or name in operations.VIEWS | operations.CASTS:
            return False
        if tensor.role in ("gradient", "optimizer_state") or not self._gradient_sizes:
            return not self._seen_inside(tensor)
        # After the backward pass, what has the size of a gradient is an update, and the rest is logging.
        return is_float(tensor.encoding.dtype) and tensor.encoding.size in self._gradient_sizes - {1}

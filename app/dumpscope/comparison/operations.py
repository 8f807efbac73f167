"""Sorts a step's measured pairs into the operations that read and wrote them, in the order to judge them in."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from dumpscope.catalog.name_patterns import natural_order
from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.comparison.pairing import is_compiled
from dumpscope.formats.records import NodeRecord
from dumpscope.model.tensors import Role
from dumpscope.tensors.indexed_tensor import IndexedTensor

_PLAIN_ORDER: tuple[Role, ...] = ("constant", "input", "weight", "activation", "gradient", "optimizer_state")


@dataclass
class Operation:
    """One run of a node."""

    head: MeasuredPair
    record: NodeRecord
    inputs: list[MeasuredPair] = field(default_factory=list)
    outputs: list[MeasuredPair] = field(default_factory=list)

    @property
    def is_stored(self) -> bool:
        """A parameter, a batch or a constant: a value that was saved by itself, and is no operation's result."""
        tensor = self.head.left
        return tensor.op_type == "Parameter" or (is_plain(tensor) and tensor.role not in ("activation", "gradient"))


def is_plain(tensor: IndexedTensor) -> bool:
    """From a folder that says nothing of operations or their order."""
    return not tensor.op_type


def with_updates_marked(pairs: Sequence[MeasuredPair]) -> list[MeasuredPair]:
    """What runs after the last gradient, on tensors of the gradients' sizes, is the optimizer."""
    gradients = [index for index, pair in enumerate(pairs) if pair.role == "gradient" and not is_plain(pair.left)]
    sizes = {pairs[index].difference.size for index in gradients}
    end = gradients[-1] if gradients else len(pairs)
    return [
        pair._replace(updating=True)
        if index > end
        and pair.role == "activation"
        and pair.difference.size in sizes
        and not is_compiled(pair.left.node)
        else pair
        for index, pair in enumerate(pairs)
    ]


def operations(pairs: Iterable[MeasuredPair], structure: Mapping[str, NodeRecord]) -> list[Operation]:
    found: dict[Hashable, Operation] = {}
    for pair in pairs:
        tensor = pair.left
        key = tensor.node_id, tensor.graph, tensor.occurrence
        if key not in found:
            found[key] = Operation(pair, structure.get(tensor.node) or NodeRecord(tensor.node, tensor.op_type))
        (found[key].outputs if tensor.io == "output" else found[key].inputs).append(pair)
    if all(is_plain(operation.head.left) for operation in found.values()):
        return sorted(found.values(), key=_likely_place)
    return list(found.values())


def _likely_place(operation: Operation) -> tuple[int, str]:
    tensor = operation.head.left
    return _PLAIN_ORDER.index(tensor.role), natural_order(tensor.node)


def differing_arguments(left: NodeRecord, right: NodeRecord | None) -> list[tuple[str, str, str]]:
    """Slot, left value and right value of the numbers and switches that differ. Names of dtypes and devices may."""
    theirs = dict(right.arguments if right else ())
    return [
        (slot, value, theirs[slot])
        for slot, value in left.arguments
        if slot in theirs and value != theirs[slot] and _apart(_number(value), _number(theirs[slot]))
    ]


def _number(text: str) -> float | None:
    try:
        return float({"True": "1", "False": "0"}.get(text, text))
    except ValueError:
        return None


def _apart(left: float | None, right: float | None) -> bool:
    # A scalar that was computed from tensors drifts with them.
    return left is not None and right is not None and not abs(left - right) <= 0.02 * abs(right)

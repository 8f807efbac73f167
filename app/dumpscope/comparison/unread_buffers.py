"""Finds the tensors whose differing values are only viewed and overwritten, as those of `torch.empty` are."""

from collections.abc import Hashable, Sequence

from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.comparison.operands import is_overwritten
from dumpscope.comparison.operations import Operation

UNREAD = "Nothing computes with the values that differ, which may be unwritten memory."


def unread_buffers(ordered: Sequence[Operation]) -> set[int]:
    """The ids of the left tensors. It goes through the step backwards, so each operation's readers are known."""
    operations = [each for each in ordered if not each.call.traits.is_module and each.head.role != "gradient"]
    made = {pair.difference.value for each in operations for pair in each.outputs}
    found: dict[int, Hashable] = {}
    is_read: dict[Hashable, bool] = {}
    filled_shapes: set[tuple[int, ...]] = set()
    for operation in reversed(operations):
        traits = operation.call.traits
        first = next((pair for pair in operation.inputs if pair.left.slot == "0"), None)
        passes_on = (traits.is_view or traits.writes_into_first) and first is not None and not _agrees(first)
        if passes_on or traits.allocates:
            # msprobe records no `copy_`. A result without a reader was filled if the buffer turns up again, and agrees.
            is_filled = (first or operation.head).left.encoding.shape in filled_shapes
            unread = (pair for pair in operation.outputs if not is_read.get(pair.difference.value, not is_filled))
            found |= {pair.left.id: pair.difference.value for pair in unread}
        is_dropped = passes_on and bool(operation.outputs)
        is_dropped &= all(pair.left.id in found or _agrees(pair) for pair in operation.outputs)
        for pair in operation.inputs:
            value = pair.difference.value
            is_unread = is_overwritten(pair, operation) or (is_dropped and pair is first)
            is_read[value] = is_read.get(value, False) or not is_unread
            if is_unread:
                found[pair.left.id] = value
        if first and (first.left.id in found or (_agrees(first) and first.difference.value not in made)):
            filled_shapes.add(first.left.encoding.shape)
    # A module only hands its arguments on to the operations inside it.
    values = {value for value in found.values() if not is_read.get(value)}
    handed = (pair for each in ordered if each.call.traits.is_module for pair in each.inputs)
    return {*found, *(pair.left.id for pair in handed if pair.difference.value in values)}


def _agrees(pair: MeasuredPair) -> bool:
    return pair.error <= pair.precision.tolerances.error

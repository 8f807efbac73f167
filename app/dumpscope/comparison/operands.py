"""Classifies an operation's input for a comparison: a weight, a value that it reads, or a buffer that it fills."""

from collections.abc import Container, Hashable

from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.comparison.operations import Operation
from dumpscope.formats.framework_names import is_compiled
from dumpscope.formats.operations.shared_names import OUT_SLOT, WEIGHT_SLOTS


def is_weight(pair: MeasuredPair, operation: Operation, weight_values: Container[Hashable]) -> bool:
    """For an input whose producer the structure does not name."""
    tensor = pair.left
    if tensor.io == "parameter" or pair.role == "optimizer_state" or tensor.slot in WEIGHT_SLOTS:
        return True
    by_place = operation.call.traits.has_weight_in(tensor.slot)
    return pair.role != "gradient" and bool(by_place or pair.difference.value in weight_values)


def why_irrelevant(pair: MeasuredPair, operation: Operation, diverged: bool) -> str | None:
    """Why an input's own error means nothing."""
    tensor = pair.left
    is_ignored = operation.call.traits.ignores_first and tensor.slot.partition(".")[0] == "0"
    if tensor.slot == OUT_SLOT or (is_ignored and tensor.role != "gradient"):
        return "The operation does not read these values."
    if pair.precision.one_is_bool:
        return "One side gives this mask as true and false, and the other as numbers."
    updates = tensor.role == "optimizer_state" and is_compiled(tensor.node) and tensor.slot == "0"
    if updates and any(result.difference.value == pair.difference.value for result in operation.outputs):
        return "It was saved after the operation changed it in place."
    renumbered = diverged and tensor.node != pair.right_node and is_compiled(tensor.node)
    if renumbered and all(result.error <= result.precision.tolerances.error for result in operation.outputs):
        return "The operation's result agrees, so the two compilations may order its inputs differently."
    return None

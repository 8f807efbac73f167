"""What an operation's input is to it: a weight, a value that it reads, or a place that it only writes to."""

import re
from collections.abc import Container, Hashable

from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.comparison.operations import Operation
from dumpscope.comparison.pairing import is_compiled

_TAKES_WEIGHTS = re.compile(r"linear|conv(?!ert)|.*(?<=[a-z_])norm$|embedding|dense|prelu|biasadd", re.IGNORECASE)
_OVERWRITES = re.compile(
    r"(?:copy|fill|zero|normal|uniform|bernoulli|random)_|__setitem__|assign|\w+_like|new_\w+", re.I
)
_RECEIVES = re.compile(r"i?recv|broadcast|_?all_gather\w*|_?reduce_scatter\w*|all_to_all\w*")


def is_weight(pair: MeasuredPair, weight_values: Container[Hashable]) -> bool:
    """For an input whose producer the structure does not name."""
    tensor = pair.left
    if tensor.io == "parameter" or pair.role == "optimizer_state" or tensor.slot in ("weight", "bias"):
        return True
    by_place = tensor.slot not in ("0", "input") and _TAKES_WEIGHTS.match(tensor.op_type)
    return pair.role != "gradient" and bool(by_place or pair.difference.value in weight_values)


def why_irrelevant(pair: MeasuredPair, operation: Operation, diverged: bool) -> str | None:
    """Why an input's own error means nothing."""
    tensor = pair.left
    first = tensor.slot.partition(".")[0] == "0" and tensor.role != "gradient"
    receives = tensor.node.startswith("Distributed.") and _RECEIVES.fullmatch(tensor.op_type)
    if tensor.slot == "out" or (first and (receives or _OVERWRITES.fullmatch(tensor.op_type))):
        return "The operation does not read these values."
    updates = tensor.role == "optimizer_state" and is_compiled(tensor.node) and tensor.slot == "0"
    if updates and any(result.difference.value == pair.difference.value for result in operation.outputs):
        return "It was saved after the operation changed it in place."
    renumbered = diverged and tensor.node != pair.right.node and is_compiled(tensor.node)
    if renumbered and all(result.error <= result.tolerances.error for result in operation.outputs):
        return "The operation's result agrees, so the two compilations may order its inputs differently."
    return None

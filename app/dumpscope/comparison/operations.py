"""Groups a step's measured pairs by operation, and finds the scalar arguments that differ between the sides."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.formats.records import Arguments, NodeRecord
from dumpscope.graph.call import Call
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array


class Operation(NamedTuple):
    """A call of the left side, with those of its tensors that were measured."""

    call: Call
    record: NodeRecord
    head: MeasuredPair
    """The first of them."""
    inputs: list[MeasuredPair]
    outputs: list[MeasuredPair]


def operations(graph: StepGraph, pairs: Iterable[MeasuredPair], rows: Array) -> list[Operation]:
    """In execution order. `rows` gives the row of each pair's left tensor."""
    calls = graph.calls()
    found: dict[int, Operation] = {}
    for pair, index in zip(pairs, graph.table.call_of_row[rows].tolist(), strict=True):
        if (operation := found.get(index)) is None:
            call = calls[index]
            operation = found[index] = Operation(call, call.record or NodeRecord(call.node, ""), pair, [], [])
        (operation.outputs if pair.left.io == "output" else operation.inputs).append(pair)
    return [found[index] for index in sorted(found)]


def differing_arguments(left: Arguments, right: Arguments) -> list[tuple[str, str, str]]:
    """Slot, left value and right value of the numbers and switches that differ. Names of dtypes and devices may."""
    if left == right:
        return []
    theirs = dict(right)
    return [
        (slot, value, theirs[slot])
        for slot, value in left
        if slot in theirs and value != theirs[slot] and _apart(_number(value), _number(theirs[slot]))
    ]


def _number(text: str) -> float | None:
    try:
        return float({"True": "1", "False": "0"}.get(text, text))
    except ValueError:
        return None


def _apart(left: float | None, right: float | None) -> bool:
    if left is None or right is None or left == right:
        return False
    # A scalar that was computed from tensors drifts with them.
    return not abs(left - right) <= 0.02 * abs(right) < math.inf

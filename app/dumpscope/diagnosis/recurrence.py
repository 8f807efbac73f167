"""Tells which lesser NaN and Inf belong to the program: they come from a pole, and are there in every iteration."""

from collections.abc import Hashable

import numpy as np

from dumpscope.diagnosis.expected_non_finite import may_be_mask
from dumpscope.diagnosis.poles import operands, pole_of
from dumpscope.diagnosis.traces import NonFiniteTrace
from dumpscope.formats.framework_names import is_framework_file
from dumpscope.formats.records import NodeRecord
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, flawed, flaws
from dumpscope.graph.step_graph import StepGraph
from dumpscope.nodes.stacks import stack_of

#: A value that each of a dump's first iterations holds, up to this many, counts as being in every one.
FIRST_ITERATIONS = 3
# Sums of products of modest values cannot leave the range of these types.
_WIDE_TYPES, _MODEST = ("float32", "float64", "bfloat16"), 1e9


def is_exact(root: NonFiniteTrace, graph: StepGraph) -> bool:
    """Whether it is the right answer, as log(0) is, and no number that outgrew its type."""
    call = root.call
    if root.parents or may_be_mask(root):
        return True
    if root.arrived or root.received or call.traits.is_module:  # an unrecorded cast may have made it
        return call.phase == Phase.FORWARD and (flaws(root.tensor) == {NAN} or root.tensor.encoding.dtype != "float16")
    return call.traits.fills or pole_of(call, graph) is not None or is_far_from_overflow(call)


def is_far_from_overflow(call: Call) -> bool:
    """As for the deviation of one value, or the CTC loss of an impossible alignment."""
    grows_fast = call.traits.is_exponential or call.traits.is_power or call.traits.multiplies_all
    if grows_fast or call.phase != Phase.FORWARD or not call.sees_inputs:
        return False
    is_wide = all(each.encoding.dtype in _WIDE_TYPES for each in call.outputs if flaws(each))
    return is_wide and all((each.abs_max or 0) < _MODEST for each in operands(call))


def place_of(call: Call) -> Hashable:
    """Where the program runs it. All layers and iterations that run one line share a place."""
    return _place(call.tensors[0].op_type, call.node, call.record)


def flawed_places(graph: StepGraph) -> set[Hashable]:
    table, records = graph.table, graph.structure.nodes.by_name
    found = np.flatnonzero(table.holding(flawed(graph.columns))).tolist()
    return {_place(table.op_types[each], table.nodes[each], records.get(table.nodes[each])) for each in found}


def _place(op_type: str, node: str, record: NodeRecord | None) -> Hashable:
    stack = stack_of(record)
    return (
        op_type,
        bool(record and record.forward),
        next((each for each in stack if not is_framework_file(each.file)), node),
    )

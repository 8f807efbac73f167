"""Small questions about a step's operations that several rules ask."""

import math
from collections.abc import Callable

from dumpscope.formats.operations.traits import Traits
from dumpscope.graph.call import Call, Input
from dumpscope.graph.call_table import Phase
from dumpscope.graph.step_graph import StepGraph
from dumpscope.tensors.indexed_tensor import IndexedTensor


def forward_calls(graph: StepGraph, test: Callable[[Traits], bool]) -> list[Call]:
    """The forward operations with such traits, and with a first result."""
    table = graph.table
    chosen = table.having(lambda traits: test(traits) and not traits.is_module) & (table.phases == Phase.FORWARD)
    return [call for call in graph.where(chosen) if call.outputs and call.has_operation]


def is_trained_through(graph: StepGraph, call: Call) -> bool:
    """Whether a backward pass goes through it. Only a recording can say that none does."""
    return not graph.is_recorded or call.node in graph.structure.nodes.differentiated


def extremes(tensor: IndexedTensor | None) -> tuple[float, float]:
    """Of its finite values. NaN where they are unknown."""
    low, high = (tensor.stats.min, tensor.stats.max) if tensor and tensor.stats else (None, None)
    return math.nan if low is None else low, math.nan if high is None else high


def operands(call: Call) -> list[Input]:
    return [each for each in call.inputs if each.tensor and each.slot]


def maker(operand: Input) -> Call | None:
    """The operation that computed it, seen through views, casts and modules."""
    call = operand.producer
    while call and (call.traits.is_view or call.traits.is_cast or call.traits.is_module):
        earlier = next((each.producer for each in call.inputs if not call.traits.is_module or not each.slot), None)
        call = earlier if earlier and earlier.index < call.index else None
    return call


def readers(call: Call) -> list[Call]:
    return [
        each for each in call.consumers if each.phase == Phase.FORWARD and each.outputs and not each.traits.is_module
    ]

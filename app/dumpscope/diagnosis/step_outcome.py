"""What a step shows of its loss, its gradients and its updates."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np

from dumpscope.catalog.structures import NodeIndex
from dumpscope.formats.operations.shared_names import SCALE_SLOT
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import flawed
from dumpscope.graph.step_graph import StepGraph


class StepOutcome:
    """Each fact is worked out when it is first asked for."""

    def __init__(self, graph: StepGraph) -> None:
        self._graph = graph

    @cached_property
    def has_backward(self) -> bool:
        return bool((self._graph.table.phases == Phase.BACKWARD).any())

    @cached_property
    def loss_is_finite(self) -> bool:
        """False also where the dump does not show it. The backward pass begins at the loss."""
        graph = self._graph
        if graph.is_recorded:
            return bool(losses := graph.of_kind("loss")) and not any(call.flaws for call in losses)
        first = graph.calls(np.flatnonzero(graph.table.phases == Phase.BACKWARD)[:1])
        losses = [call for each in first for call in graph.forward_calls(each)]
        return any(not call.flaws and [t.encoding.size for t in call.outputs] == [1] for call in losses)

    @cached_property
    def gradients_went_bad(self) -> bool:
        table = self._graph.table
        return bool((table.holding(flawed(self._graph.columns)) & (table.phases == Phase.BACKWARD)).any())

    @property
    def only_gradients_went_bad(self) -> bool:
        return self.loss_is_finite and self.gradients_went_bad

    @cached_property
    def gradients_are_finite(self) -> bool:
        """Those of the parameters, as their modules or the optimizer show them. False also where neither does."""
        table = self._graph.table
        showing = table.having(lambda traits: traits.is_parameter_gradient) | (table.roles == "optimizer_state")
        showing[[call.index for call in applying_calls(self._graph)]] = True
        return bool(showing.any()) and not (showing & table.holding(flawed(self._graph.columns))).any()

    @cached_property
    def omits_casts(self) -> bool:
        """And views, as msprobe does by default."""
        graph = self._graph
        return (
            not (graph.has_edges or graph.is_recorded)
            and not graph.table.having(lambda traits: traits.is_cast or traits.is_view).any()
        )

    def is_differentiated(self, call: Call) -> bool:
        """Whether the backward pass went through this forward call."""
        return call.node in self._graph.structure.nodes.differentiated


def is_applying(call: Call) -> bool:
    """Whether it moves a weight along its gradient."""
    if call.traits.is_addition and call.phase == Phase.UPDATE:
        return call.arguments.get(SCALE_SLOT, "").startswith("-")
    return call.traits.updates_weight


def applying_calls(graph: StepGraph) -> list[Call]:
    table = graph.table
    additions = table.having(lambda traits: traits.is_addition) & (table.phases == Phase.UPDATE)
    return list(filter(is_applying, graph.where(additions | table.having(lambda traits: traits.updates_weight))))


def feeding(nodes: NodeIndex, ends: Iterable[str]) -> set[str]:
    """These nodes of a recording, and all on which they depend."""
    found = set(ends)
    for record in reversed(nodes.records):
        if record.name in found:
            found.update(edge.producer for edge in record.inputs)
    return found

"""Finds the first unexpected NaN or Inf of one step, and whether an operation, an input or a weight brought it."""

from collections.abc import Collection, Container, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dumpscope.diagnosis.downstream import downstream_calls
from dumpscope.diagnosis.expected_non_finite import mark_expected
from dumpscope.diagnosis.traces import NonFiniteTrace, NonFiniteTraces, is_destination
from dumpscope.formats.operations.shared_names import DATA_SLOTS, SCALE_SLOT
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, flawed, flaws
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.diagnosis import OriginKind
from dumpscope.tensors.indexed_tensor import IndexedTensor

_CALLS_AT_ONCE = 256


class Fault(NamedTuple):
    """Where a rank's first unexpected value shows."""

    step: "StepFaults"
    trace: NonFiniteTrace
    kind: OriginKind
    call: Call
    tensor: IndexedTensor
    began_at: Call | None = None
    """Where the value began, if that is outside the selected nodes."""

    @property
    def received(self) -> bool:
        return self.trace.received


class StepFaults:
    """The NaN and Inf of one step, sorted into expected and unexpected ones."""

    def __init__(self, graph: StepGraph, set_aside: Collection[int], continues: bool, trace_all: bool = False) -> None:
        """`continues` says that the dump has the iteration before this one."""
        self.graph = graph
        self.continues = continues
        self._set_aside = set_aside
        self.downstream = np.zeros(len(graph.table), bool) if trace_all else downstream_calls(graph, set_aside)
        self.traces = NonFiniteTraces(graph, set_aside, self.downstream)
        mark_expected(self.traces)
        self.roots = sorted((each for each in self.traces.all if each.is_root), key=lambda trace: trace.call.index)

    def fully_traced(self) -> "StepFaults":
        """The same step with a trace for every bad tensor, for the few questions that are about downstream calls."""
        return StepFaults(self.graph, self._set_aside, self.continues, True) if self.downstream.any() else self

    def calls_after(self, call: Call) -> Iterator[Call]:
        """The later calls that are near a flaw, downstream ones included."""
        later = np.flatnonzero(self.graph.edges.near_flaws)
        later = later[later > call.index]
        for start in range(0, len(later), _CALLS_AT_ONCE):
            yield from self.graph.calls(later[start : start + _CALLS_AT_ONCE])

    def nodes_infected_after(self, call: Call) -> set[str]:
        """The nodes of the later calls that have an unexpected result."""
        table = self.graph.table
        infected = self.downstream & table.holding(flawed(self.graph.columns) & table.is_output)
        infected[[each.index for each in self.traces.calls if any(map(self.is_unexpected, each.outputs))]] = True
        return {table.nodes[index] for index in np.flatnonzero(infected).tolist() if index > call.index}

    @cached_property
    def reaches_weights(self) -> bool:
        columns, table = self.graph.columns, self.graph.table
        updated = table.is_output & table.having(lambda traits: traits.updates_weight)[table.call_of_row]
        if (flawed(columns) & self.downstream[table.call_of_row] & (updated | (columns.role == "weight"))).any():
            return True
        return any(
            self.is_unexpected(tensor)
            for call in self.traces.calls
            for tensor in call.tensors
            if tensor.role == "weight" or (tensor.io == "output" and is_applying(call))
        )

    def is_unexpected(self, tensor: IndexedTensor) -> bool:
        trace = self.traces.of(tensor)
        return trace is not None and not trace.reason

    @cached_property
    def may_have_overflowed(self) -> bool:
        """Whether to ask the other ranks and iterations about loss scaling. The scaled loss is a forward scalar."""
        return all(
            root.call.phase != Phase.FORWARD or root.received or root.tensor.encoding.size == 1 for root in self.roots
        )

    def awaits_readers(self, trace: NonFiniteTrace) -> bool:
        """In a step that is still being written: whether the files so far end before the value's fate."""
        table = self.graph.table
        in_forward = bool(table.phases[-1] == Phase.FORWARD and table.roles[-1] != "weight")
        return in_forward and self.graph.has_edges and all(self.traces.of(t) is trace for t in self._results(trace))

    def _results(self, trace: NonFiniteTrace) -> list[IndexedTensor]:
        return [tensor for call, _ in trace.readers for tensor in call.outputs if flaws(tensor)]

    def first_fault(self, nodes: Container[int] | None = None) -> Fault | None:
        """Among `nodes`, that is the first one that the fault reached, which may only have read it."""
        if not self.roots:
            return None
        fault = self._fault(self.roots[0])
        if nodes is None or fault.call.tensors[0].node_id in nodes:
            return fault
        if self.downstream.any():
            return self.fully_traced().first_fault(nodes)
        for call in self.traces.calls:
            for tensor in call.tensors if call.tensors[0].node_id in nodes else ():
                if (trace := self.traces.of(tensor)) and not trace.reason:
                    if trace.is_root and trace.call is call:
                        return self._fault(trace)
                    return Fault(self, trace, "input", call, tensor, trace.call if trace.is_root else fault.call)
        return None

    def _fault(self, trace: NonFiniteTrace) -> Fault:
        call, tensor = trace.call, trace.tensor
        if trace.arrived:
            return self._arrival(trace)
        for each in call.inputs:
            parent = self.traces.of(each.tensor)
            if each.tensor and parent and parent.reason == "buffer" and not is_destination(call, each):
                return Fault(self, trace, "input", call, each.tensor)
        if weight := self._weight_bad_before(call):
            return Fault(self, trace, "parameter", call, weight)
        return Fault(self, trace, "operation", call, tensor)

    def _arrival(self, trace: NonFiniteTrace) -> Fault:
        call, tensor = trace.call, trace.tensor
        if call.has_operation:
            return Fault(self, trace, "parameter" if self._is_parameter(call, tensor) else "input", call, tensor)
        if tensor.role == "input":
            reader = next((each for each in self.traces.calls if each.flaws and each.has_operation), None)
            return Fault(self, trace, "input", call if self.graph.has_edges else reader or call, tensor)
        if tensor.role in ("weight", "optimizer_state", "constant"):
            return Fault(self, trace, "parameter", call, tensor)
        # Plain files have no order, and a weight that is bad in the first one explains all else.
        weights = (t for each in self.traces.calls if each.role == "weight" for t in each.outputs if flaws(t))
        if not self.continues and (weight := next(weights, None)) and (own := self.traces.of(weight)):
            return Fault(self, own, "parameter", own.call, weight)
        return Fault(self, trace, "operation", call, tensor)

    def _is_parameter(self, call: Call, tensor: IndexedTensor) -> bool:
        stored = [e.source.role for e in call.inputs if e.tensor is tensor and e.source and e.source is not tensor]
        if {tensor.role, *stored} & {"weight", "constant"} or "optimizer_state" in stored:
            return True
        if stored or tensor.role == "input" or call.traits.is_module:
            return False
        if call.phase != Phase.FORWARD:
            return call.phase == Phase.UPDATE and tensor.slot == "0" and call.traits.in_place
        if call.traits.takes_weights:
            return tensor.slot not in DATA_SLOTS
        # Otherwise a module lists it as its parameter, or the optimizer finds it bad before updating it.
        return any(
            flaws(other) and other.encoding.shape == tensor.encoding.shape
            for later in (*self.traces.calls, *applying_calls(self.graph))
            if later.index >= call.index
            for other in later.tensors
            if other.io == "parameter" or (is_applying(later) and other.io == "input" and other.slot == "0")
        )

    def _weight_bad_before(self, call: Call) -> IndexedTensor | None:
        """A weight that was saved after the step, yet explains its reader's result better than the reader does."""
        if self.continues or call.phase == Phase.UPDATE or (call.traits.singular or call.traits.is_exponential):
            return None
        for each in call.inputs:
            held = flaws(each.tensor)
            if each.stale and held and (NAN in held) == (NAN in call.flaws):
                return each.tensor
        return None


def is_applying(call: Call) -> bool:
    """Whether it moves a weight along its gradient."""
    if call.traits.is_addition and call.phase == Phase.UPDATE:
        return call.arguments.get(SCALE_SLOT, "").startswith("-")
    return call.traits.updates_weight


def applying_calls(graph: StepGraph) -> list[Call]:
    table = graph.table
    additions = table.having(lambda traits: traits.is_addition) & (table.phases == Phase.UPDATE)
    return list(filter(is_applying, graph.where(additions | table.having(lambda traits: traits.updates_weight))))

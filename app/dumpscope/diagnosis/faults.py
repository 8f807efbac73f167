"""Finds the origins of one step's NaN and Inf that matter, and puts those that did harm first."""

from collections.abc import Callable, Collection, Container, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dumpscope.diagnosis.downstream import untraced_calls
from dumpscope.diagnosis.expected_non_finite import mark_expected
from dumpscope.diagnosis.influence import Influence, Judge, influences
from dumpscope.diagnosis.origin_kind import OriginKinds
from dumpscope.diagnosis.recorded_influence import LightJudge, OperationsJudge
from dumpscope.diagnosis.recurrence import is_exact
from dumpscope.diagnosis.step_outcome import StepOutcome, is_applying
from dumpscope.diagnosis.traces import NonFiniteTrace, NonFiniteTraces
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, flawed, flaws
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.diagnosis import OriginKind, Reason
from dumpscope.tensors.indexed_tensor import IndexedTensor

_CALLS_AT_ONCE = 256
_MAY_BE_KEPT = (Influence.LOGGED, Influence.UNSETTLED)

#: Whether the dump's first iterations show that a call's NaN or Inf, with this influence, is always there.
Recurs = Callable[[Call, Influence], bool]


class Fault(NamedTuple):
    """Where a rank's first unexpected value shows."""

    step: "StepFaults"
    trace: NonFiniteTrace
    kind: OriginKind
    call: Call
    tensor: IndexedTensor
    began_at: Call | None = None
    """Where the value began, if that is outside the selected nodes."""
    was_kept: bool = False
    """It did no harm in its own step, and a later step began with it."""

    @property
    def received(self) -> bool:
        return self.trace.received

    @property
    def influence(self) -> Influence:
        return Influence.HARM if self.was_kept else self.step.influence(self.trace)


class StepFaults:
    """The NaN and Inf of one step, sorted into expected and unexpected ones."""

    def __init__(
        self, graph: StepGraph, set_aside: Collection[int], continues: bool, recurs: Recurs, trace_all: bool = False
    ) -> None:
        """`continues` says that the dump has the iteration before this one."""
        self.graph = graph
        self.continues = continues
        self.outcome = StepOutcome(graph)
        self._set_aside = set_aside
        self._recurs = recurs
        self.downstream = np.zeros(len(graph.table), bool) if trace_all else untraced_calls(graph, set_aside)
        self.traces = NonFiniteTraces(graph, set_aside, self.downstream)
        mark_expected(self.traces)
        self.traces.link_derivatives(graph)
        self._kinds = OriginKinds(graph, self.traces, self.outcome, continues)
        self._influences = influences(graph, self.traces, self._judge())
        self._excuse_harmless()
        self.roots = sorted(
            (each for each in self.traces.all if each.is_root),
            key=lambda trace: (not self.influence(trace).is_grave, trace.call.index),
        )
        """The origins: those that did harm first."""
        self.lesser = self._lesser_in_forward()
        """The forward values that did no harm, with all that followed from them. No loss scaler sees those."""
        self.scalable_roots = [root for root in self.roots if root not in self.lesser]

    def _judge(self) -> Callable[[NonFiniteTrace], Influence]:
        given = self.graph, self.traces, self.outcome
        if self.graph.is_light:
            return LightJudge(*given, lambda call: self._recurs(call, Influence.UNSETTLED)).influence
        return (OperationsJudge if self.graph.is_recorded else Judge)(*given).influence

    def fully_traced(self) -> "StepFaults":
        """The same step with a trace for every bad tensor, for the few questions that are about downstream calls."""
        if not self.downstream.any():
            return self
        return StepFaults(self.graph, self._set_aside, self.continues, self._recurs, True)

    def influence(self, trace: NonFiniteTrace) -> Influence:
        return self._influences.get(trace, Influence.HARM)

    def may_recur(self, root: NonFiniteTrace) -> bool:
        """Whether it would be expected if every iteration had it."""
        if self.influence(root).is_grave or not is_exact(root, self.graph):
            return False
        # An unrecorded operation may have turned it into the next value that arrives.
        if self._last_harmful_arrival > root.call.index:
            return False
        if self.graph.is_recorded:
            return True
        return self.outcome.has_backward or any(not each.flaws for each in self.graph.enclosing_modules(root.call))

    @cached_property
    def _last_harmful_arrival(self) -> int:
        """Its call's index, or -1."""
        arrivals = (each for each in self.traces.all if each.arrived and each.call.phase == Phase.FORWARD)
        return [-1, *(each.call.index for each in arrivals if each.is_root and self.influence(each).is_grave)][-1]

    def _excuse_harmless(self) -> None:
        """What follows only from a harmless value shares its reason."""
        excused: dict[NonFiniteTrace, Reason] = {}
        for trace in self.traces.all:
            if trace.is_root and not self.influence(trace).is_grave:
                inherited = next((excused[parent] for parent in trace.parents if parent in excused), None)
                if not self.graph.is_recorded and self.fault(trace).kind == "parameter":
                    self._influences[trace] = Influence.HARM
                elif reason := inherited or self._excuse(trace):
                    trace.reason = excused[trace] = reason

    def _excuse(self, root: NonFiniteTrace) -> Reason | None:
        influence = self.influence(root)
        if influence == Influence.LOGGED:
            return "logged"
        may_be_cast = root.arrived and self.outcome.omits_casts and NAN not in flaws(root.tensor)
        if influence == Influence.DISCARDED or (
            influence <= Influence.REPLACED and is_exact(root, self.graph) and not may_be_cast
        ):
            return "discarded"
        return "recurring" if self.may_recur(root) and self._recurs(root.call, influence) else None

    def kept(self, later: IndexedTensor) -> Fault | None:
        """The origin of a value that did no harm in this step, and is like one with which a later step began."""
        for trace in reversed(self.traces.all):
            alike = (t for _, t in trace.results if t.encoding.size == later.encoding.size and flaws(t) == flaws(later))
            if trace.reason in (None, "logged") and self.influence(trace) in _MAY_BE_KEPT and any(alike):
                while parent := next((each for each in trace.parents if each.reason == trace.reason), None):
                    trace = parent
                return self.fault(trace)._replace(was_kept=True)
        return None

    def _lesser_in_forward(self) -> set[NonFiniteTrace]:
        found = {root for root in self.roots if root.call.phase == Phase.FORWARD and not self.influence(root).is_grave}
        for trace in self.traces.all if found else ():
            if not trace.reason and not trace.is_root and all(each.reason or each in found for each in trace.parents):
                found.add(trace)
        return found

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
        if self.graph.is_recorded:
            return any(self.is_unexpected(call.outputs[0]) for call in self.graph.of_kind("weight"))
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
        return bool(self.scalable_roots) and all(
            root.call.phase != Phase.FORWARD or root.received or root.tensor.encoding.size == 1
            for root in self.scalable_roots
        )

    def awaits_readers(self, trace: NonFiniteTrace) -> bool:
        """In a step that is still being written: whether the files so far end before the value's fate."""
        table = self.graph.table
        in_forward = bool(table.phases[-1] == Phase.FORWARD and table.roles[-1] != "weight")
        has_edges = self.graph.has_edges and not self.graph.is_recorded  # whose steps appear whole
        return in_forward and has_edges and all(self.traces.of(t) is trace for t in self._results(trace))

    def _results(self, trace: NonFiniteTrace) -> list[IndexedTensor]:
        return [tensor for call, _ in trace.readers for tensor in call.outputs if flaws(tensor)]

    def first_fault(self, nodes: Container[int] | None = None, skipped: bool = False) -> Fault | None:
        """The gravest origin. Among `nodes`, it is the first one that the fault reached, which may only have read it.

        `skipped` says that a loss scaler dealt with the `scalable_roots`.
        """
        roots = [root for root in self.roots if not skipped or root in self.lesser]
        if not roots:
            return None
        fault = self.fault(roots[0])
        if nodes is None or fault.call.tensors[0].node_id in nodes:
            return fault
        if self.downstream.any():
            return self.fully_traced().first_fault(nodes, skipped)
        for call in self.traces.calls:
            for tensor in call.tensors if call.tensors[0].node_id in nodes else ():
                if (trace := self.traces.of(tensor)) and not trace.reason and (not skipped or trace in self.lesser):
                    if trace.is_root and trace.call is call:
                        return self.fault(trace)
                    return Fault(self, trace, "input", call, tensor, trace.call if trace.is_root else fault.call)
        return None

    def fault(self, trace: NonFiniteTrace) -> Fault:
        """Takes one of the `roots`."""
        return Fault(self, *self._kinds.of(trace))

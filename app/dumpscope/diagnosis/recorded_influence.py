"""Judges a recording's NaN and Inf. It has every edge and names its losses and weights, so little is left to infer."""

from collections.abc import Callable
from functools import cached_property
from threading import Lock
from weakref import WeakKeyDictionary

from cachetools import cached

from dumpscope.catalog.structures import NodeIndex
from dumpscope.diagnosis.influence import Influence, Judge
from dumpscope.diagnosis.step_outcome import StepOutcome, feeding
from dumpscope.diagnosis.traces import NonFiniteTrace, NonFiniteTraces
from dumpscope.graph.call import Call, Input
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, NEG_INF, flaws
from dumpscope.graph.step_graph import StepGraph
from dumpscope.tensors.indexed_tensor import IndexedTensor

_OUTCOMES = ("loss", "gradient", "weight", "buffer")


def _is_outcome(call: Call) -> bool:
    """A buffer may have been built with NaN in the places that are not yet used."""
    is_unfilled = (
        call.kind == "buffer" and "initial" in call.facts and (NAN in call.flaws) == (call.facts["initial"] == NAN)
    )
    return call.kind in _OUTCOMES and not is_unfilled


def _is_model_output(call: Call) -> bool:
    return "model" in call.facts


def _is_final(call: Call, graph: StepGraph) -> bool:
    """Whether it is a model's output that no loss answers for."""
    return _is_model_output(call) and (call.facts.get("grad") == "off" or "loss" not in graph.structure.nodes.by_kind)


@cached(WeakKeyDictionary(), lambda nodes: nodes, Lock())
def _feeding_outcomes(nodes: NodeIndex) -> set[str]:
    """The nodes on which a loss, a gradient, a weight, a buffer or a model's output depends."""
    outputs = [record.name for record in nodes.records if ("model", "True") in record.facts]
    return feeding(nodes, [*outputs, *(name for kind in _OUTCOMES for name in nodes.by_kind.get(kind, ()))])


class OperationsJudge(Judge):
    """For an iteration with operations."""

    def __init__(self, graph: StepGraph, traces: NonFiniteTraces, outcome: StepOutcome) -> None:
        super().__init__(graph, traces, outcome)
        self._is_unfinished = "unfinished" in graph.structure.nodes.marks

    def influence(self, trace: NonFiniteTrace) -> Influence:
        made = [call for call, _ in trace.results]
        is_output = any(map(_is_model_output, made))
        is_layer = (trace.call.traits.takes_weights or trace.call.traits.is_loss) and trace.tensor.slot == "0"
        if is_output or (is_layer and not trace.arrived) or not self._from_layer.isdisjoint(trace.parents):
            self._from_layer.add(trace)
        if any(map(_is_outcome, made)) or any("raised" in call.facts for call, _ in trace.readers):
            return Influence.HARM
        # Of a long validation, only the first calls have operations.
        finals = (call for call in made if _is_final(call, self._graph))
        if any(call.inputs or call.flaws != {NEG_INF} for call in finals):
            return Influence.HARM
        read = {each.source.id for call, each in trace.readers if each.source and self._computes(call)}
        ends = [(call, tensor) for call, tensor in trace.results if not call.kind and tensor.id not in read]
        found = [self._of_recorded_reader(trace, call, each) for call, each in trace.readers]
        return max([Influence.LOGGED, *found, *(self._of_end(trace, call, tensor) for call, tensor in ends)])

    @staticmethod
    def _computes(call: Call) -> bool:
        return not call.traits.inspects and not call.traits.is_module and bool(call.outputs)

    def _of_recorded_reader(self, trace: NonFiniteTrace, call: Call, each: Input) -> Influence:
        """A derivative reads what its operation saved, and a sound gradient shows that it coped."""
        reads_saved = call.phase == Phase.BACKWARD and trace.call.phase == Phase.FORWARD
        if reads_saved or call.kind or not call.outputs:
            return Influence.LOGGED
        found = self._of_reader(call, each)
        if call.traits.is_collective:  # it sent other values of the same buffer too
            return Influence.LOGGED
        matters = self._is_unfinished or call.node in _feeding_outcomes(self._graph.structure.nodes)
        return found if matters else min(found, Influence.DISCARDED if call.traits.picks else Influence.LOGGED)

    def _of_end(self, trace: NonFiniteTrace, call: Call, tensor: IndexedTensor) -> Influence:
        """For a result that no operation computes with."""
        if tensor.slot != "0" and not flaws(call.outputs[0]):  # kept for the backward pass, or a part that is not used
            return Influence.LOGGED
        if call.phase == Phase.BACKWARD:
            return Influence.DISCARDED if self._graph.structure.nodes.by_kind.get("gradient") else Influence.HARM
        if call.phase == Phase.UPDATE:  # the optimizer's state
            return Influence.HARM if call.traits.in_place else Influence.LOGGED
        is_unused_loss = (
            tensor.encoding.size == 1
            and call.facts.get("grad") == "tracked"
            and not any(each.producer and self._outcome.is_differentiated(each.producer) for each in trace.call.inputs)
        )
        if trace in self._from_layer or is_unused_loss or self._is_unfinished:
            return Influence.HARM
        return Influence.LOGGED


class LightJudge:
    """For an iteration without operations, where only the outcome tells whether a module's NaN or Inf mattered."""

    def __init__(
        self, graph: StepGraph, traces: NonFiniteTraces, outcome: StepOutcome, recurs: Callable[[Call], bool]
    ) -> None:
        self._graph = graph
        self._traces = traces
        self._outcome = outcome
        self._recurs = recurs

    def influence(self, trace: NonFiniteTrace) -> Influence:
        call = trace.call
        if self._is_harm(call):
            return Influence.HARM
        may_be_routine = call.flaws == {NEG_INF} or self._outcome.loss_is_finite
        return Influence.HARM if self._did_harm and not (may_be_routine and self._recurs(call)) else Influence.DISCARDED

    def _is_harm(self, call: Call) -> bool:
        return _is_outcome(call) or (_is_final(call, self._graph) and call.flaws != {NEG_INF})

    @cached_property
    def _did_harm(self) -> bool:
        is_unfinished = "unfinished" in self._graph.structure.nodes.marks
        return is_unfinished or any(self._is_harm(each.call) for each in self._traces.all if not each.reason)

"""Judges each unexpected NaN or Inf of a step by what became of it: harm, an effect on the result, or none."""

from collections import defaultdict
from collections.abc import Callable
from enum import IntEnum

from dumpscope.diagnosis.step_outcome import StepOutcome, is_applying
from dumpscope.diagnosis.traces import NonFiniteTrace, NonFiniteTraces, is_destination
from dumpscope.graph.call import Call, Input
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, OVERFLOW, flaws
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.diagnosis import Effect
from dumpscope.tensors.dtypes import is_float
from dumpscope.tensors.indexed_tensor import IndexedTensor

# An Inf that is cast to an integer becomes one of that type's extremes.
_EXTREME_INTEGER = 2**30
_MOST_INTEGER_CALLS = 16


class Influence(IntEnum):
    """What became of a value, from the least to the gravest."""

    LOGGED = 0
    """Nothing computed with it for the model."""
    DISCARDED = 1
    """It was selected away or overwritten."""
    UNREAD = 2
    """No dumped operation read it, and the loss stayed finite, as when it is left out by an index."""
    REPLACED = 3
    """A number or a limit took its place, which is right for a pole, and hides an overflow."""
    UNSETTLED = 4
    """The dump does not show where it went."""
    SWALLOWED = 5
    """Arithmetic turned it into a finite value, so it changed the result."""
    UNTRACEABLE = 6
    """It may be the model's output, or the dump has neither edges nor inputs to follow it by."""
    HARM = 7
    """It reached the loss, the model's output, a gradient, a weight or a buffer."""

    @property
    def is_grave(self) -> bool:
        return self >= Influence.UNTRACEABLE

    @property
    def effect(self) -> Effect:
        if self in (Influence.REPLACED, Influence.SWALLOWED):
            return "swallowed"
        return "harm" if self == Influence.HARM else "unknown"


def influences(
    graph: StepGraph, traces: NonFiniteTraces, judge: Callable[[NonFiniteTrace], Influence]
) -> dict[NonFiniteTrace, Influence]:
    """For each unexpected trace: the gravest that became of it, or of anything that followed from it."""
    unexpected = [trace for trace in traces.all if not trace.reason]
    if not (graph.has_edges or graph.has_inputs or graph.is_recorded):
        return dict.fromkeys(unexpected, Influence.UNTRACEABLE)
    sources: dict[NonFiniteTrace, list[NonFiniteTrace]] = defaultdict(list)
    # Expected ones too, since an unexpected one may have merged into a mask.
    own = {trace: judge(trace) for trace in (traces.all if unexpected else ())}
    for trace in own:
        sources[trace] += trace.parents
        if trace.merged_into:
            sources[trace.merged_into].append(trace)
    found: dict[NonFiniteTrace, Influence] = {}
    for start in sorted(own, key=own.__getitem__, reverse=True):
        waiting = [start]
        while waiting:
            if (trace := waiting.pop()) not in found:
                found[trace] = own[start]
                waiting += sources[trace]
    return found


class Judge:
    """Judges one trace by its own readers and ends. It is asked in execution order."""

    def __init__(self, graph: StepGraph, traces: NonFiniteTraces, outcome: StepOutcome) -> None:
        self._graph = graph
        self._traces = traces
        self._outcome = outcome
        self._from_layer: set[NonFiniteTrace] = set()

    def influence(self, trace: NonFiniteTrace) -> Influence:
        is_layer = (
            trace.call.traits.takes_weights
            or trace.call.traits.is_loss
            or any(each.io == "parameter" for each in trace.call.tensors)
        )
        if (is_layer and not trace.arrived) or not self._from_layer.isdisjoint(trace.parents):
            self._from_layer.add(trace)
        if self._is_harm(trace):
            return Influence.HARM
        found = [self._of_reader(call, each) for call, each in trace.readers]
        readers = defaultdict(list)
        for call, each in trace.readers:
            if not call.traits.inspects and not self._only_encloses(call):
                readers[each.source.id if each.source else None].append(call)
        for call, tensor in trace.results:
            if self._is_loss(call, tensor, readers[tensor.id]):
                return Influence.HARM
            if not readers[tensor.id] and not self._only_encloses(call):
                found.append(self._of_end(trace, call, tensor))
        if not any(readers.values()) and all(self._only_encloses(call) for call, _ in trace.results):
            found.append(self._of_end(trace, trace.call, trace.tensor))
        return max(found, default=Influence.UNSETTLED)

    def _is_harm(self, trace: NonFiniteTrace) -> bool:
        """Whether it is held by something that outlives the step, or feeds the calls that went bad wholesale."""
        if not trace.call.has_operation or OVERFLOW in flaws(trace.tensor):
            return True
        kept = any(
            each.role in ("weight", "optimizer_state") or self._traces.feeds_untraced(each) for each in trace.tensors
        )
        return kept or any(call.traits.is_parameter_gradient or is_applying(call) for call, _ in trace.results)

    def _only_encloses(self, call: Call) -> bool:
        """A module whose operations are dumped too, and answer for it."""
        if not call.traits.is_module:
            return False
        forward = self._graph.forward_calls(call) or [call]
        return forward[0].node in self._graph.structure.nodes.parents

    def _is_loss(self, call: Call, tensor: IndexedTensor, readers: list[Call]) -> bool:
        differentiated = self._outcome.is_differentiated
        is_scalar = tensor.encoding.size == 1 and not self._only_encloses(call)
        return is_scalar and differentiated(call) and not any(map(differentiated, readers))

    def _of_reader(self, call: Call, each: Input) -> Influence:
        """A reader whose result is bad too answers for it in that result."""
        traits = call.traits
        if traits.inspects or self._only_encloses(call) or call.flaws:
            return Influence.LOGGED
        if is_destination(call, each):
            return Influence.DISCARDED
        if traits.is_module:
            return Influence.UNSETTLED
        if not call.outputs:  # it wrote in place, or sent it away
            return Influence.UNSETTLED if traits.fills else Influence.HARM
        if traits.is_cast and not is_float(call.outputs[0].encoding.dtype):
            return self._of_integers(call)
        if traits.picks:
            return Influence.DISCARDED
        if traits.replaces_non_finite or (traits.limits and NAN not in flaws(each.tensor)):
            return Influence.REPLACED
        return Influence.SWALLOWED

    def _of_integers(self, cast: Call) -> Influence:
        """Follows the extreme integers that a cast made of it."""
        found, holders = [], [cast]
        if not _holds_extreme(cast):
            return Influence.SWALLOWED
        for holder in holders:
            readers = [each for each in self._graph.edges.consumers([holder]) if not self._only_encloses(each)]
            if not readers or len(holders) > _MOST_INTEGER_CALLS:
                return Influence.UNSETTLED
            for reader in readers:
                if _holds_extreme(reader):
                    holders.append(reader)
                elif not reader.traits.inspects:
                    found.append(Influence.DISCARDED if reader.traits.picks else Influence.SWALLOWED)
        return max(found, default=Influence.UNSETTLED)

    def _of_end(self, trace: NonFiniteTrace, call: Call, tensor: IndexedTensor) -> Influence:
        """For a value that no dumped operation computes with. Indexing, clamps and casts may go unrecorded."""
        outcome, is_scalar = self._outcome, tensor.encoding.size == 1
        if self._graph.has_edges or (call.traits.is_collective and not is_scalar):
            return Influence.HARM
        if call.phase == Phase.BACKWARD:
            return Influence.DISCARDED if outcome.gradients_are_finite else Influence.HARM
        if call.phase == Phase.UPDATE and outcome.gradients_went_bad:
            return Influence.HARM
        if outcome.loss_is_finite and not is_scalar and any(reader.traits.inspects for reader, _ in trace.readers):
            return Influence.UNREAD  # the program looked for it
        if outcome.is_differentiated(call) or (trace.arrived and not trace.results):
            return Influence.UNREAD if outcome.loss_is_finite else Influence.UNSETTLED
        is_final = is_scalar or call.index == len(self._graph.table) - 1
        if trace in self._from_layer:
            return Influence.HARM if is_final else Influence.UNTRACEABLE
        if not outcome.has_backward:  # then any result may be the output
            return Influence.HARM if is_final else Influence.UNSETTLED
        in_module = bool(call.record and call.record.parent) or call.traits.is_module
        may_be_cast = outcome.omits_casts and not is_scalar and NAN not in flaws(tensor)
        may_be_stored = (in_module or call.traits.in_place) if not is_scalar else (in_module and call.traits.in_place)
        return Influence.UNSETTLED if may_be_stored or may_be_cast or not outcome.loss_is_finite else Influence.LOGGED


def _holds_extreme(call: Call) -> bool:
    return any(each.stats and (each.stats.abs_max or 0) >= _EXTREME_INTEGER for each in call.outputs)

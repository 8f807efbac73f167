"""Sorts a step's bad tensors into traces: a value from where it appears, for as long as it is only handed on."""

from collections.abc import Container
from dataclasses import dataclass, field

from dumpscope.formats import operations
from dumpscope.graph.step_graph import NAN, NEG_INF, OVERFLOW, POS_INF, Call, Flaws, Input, Phase, StepGraph, flaws
from dumpscope.model.diagnosis import Reason
from dumpscope.tensors.indexed_tensor import IndexedTensor

#: PyTorch's collectives whose first argument is what they send. MindSpore's take nothing else.
_READ_FIRST = ("allreduce", "reduce", "send", "isend", "gather")


@dataclass(eq=False)
class NonFiniteTrace:
    call: Call
    """The call that made it, or else its first reader."""
    tensor: IndexedTensor
    arrived: bool = False
    """No recorded operation made it."""
    parents: list["NonFiniteTrace"] = field(default_factory=list)
    """The bad values that the call turned into this one."""
    tensors: list[IndexedTensor] = field(default_factory=list)
    readers: list[tuple[Call, Input]] = field(default_factory=list)
    merged_into: "NonFiniteTrace | None" = None
    reason: Reason | None = None
    """Why it is expected."""

    @property
    def is_root(self) -> bool:
        """A fault that does not follow from another."""
        return not self.reason and all(parent.reason for parent in self.parents)

    @property
    def received(self) -> bool:
        return self.call.is_collective and not self.arrived


def is_destination(call: Call, each: Input) -> bool:
    """Whether the call overwrites this argument rather than reading it."""
    first = each.slot.partition(".")[0]
    if call.is_collective:
        receives = call.node.startswith("Distributed.") and call.name not in _READ_FIRST
        return receives and first in ("0", "tensor", "output", "tensor_list", "output_tensor")
    return first == "out" or (first == "0" and call.name in operations.WRITES)


class NonFiniteTraces:
    def __init__(self, graph: StepGraph, set_aside: Container[int]) -> None:
        """`set_aside` holds the ids of the nodes that the user vouches for."""
        self.all: list[NonFiniteTrace] = []
        """In execution order."""
        self.of: dict[int, NonFiniteTrace] = {}
        """By tensor id."""
        self._set_aside = set_aside
        for call in graph.calls:
            self._visit(call)

    def _visit(self, call: Call) -> None:
        is_set_aside = call.tensors[0].node_id in self._set_aside
        incoming = [(each, self._read(call, each, is_set_aside)) for each in call.inputs if _is_bad(each)]
        echoes = {each.tensor.id for each, _ in incoming if each.tensor and not each.slot}
        made = [tensor for tensor in call.outputs if flaws(tensor) and tensor.id not in echoes]
        stale = [each.tensor for each in call.inputs if each.stale and each.tensor and each.tensor.io == "input"]
        if not made:
            return
        if call.is_collective:
            incoming = [(e, s) for e, s in incoming if not (is_destination(call, e) and s.arrived and not s.parents)]
        traces = list(dict.fromkeys(trace for _, trace in incoming))
        if traces and not is_set_aside and _hands_on(call, incoming):
            trace = min(traces, key=_expectedness)
            for other in traces:
                if other is not trace and other.merged_into is None:
                    other.merged_into = trace
        else:
            trace = self._begin(
                NonFiniteTrace(call, made[0], call.is_stored, traces, reason="pattern" if is_set_aside else None)
            )
        for tensor in (*made, *filter(flaws, stale)):
            self._add(trace, tensor)

    def _read(self, call: Call, each: Input, is_set_aside: bool) -> NonFiniteTrace:
        assert each.tensor
        trace = self.of.get(each.tensor.id) or (self.of.get(each.source.id) if each.source else None)
        if trace is None:
            trace = self._begin(
                NonFiniteTrace(call, each.tensor, arrived=True, reason="pattern" if is_set_aside else None)
            )
            if each.source and flaws(each.source):  # a constant, which belongs to no step
                self.of[each.source.id] = trace
        elif is_set_aside and not trace.reason and each.tensor.io != "output":
            self._add(self._begin(NonFiniteTrace(call, each.tensor, parents=[trace], reason="pattern")), each.tensor)
        if trace.call.is_stored and not trace.readers and not call.is_stored:
            trace.call = call
        self._add(trace, each.tensor)
        if each.slot:
            trace.readers.append((call, each))
        return trace

    def _begin(self, trace: NonFiniteTrace) -> NonFiniteTrace:
        self.all.append(trace)
        return trace

    def _add(self, trace: NonFiniteTrace, tensor: IndexedTensor) -> None:
        if tensor.id not in self.of:
            self.of[tensor.id] = trace
            trace.tensors.append(tensor)


def _expectedness(trace: NonFiniteTrace) -> tuple[bool, bool, bool]:
    """Where traces meet, the result belongs to the one least likely to be expected."""
    return bool(trace.reason), trace.call.name in operations.CARRIERS and not trace.parents, trace.arrived


def _is_bad(each: Input) -> bool:
    # A device that overflows saturates, so what the next operation reads is finite.
    return not each.stale and bool(flaws(each.tensor) - {OVERFLOW})


def _hands_on(call: Call, incoming: list[tuple[Input, NonFiniteTrace]]) -> bool:
    """Whether the results hold only what the inputs held, rather than what became of it."""
    read: Flaws = frozenset().union(*(flaws(each.tensor) for each, _ in incoming))
    made = call.flaws
    if NAN in read:
        if all(trace.reason == "pattern" for _, trace in incoming):
            return call.phase != Phase.UPDATE
        moves = call.name in operations.VIEWS | operations.CASTS or all(is_destination(call, e) for e, _ in incoming)
        return moves or call.is_module
    flipped = call.name in operations.SIGNED and made in ({POS_INF}, {NEG_INF})
    carries = call.name in operations.CARRIERS or call.is_module or call.is_collective
    return carries and (made <= read or flipped)

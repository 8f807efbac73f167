"""Groups a step's NaN and Inf into traces: the operation that made one, and the tensors that carry it on."""

from collections.abc import Container
from dataclasses import dataclass, field

from dumpscope.formats.operations.shared_names import OUT_SLOT, RECEIVING_SLOTS
from dumpscope.graph.call import Call, Input
from dumpscope.graph.call_table import Phase
from dumpscope.graph.equal_values import NONE
from dumpscope.graph.flaws import NAN, NEG_INF, OVERFLOW, POS_INF, Flaws, flawed, flaws
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array
from dumpscope.model.diagnosis import Reason
from dumpscope.tensors.indexed_tensor import IndexedTensor


@dataclass(eq=False, slots=True)
class NonFiniteTrace:
    """A NaN or Inf, the operation that produced it, and the tensors that carry it on unchanged."""

    call: Call
    """The call that made it, or else its first reader."""
    tensor: IndexedTensor
    arrived: bool = False
    """No recorded operation made it."""
    parents: list["NonFiniteTrace"] = field(default_factory=list)
    """The bad values that the call turned into this one."""
    tensors: list[IndexedTensor] = field(default_factory=list)
    results: list[tuple[Call, IndexedTensor]] = field(default_factory=list)
    """Those of the tensors that a call made, each with that call."""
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
        """Another rank sent it."""
        filled_later = any(call.traits.returns_early for parent in self.parents for call, _ in parent.results)
        return filled_later or (self.call.traits.is_collective and not self.arrived)


def is_destination(call: Call, each: Input) -> bool:
    """Whether the call overwrites this argument rather than reading it."""
    first = each.slot.partition(".")[0]
    if call.traits.is_collective:
        return call.traits.receives_into_first and first in RECEIVING_SLOTS
    return first == OUT_SLOT or (first == "0" and call.traits.writes_into_first)


class NonFiniteTraces:
    """All traces of one step."""

    def __init__(self, graph: StepGraph, set_aside: Container[int], downstream: Array) -> None:
        """`set_aside` holds the ids of the nodes that the user has set aside. `downstream` is `untraced_calls`."""
        self.all: list[NonFiniteTrace] = []
        """In execution order."""
        self._by_tensor: dict[int, NonFiniteTrace] = {}
        self._set_aside = set_aside
        self._is_recorded = graph.is_recorded
        self._feeding_untraced: set[int] = set()
        self.calls = graph.edges.with_producers(graph.edges.near_flaws & ~downstream)
        """Those that were traced."""
        if downstream.any():
            first = graph.call(int(downstream.argmax()))
            shared = NonFiniteTrace(first, first.tensors[0])
            shared.parents = [NonFiniteTrace(first, first.tensors[0])]  # so it is no root
            rows = downstream[graph.table.call_of_row] & flawed(graph.columns)
            self._by_tensor = dict.fromkeys(graph.columns.id[rows].tolist(), shared)
            sources = graph.edges.values.equal[rows]
            self._feeding_untraced = set(graph.columns.id[sources[sources != NONE]].tolist())
        for call in self.calls:
            if graph.is_light or call.kind != "batch":  # operations that read a batch answer for it
                self._visit(call)

    def of(self, tensor: IndexedTensor | None) -> NonFiniteTrace | None:
        """The tensors of the downstream calls share one trace, which is not among `all`."""
        return self._by_tensor.get(tensor.id) if tensor else None

    def feeds_untraced(self, tensor: IndexedTensor) -> bool:
        return tensor.id in self._feeding_untraced

    def link_derivatives(self, graph: StepGraph) -> None:
        """A derivative computes with what its forward call read or made, which dumps do not list among its inputs."""
        for trace in () if graph.is_recorded else self.all:
            if trace.call.phase == Phase.BACKWARD and trace.is_root and not trace.received:
                saved = (self.of(tensor) for call in graph.forward_calls(trace.call) for tensor in call.tensors)
                trace.parents += [
                    each for each in dict.fromkeys(saved) if each and not each.reason and each is not trace
                ]

    def _visit(self, call: Call) -> None:
        is_set_aside = call.tensors[0].node_id in self._set_aside
        incoming = [(each, self._read(call, each, is_set_aside)) for each in call.inputs if _is_bad(each)]
        if not call.flaws:
            return
        made = list(filter(flaws, call.outputs))
        if echoes := {each.tensor.id for each, _ in incoming if each.tensor and not each.slot}:
            made = [tensor for tensor in made if tensor.id not in echoes]
        if not made:
            return
        if call.traits.is_collective and not call.traits.returns_early:
            incoming = [(e, s) for e, s in incoming if not (is_destination(call, e) and s.arrived and not s.parents)]
        traces = list(dict.fromkeys(trace for _, trace in incoming))
        if traces and not is_set_aside and _hands_on(call, incoming):
            trace = min(traces, key=_expectedness)
            for other in traces:
                if other is not trace and other.merged_into is None:
                    other.merged_into = trace
        else:
            # A view makes nothing, so a recording's has found it in memory that the iteration began with.
            arrived = not call.has_operation or (self._is_recorded and call.traits.is_view and not traces)
            trace = self._begin(
                NonFiniteTrace(call, made[0], arrived, traces, reason="pattern" if is_set_aside else None)
            )
        for tensor in made:
            self._add(trace, tensor)
            trace.results.append((call, tensor))
        for each in call.inputs:
            if each.stale and each.tensor and each.tensor.io == "input" and flaws(each.tensor):
                self._add(trace, each.tensor)

    def _read(self, call: Call, each: Input, is_set_aside: bool) -> NonFiniteTrace:
        assert each.tensor
        trace = self.of(each.tensor) or self.of(each.source)
        if trace is None:
            trace = self._begin(
                NonFiniteTrace(call, each.tensor, arrived=True, reason="pattern" if is_set_aside else None)
            )
            if each.source and flaws(each.source):  # a constant, which belongs to no step
                self._by_tensor[each.source.id] = trace
        elif is_set_aside and not trace.reason and each.tensor.io != "output":
            self._add(self._begin(NonFiniteTrace(call, each.tensor, parents=[trace], reason="pattern")), each.tensor)
        if not trace.call.has_operation and not trace.readers and call.has_operation:
            trace.call = call
        self._add(trace, each.tensor)
        if each.slot:
            trace.readers.append((call, each))
        return trace

    def _begin(self, trace: NonFiniteTrace) -> NonFiniteTrace:
        self.all.append(trace)
        return trace

    def _add(self, trace: NonFiniteTrace, tensor: IndexedTensor) -> None:
        if tensor.id not in self._by_tensor:
            self._by_tensor[tensor.id] = trace
            trace.tensors.append(tensor)


def _expectedness(trace: NonFiniteTrace) -> tuple[bool, bool, bool]:
    """Where traces meet, the result belongs to the one least likely to be expected."""
    return bool(trace.reason), trace.call.traits.keeps_inf and not trace.parents, trace.arrived


def _is_bad(each: Input) -> bool:
    # A device that overflows saturates, so what the next operation reads is finite.
    return not each.stale and bool(found := flaws(each.tensor)) and OVERFLOW not in found


def _hands_on(call: Call, incoming: list[tuple[Input, NonFiniteTrace]]) -> bool:
    """Whether the results hold only what the inputs held, rather than what became of it."""
    read: Flaws = frozenset().union(*(flaws(each.tensor) for each, _ in incoming))
    made = call.flaws
    if call.kind in ("loss", "gradient", "weight", "buffer"):  # no mask belongs in the first two
        return call.role == "weight"
    if NAN in read:
        if all(trace.reason == "pattern" for _, trace in incoming):
            return call.phase != Phase.UPDATE
        moves = (call.traits.is_view or call.traits.is_cast) or all(is_destination(call, e) for e, _ in incoming)
        return moves or call.traits.is_module
    traits = call.traits
    if traits.is_module or traits.is_collective:
        return made <= read
    # A single number that sums up many may be the loss, which nothing excuses.
    read_sizes = [each.tensor.encoding.size for each, _ in incoming if each.tensor]
    if max(read_sizes) > 1 and all(tensor.encoding.size == 1 for tensor in call.outputs):
        return False
    if traits.keeps_inf:
        return made <= read or (traits.may_flip_sign and made in ({POS_INF}, {NEG_INF}))
    computes = traits.may_take_weights or traits.updates_weight or traits.averages or traits.is_loss or traits.singular
    return made == read and not computes and call.phase == Phase.FORWARD

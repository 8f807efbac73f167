"""Sorts a step's bad tensors into strands: a value from where it appears, for as long as it is only handed on."""

from collections.abc import Container
from dataclasses import dataclass, field

from dumpscope.formats import operations
from dumpscope.graph.step_graph import NAN, NEG_INF, OVERFLOW, POS_INF, Call, Flaws, Flow, Input, Phase, flaws
from dumpscope.model.diagnosis import Reason
from dumpscope.tensors.indexed_tensor import IndexedTensor

#: PyTorch's collectives whose first argument is what they send. MindSpore's take nothing else.
_READ_FIRST = ("allreduce", "reduce", "send", "isend", "gather")


@dataclass(eq=False)
class Strand:
    call: Call
    """The call that made it, or else its first reader."""
    tensor: IndexedTensor
    arrived: bool = False
    """No recorded operation made it."""
    parents: list["Strand"] = field(default_factory=list)
    """The bad values that the call turned into this one."""
    tensors: list[IndexedTensor] = field(default_factory=list)
    readers: list[tuple[Call, Input]] = field(default_factory=list)
    merged_into: "Strand | None" = None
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


class Strands:
    def __init__(self, flow: Flow, set_aside: Container[int]) -> None:
        """`set_aside` holds the ids of the nodes that the user vouches for."""
        self.all: list[Strand] = []
        """In execution order."""
        self.of: dict[int, Strand] = {}
        """By tensor id."""
        self._set_aside = set_aside
        for call in flow.calls:
            self._visit(call)

    def _visit(self, call: Call) -> None:
        vouched = call.tensors[0].node_id in self._set_aside
        incoming = [(each, self._read(call, each, vouched)) for each in call.inputs if _is_bad(each)]
        echoes = {each.tensor.id for each, _ in incoming if each.tensor and not each.slot}
        made = [tensor for tensor in call.outputs if flaws(tensor) and tensor.id not in echoes]
        stale = [each.tensor for each in call.inputs if each.stale and each.tensor and each.tensor.io == "input"]
        if not made:
            return
        if call.is_collective:
            incoming = [(e, s) for e, s in incoming if not (is_destination(call, e) and s.arrived and not s.parents)]
        strands = list(dict.fromkeys(strand for _, strand in incoming))
        if strands and not vouched and _hands_on(call, incoming):
            strand = min(strands, key=_innocence)
            for other in strands:
                if other is not strand and other.merged_into is None:
                    other.merged_into = strand
        else:
            strand = self._begin(Strand(call, made[0], call.is_stored, strands, reason="pattern" if vouched else None))
        for tensor in (*made, *filter(flaws, stale)):
            self._add(strand, tensor)

    def _read(self, call: Call, each: Input, vouched: bool) -> Strand:
        assert each.tensor
        strand = self.of.get(each.tensor.id) or (self.of.get(each.source.id) if each.source else None)
        if strand is None:
            strand = self._begin(Strand(call, each.tensor, arrived=True, reason="pattern" if vouched else None))
            if each.source and flaws(each.source):  # a constant, which belongs to no step
                self.of[each.source.id] = strand
        elif vouched and not strand.reason and each.tensor.io != "output":
            self._add(self._begin(Strand(call, each.tensor, parents=[strand], reason="pattern")), each.tensor)
        if strand.call.is_stored and not strand.readers and not call.is_stored:
            strand.call = call
        self._add(strand, each.tensor)
        if each.slot:
            strand.readers.append((call, each))
        return strand

    def _begin(self, strand: Strand) -> Strand:
        self.all.append(strand)
        return strand

    def _add(self, strand: Strand, tensor: IndexedTensor) -> None:
        if tensor.id not in self.of:
            self.of[tensor.id] = strand
            strand.tensors.append(tensor)


def _innocence(strand: Strand) -> tuple[bool, bool, bool]:
    """Where strands meet, the result belongs to the one least likely to be expected."""
    return bool(strand.reason), strand.call.name in operations.CARRIERS and not strand.parents, strand.arrived


def _is_bad(each: Input) -> bool:
    # A device that overflows saturates, so what the next operation reads is finite.
    return not each.stale and bool(flaws(each.tensor) - {OVERFLOW})


def _hands_on(call: Call, incoming: list[tuple[Input, Strand]]) -> bool:
    """Whether the results hold only what the inputs held, rather than what became of it."""
    read: Flaws = frozenset().union(*(flaws(each.tensor) for each, _ in incoming))
    made = call.flaws
    if NAN in read:
        if all(strand.reason == "pattern" for _, strand in incoming):
            return call.phase != Phase.UPDATE
        moves = call.name in operations.VIEWS | operations.CASTS or all(is_destination(call, e) for e, _ in incoming)
        return moves or call.is_module
    flipped = call.name in operations.SIGNED and made in ({POS_INF}, {NEG_INF})
    carries = call.name in operations.CARRIERS or call.is_module or call.is_collective
    return carries and (made <= read or flipped)

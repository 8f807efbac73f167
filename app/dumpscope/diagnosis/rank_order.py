"""Chooses the rank on which a fault began, among those that hold NaN or Inf in one iteration."""

import math
from typing import NamedTuple

from dumpscope.diagnosis.faults import Fault
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import flawed
from dumpscope.model.diagnosis import OriginKind, RankReached


class _Reached(NamedTuple):
    """One rank's fault, without its step."""

    record: RankReached
    kind: OriginKind
    arrived: bool
    phase: Phase
    call: int
    program: int


class RankFaults:
    """The faults of one iteration's ranks: the earliest whole, and the others, which can be thousands, in brief."""

    def __init__(self) -> None:
        self.earliest: Fault | None = None
        self._progress: tuple[int, ...] = ()
        self._reached: list[_Reached] = []

    @property
    def did_harm(self) -> bool:
        return self.earliest is not None and self.earliest.influence.is_grave

    def add(self, fault: Fault) -> None:
        tensor, call = fault.tensor, fault.call
        record = RankReached(rank=tensor.rank, node=call.node, tensor=tensor.id, received=fault.received)
        self._reached.append(_Reached(record, fault.kind, fault.trace.arrived, call.phase, call.index, _program(fault)))
        progress = _progress(fault)
        if (
            self.earliest is None
            or _sent_unseen(fault, self.earliest)
            or (progress < self._progress and not _sent_unseen(self.earliest, fault))
        ):
            self.earliest, self._progress = fault, progress

    def others(self, origin: Fault) -> list[RankReached]:
        """A value that arrives after the origin was received too: DDP and DTensor send out of the dump's sight."""
        # Bad data can reach each rank at a call of its own, so after that only a later phase counts.
        is_made, program = origin.kind == "operation", _program(origin)
        began = origin.call.phase, origin.call.index if is_made else math.inf
        has_stages = is_made and not origin.step.graph.has_operations
        return [
            each.record.model_copy(update={"received": True})
            if each.arrived and ((each.phase, each.call) > began or (has_stages and each.program != program))
            else each.record
            for each in self._reached
            if each.record.rank != origin.tensor.rank
        ]

    def rivals(self, origin: Fault) -> list[int]:
        """The ranks that may have sent a value which arrived, in a dump that shows modules and no collectives."""
        if origin.kind != "input" or origin.step.graph.has_operations:
            return []
        alike = (each for each in self._reached if each.phase == origin.call.phase and each.kind != "parameter")
        return [each.record.rank for each in alike if each.record.rank != origin.tensor.rank]


def _progress(fault: Fault) -> tuple[int, ...]:
    """Hosts' clocks differ, so each rank counts how far its own step had come."""
    call = fault.call
    collectives = int(fault.step.graph.table.having(lambda traits: traits.is_collective)[: call.index].sum())
    unexplained = fault.trace.arrived and call.phase != Phase.FORWARD
    lesser = not fault.influence.is_grave
    return lesser, fault.received, call.phase, collectives, unexplained, call.index, fault.tensor.rank


def _program(fault: Fault) -> int:
    """Equal for ranks that make the same calls."""
    return hash(tuple(fault.step.graph.table.nodes))


def _sent_unseen(sender: Fault, receiver: Fault) -> bool:
    """The stages of a pipeline call different modules, so the numbers of their calls say nothing of the order."""
    graph = sender.step.graph
    if graph.has_operations or sender.kind == "input" or receiver.kind != "input":
        return False
    if not sender.call.has_operation or sender.call.phase != receiver.call.phase:
        return False
    holds_its_like = receiver.tensor.encoding.size in graph.columns.size[flawed(graph.columns)]
    return holds_its_like and _program(sender) != _program(receiver)

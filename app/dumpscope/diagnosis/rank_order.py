"""Chooses the rank on which a fault began, among those that hold NaN or Inf in one iteration."""

import math

from dumpscope.diagnosis.faults import Fault
from dumpscope.graph.call_table import Phase
from dumpscope.model.diagnosis import RankReached


class RankFaults:
    """The faults of one iteration's ranks: the earliest whole, and the others, which can be thousands, in brief."""

    def __init__(self) -> None:
        self.earliest: Fault | None = None
        self._progress: tuple[int, ...] = ()
        self._reached: list[tuple[RankReached, tuple[Phase, int] | None]] = []
        """Each with the phase and the call at which the value arrived, if no recorded operation made it."""

    @property
    def did_harm(self) -> bool:
        return self.earliest is not None and self.earliest.influence.is_grave

    def add(self, fault: Fault) -> None:
        tensor, call = fault.tensor, fault.call
        reached = RankReached(rank=tensor.rank, node=call.node, tensor=tensor.id, received=fault.received)
        self._reached.append((reached, (call.phase, call.index) if fault.trace.arrived else None))
        progress = _progress(fault)
        if self.earliest is None or progress < self._progress:
            self.earliest, self._progress = fault, progress

    def others(self, origin: Fault) -> list[RankReached]:
        """A value that arrives after the origin was received too: DDP and DTensor send out of the dump's sight."""
        # Bad data can reach each rank at a call of its own, so after that only a later phase counts.
        began = origin.call.phase, origin.call.index if origin.kind == "operation" else math.inf
        return [
            each.model_copy(update={"received": True}) if arrival is not None and arrival > began else each
            for each, arrival in self._reached
            if each.rank != origin.tensor.rank
        ]


def _progress(fault: Fault) -> tuple[int, ...]:
    """Hosts' clocks differ, so each rank counts how far its own step had come."""
    call = fault.call
    collectives = int(fault.step.graph.table.having(lambda traits: traits.is_collective)[: call.index].sum())
    unexplained = fault.trace.arrived and call.phase != Phase.FORWARD
    lesser = not fault.influence.is_grave
    return lesser, fault.received, call.phase, collectives, unexplained, call.index, fault.tensor.rank

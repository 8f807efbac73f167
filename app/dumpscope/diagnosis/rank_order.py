"""Chooses among the ranks that went bad in one iteration."""

from dumpscope.diagnosis.faults import Fault
from dumpscope.graph.step_graph import Phase
from dumpscope.model.diagnosis import RankReached


class RankFaults:
    """Keeps the earliest rank's step, and only a line about each other, since there can be thousands."""

    def __init__(self) -> None:
        self.earliest: Fault | None = None
        self._reached: list[tuple[RankReached, Phase | None]] = []

    def add(self, fault: Fault) -> None:
        tensor, call = fault.tensor, fault.call
        reached = RankReached(rank=tensor.rank, node=call.node, tensor=tensor.id, received=fault.received)
        self._reached.append((reached, call.phase if fault.trace.arrived else None))
        self.earliest = min(self.earliest or fault, fault, key=_progress)

    def others(self, origin: Fault) -> list[RankReached]:
        """A value that arrives in a later phase was received too: data parallelism reduces out of the dump's sight."""
        return [
            each.model_copy(update={"received": True}) if arrival is not None and arrival > origin.call.phase else each
            for each, arrival in self._reached
            if each.rank != origin.tensor.rank
        ]


def _progress(fault: Fault) -> tuple[bool, int, int, bool, int, int]:
    """Hosts' clocks differ, so each rank counts how far its own step had come."""
    call = fault.call
    collectives = sum(each.is_collective for each in fault.step.graph.calls[: call.index])
    unexplained = fault.trace.arrived and call.phase != Phase.FORWARD
    return fault.received, call.phase, collectives, unexplained, call.index, fault.tensor.rank

"""What a diagnosis of a growing dump keeps in memory, so that the next one reads only what is new."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field

from cachetools import LRUCache

from dumpscope.diagnosis.findings.history_builder import HistoryBuilder
from dumpscope.diagnosis.findings.subjects import Subjects
from dumpscope.diagnosis.other_origins import OtherOrigins
from dumpscope.diagnosis.recurrence import FIRST_ITERATIONS
from dumpscope.diagnosis.set_aside import SetAsideGroups
from dumpscope.formats.records import CONSTANT_ITERATION
from dumpscope.model.jobs import Coverage


@dataclass
class WalkState:
    """What the walk has gathered from the iterations so far."""

    groups: SetAsideGroups = field(default_factory=SetAsideGroups)
    others: OtherOrigins = field(default_factory=OtherOrigins)
    coverage: Coverage = field(default_factory=Coverage)
    tensors: int = 0
    steps: int = 0
    first_faulty: int | None = None
    """The first iteration with a fault."""
    doubts: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    unseen_recovery: list[int] = field(default_factory=list)
    maybe_scaled: dict[int, str] = field(default_factory=dict)
    """By iteration: the first node that went bad, where a loss scaler may have dealt with that."""


class WalkCheckpoints:
    """States of the walk, ever further apart toward the start, since it is the latest iterations that change."""

    def __init__(self) -> None:
        self._states: dict[int, tuple[int, WalkState]] = {}
        """By place in the walk: the digest of all that the state rests on, and the state."""
        self._digests: list[int] = []

    def resume(self, iterations: Sequence[int], stamps: Mapping[tuple[int, int], int]) -> tuple[int, WalkState]:
        """The place at which a walk over these iterations can go on, and its state there."""
        by_iteration: dict[int, int] = {}
        for (iteration, rank), stamp in stamps.items():
            by_iteration[iteration] = by_iteration.get(iteration, 0) ^ hash((rank, stamp))
        self._digests = [by_iteration.get(CONSTANT_ITERATION, 0)]
        for iteration in iterations:
            self._digests.append(hash((self._digests[-1], iteration, by_iteration.get(iteration))))
        self._states = {
            place: kept for place, kept in self._states.items() if self._keeps(place) and kept[0] == self._digest(place)
        }
        place = max(self._states, default=0)
        return place, deepcopy(self._states[place][1]) if place else WalkState()

    def offer(self, place: int, state: WalkState) -> None:
        """Takes the state before the iteration at that place."""
        if self._keeps(place) and not state.doubts:  # what could not be read is tried again
            self._states[place] = self._digest(place), deepcopy(state)

    def _digest(self, place: int) -> int:
        """A step's judgement may rest on the iteration after it."""
        return self._digests[place + 1]

    def _keeps(self, place: int) -> bool:
        distance = len(self._digests) - 1 - place
        return place > FIRST_ITERATIONS and distance > 1 and not place % (1 << (distance.bit_length() - 2))


@dataclass
class Resumption:
    """Of one dump. Losing it only costs time."""

    checkpoints: WalkCheckpoints = field(default_factory=WalkCheckpoints)
    histories: dict[int, tuple[int, HistoryBuilder]] = field(default_factory=dict)
    """By rank: the digest of the steps that the builder has taken, and the builder."""
    subjects: LRUCache[Hashable, Subjects] = field(default_factory=lambda: LRUCache(8))

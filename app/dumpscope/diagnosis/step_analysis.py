"""Reads a dump iteration by iteration, and judges the steps that hold NaN or Inf. Diagnoses and checks share it."""

from bisect import bisect_left
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache

from dumpscope.catalog import steps, tensors
from dumpscope.catalog.screens import Screen
from dumpscope.catalog.selection import NodeSelection
from dumpscope.catalog.tensor_filters import Span, TensorFilter, step_span
from dumpscope.diagnosis.faults import Fault, StepFaults
from dumpscope.diagnosis.influence import Influence
from dumpscope.diagnosis.loss_scaling import Overflow, OverflowStreak, overflow_of
from dumpscope.diagnosis.recurrence import FIRST_ITERATIONS, flawed_places, place_of
from dumpscope.formats.recording import Recording
from dumpscope.formats.records import CONSTANT_ITERATION
from dumpscope.graph.call import Call
from dumpscope.graph.flaws import flawed, flaws
from dumpscope.graph.step_graph import StepGraph
from dumpscope.graph.step_loader import load_step
from dumpscope.indexing.freshness import FreshDump
from dumpscope.indexing.summariser import Summariser
from dumpscope.jobs.context import JobContext
from dumpscope.model.select import LARGEST, Spans, within
from dumpscope.tensors import stats_columns
from dumpscope.tensors.indexed_tensor import IndexedTensor

_CACHED_TENSORS = 100_000


class SkipDecision(NamedTuple):
    """Whether a loss scaler skipped an iteration whose backward pass alone went bad."""

    skipped: bool
    streak: OverflowStreak


def iteration_span(iteration: int) -> Span:
    return Span(step_span(iteration, -LARGEST).after, step_span(iteration, LARGEST).until)


def _weight(graph: StepGraph) -> int:
    """The latest step stays in a cache however large it is."""
    return min(len(graph.columns) + _CACHED_TENSORS // 16, _CACHED_TENSORS)


class StepAnalyser:
    """Indexes, reads and judges steps as they are asked about."""

    def __init__(
        self, context: JobContext, fresh: FreshDump, set_aside: Sequence[str] = (), ranks: Spans | None = None
    ) -> None:
        self._context = context
        self._catalog = context.catalog
        self._fresh = fresh
        self._everything = TensorFilter(fresh.dump.id, ranks=ranks)
        self._summariser = Summariser(context, fresh.dump)
        self._set_aside = NodeSelection(fresh.dump.id, [*context.settings.set_aside, *set_aside] or None)
        self._overflows: dict[int, Overflow | None] = {}
        self._skips: dict[int, SkipDecision] = {}
        self._steps: LRUCache[tuple[int, int], StepFaults] = LRUCache(_CACHED_TENSORS, lambda each: _weight(each.graph))
        self._constants: LRUCache[int, StepGraph] = LRUCache(_CACHED_TENSORS, _weight)
        self._places: dict[tuple[int, int], set[Hashable]] = {}
        self.sizes: dict[tuple[int, int], int | None] = {}
        """By iteration and rank: how many tensors a step has; None until it is indexed."""
        self.iterations: list[int] = []
        self._list_steps()

    def index(self, iteration: int) -> None:
        self._fresh.index(iteration)
        if self._listed_pending != self._fresh.pending_count:
            self._list_steps()

    def flawed_ranks(self, wanted: TensorFilter, iteration: int, doubtful: list[IndexedTensor]) -> Iterator[int]:
        """Reads what is unread, and yields each rank as it is found, while its columns are still at hand.

        Adds to `doubtful` the tensors that could not be read, or whose statistics cannot decide.
        """
        self.index(iteration)
        if self._fresh.dump.format == Recording.name:  # the totals do not count another format's device overflows
            with self._catalog.reading() as connection:
                if steps.is_finite(connection, wanted.dump, iteration):
                    return
        span: Span | None = iteration_span(iteration)
        unread = self._summariser.unread(wanted, iteration_span(iteration))
        for _ in self._summariser.read_ahead((None, batch) for batch in unread):
            self._context.report_progress()
        seen: set[int] = set()
        while span:
            with self._catalog.reading() as connection:
                columns, span = tensors.screened(connection, wanted, span, [Screen(overflowed=True)])
            bad = flawed(columns)
            ranks = set(np.unique(columns.rank[bad]).tolist())
            for tensor in self._summariser.summarised(columns.tensors(~bad & ~stats_columns.finite(columns.stats))):
                if flaws(tensor):
                    ranks.add(tensor.rank)
                elif not tensor.gone and (tensor.stats is None or tensor.stats.non_finite is None):
                    doubtful.append(tensor)
            yield from sorted(ranks - seen)
            seen |= ranks

    def step(self, iteration: int, rank: int) -> StepFaults:
        if (iteration, rank) not in self._steps:
            graph = self._graph(iteration, rank, None if iteration == CONSTANT_ITERATION else self._constants_of(rank))
            with self._catalog.reading() as connection:
                set_aside = self._set_aside.ids(connection) or set()
            self._context.report_progress()
            continues = (iteration - 1, rank) in self.sizes
            self._steps[iteration, rank] = StepFaults(graph, set_aside, continues, self._recurs)
        return self._steps[iteration, rank]

    def graph(self, iteration: int, rank: int) -> StepGraph:
        """For a step that need not be judged."""
        self.index(iteration)
        return self._graph(iteration, rank, self._constants_of(rank))

    def forget_steps(self) -> None:
        self._steps.clear()

    def skip(self, iteration: int) -> SkipDecision | None:
        """Looks at the iterations on both sides, selected or not, for as long as they overflow too."""
        if iteration == CONSTANT_ITERATION or not (own := self._overflow_in(iteration)):
            return None
        if iteration not in self._skips:
            earlier, before = self._overflows_beside(iteration, later=False)
            later, after = self._overflows_beside(iteration, later=True)
            members = dict(sorted((earlier | {iteration: own} | later).items()))
            streak = OverflowStreak(
                list(members.values()),
                after_health=before is not None and before >= 0,
                followed=after is not None,
                ends_in_bad_weights=after is not None and any(f.kind == "parameter" for f in self._first_faults(after)),
            )
            skipped = streak.skipped
            self._skips |= {each: SkipDecision(place < skipped, streak) for place, each in enumerate(members)}
        return self._skips[iteration]

    def is_skipping(self, iteration: int) -> bool:
        """Whether it is known to be in a row of overflows, whose earlier ones were judged by how the row ends."""
        return iteration in self._skips

    def traced_back(self, fault: Fault, iterations: Spans | None) -> Fault:
        """A value that a step begins with may have been made in the one before, and kept in a buffer."""
        while fault.trace.arrived and fault.call.has_operation and fault.step.continues and not fault.began_at:
            if fault.step.graph.is_recorded and fault.step.outcome.only_gradients_went_bad:
                break  # missing values, which are right where they were made
            before, rank = fault.call.tensors[0].iteration - 1, fault.tensor.rank
            earlier = self.step(before, rank).kept(fault.trace.tensor) if within(before, iterations) else None
            if earlier is None:
                break
            fault = earlier
        return fault

    def _first_iterations(self, rank: int) -> list[int]:
        """Those by which it is decided whether a value is always there."""
        found: list[int] = []
        for iteration in self.iterations:
            if iteration >= 0 and (iteration, rank) in self.sizes:
                self.index(iteration)
                found += [iteration] if self.sizes.get((iteration, rank)) else []
            if len(found) == FIRST_ITERATIONS:
                break
        return found

    def _recurs(self, call: Call, influence: Influence) -> bool:
        """One iteration alone excuses only what was not seen to change a result."""
        rank = call.tensors[0].rank
        iterations = self._first_iterations(rank)
        if len(iterations) < (2 if influence.effect == "swallowed" else 1):
            return False
        others = (each for each in iterations if each != call.tensors[0].iteration)
        return all(place_of(call) in self._flawed_places(each, rank) for each in others)

    def _flawed_places(self, iteration: int, rank: int) -> set[Hashable]:
        if (iteration, rank) not in self._places:
            self._places[iteration, rank] = flawed_places(self._graph(iteration, rank, None))
        return self._places[iteration, rank]

    def _overflows_beside(self, iteration: int, later: bool) -> tuple[dict[int, Overflow], int | None]:
        """The iterations in a row that overflow on one side, and the next one, which does not."""
        found: dict[int, Overflow] = {}
        while True:
            place = (
                bisect_left(self.iterations, iteration + 1) if later else bisect_left(self.iterations, iteration) - 1
            )
            if not 0 <= place < len(self.iterations):
                return found, None
            neighbour = self.iterations[place]
            overflow = self._overflow_in(neighbour)
            if overflow:
                found[neighbour] = overflow
            elif neighbour in self.iterations:  # indexing may have shown it to be empty
                return found, neighbour
            iteration = neighbour

    def _overflow_in(self, iteration: int) -> Overflow | None:
        """None unless every rank with a fault has only an overflow."""
        if iteration not in self._overflows:
            found = []
            for fault in self._first_faults(iteration):
                found.append(overflow_of(fault.step))
                if found[-1] is None:
                    break
            self._overflows[iteration] = Overflow.of_all(found)
        return self._overflows[iteration]

    def _first_faults(self, iteration: int) -> Iterator[Fault]:
        for rank in self.flawed_ranks(self._everything, iteration, []):
            if (step := self.step(iteration, rank)).scalable_roots:
                yield step.fault(step.scalable_roots[0])

    def _constants_of(self, rank: int) -> StepGraph | None:
        if (CONSTANT_ITERATION, rank) in self.sizes and rank not in self._constants:
            self._constants[rank] = self._graph(CONSTANT_ITERATION, rank, None)
            self._constants[rank].calls()
        return self._constants.get(rank)

    def _graph(self, iteration: int, rank: int, constants: StepGraph | None) -> StepGraph:
        dump = self._everything.dump
        with self._catalog.reading() as connection:
            graph = load_step(connection, dump, iteration, rank, constants)
        if unread := graph.columns.tensors(graph.columns.stats["size"] == stats_columns.UNKNOWN):
            self._summariser.summarised(unread)
            with self._catalog.reading() as connection:
                graph = load_step(connection, dump, iteration, rank, constants)
        return graph

    def _list_steps(self) -> None:
        ranks = self._everything.ranks
        with self._catalog.reading() as connection:
            known = steps.of_dump(connection, self._everything.dump, ranks=ranks)
        self.sizes = {(step.iteration, step.rank): step.tensors for step in known}
        self.sizes |= {step: None for step in self._fresh.pending_steps if within(step[1], ranks)}
        self.iterations = sorted({iteration for iteration, _ in self.sizes} - {CONSTANT_ITERATION})
        self._listed_pending = self._fresh.pending_count

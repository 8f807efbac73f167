"""Reads a dump iteration by iteration, and judges the steps that hold NaN or Inf. Diagnoses and checks share it."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from dumpscope.catalog import selection, steps, structures, tensors
from dumpscope.catalog.dumps import Registration
from dumpscope.catalog.screens import Screen
from dumpscope.catalog.tensors import Span, TensorFilter, step_span
from dumpscope.diagnosis.faults import StepFaults
from dumpscope.diagnosis.loss_scaling import Overflow, OverflowStreak, overflow_of
from dumpscope.formats.records import CONSTANT_ITERATION
from dumpscope.graph.step_graph import Records, StepGraph, flaws
from dumpscope.indexing.summariser import Summariser
from dumpscope.jobs.batches import BATCH_TENSORS
from dumpscope.jobs.context import JobContext
from dumpscope.model.select import LARGEST, Spans
from dumpscope.tensors.indexed_tensor import IndexedTensor

_KEPT_STEPS = 4
_KEPT_STRUCTURES = 4


@dataclass
class Screening:
    """The tensors of a span that are not known to be sound."""

    flawed_ranks: set[int] = field(default_factory=set)
    doubtful: list[IndexedTensor] = field(default_factory=list)
    """Those that could not be read, or whose statistics cannot decide."""


class _IterationOverflow(NamedTuple):
    """The little that is kept of an iteration once it is judged."""

    overflow: Overflow | None
    starts_with_bad_weights: bool


class SkipDecision(NamedTuple):
    """What loss scaling makes of an iteration whose backward pass alone went bad."""

    skipped: bool
    streak: OverflowStreak


def iteration_span(iteration: int) -> Span:
    return Span(step_span(iteration, -LARGEST).after, step_span(iteration, LARGEST).until)


class StepAnalyser:
    def __init__(
        self, context: JobContext, dump: Registration, set_aside: Sequence[str] = (), ranks: Spans | None = None
    ) -> None:
        self._context = context
        self._catalog = context.catalog
        self._everything = TensorFilter(dump.id, ranks=ranks)
        self._summariser = Summariser(context, dump)
        patterns = [*context.settings.set_aside, *set_aside]
        with self._catalog.reading() as connection:
            self._set_aside = selection.node_ids(connection, dump.id, patterns or None) or set()
            self.steps = steps.of_dump(connection, dump.id, ranks=ranks)
        self._dumped = {(step.iteration, step.rank) for step in self.steps}
        self.iterations = sorted({step.iteration for step in self.steps} - {CONSTANT_ITERATION})
        self._overflows: dict[int, _IterationOverflow] = {}
        self._skips: dict[int, SkipDecision] = {}
        self.step = lru_cache(_KEPT_STEPS)(self._step)
        self._records = lru_cache(_KEPT_STRUCTURES)(self._load_records)
        self._constants = lru_cache(_KEPT_STEPS)(lambda rank: self._tensors(CONSTANT_ITERATION, rank))

    def screen(self, wanted: TensorFilter, span: Span) -> Screening:
        """Reads what is unread. Only the tensors that SQL cannot clear come into memory, a batch at a time."""
        for _ in self._summariser.read_ahead((None, batch) for batch in self._summariser.unread(wanted, span)):
            self._context.report_progress()
        found = Screening()
        while True:
            with self._catalog.reading() as connection:
                batch = tensors.find(connection, wanted, span, BATCH_TENSORS, Screen(overflowed=True))
            for tensor in self._summariser.summarised(batch):
                if flaws(tensor):
                    found.flawed_ranks.add(tensor.rank)
                elif not tensor.gone and (tensor.stats is None or tensor.stats.non_finite is None):
                    found.doubtful.append(tensor)
            if len(batch) < BATCH_TENSORS:
                return found
            span = Span(batch[-1].key, span.until)

    def skip(self, iteration: int) -> SkipDecision | None:
        """Looks at the iterations on both sides, selected or not, for as long as they overflow too."""
        if iteration == CONSTANT_ITERATION or not self._overflow_in(iteration).overflow:
            return None
        if iteration not in self._skips:
            start = end = bisect_left(self.iterations, iteration)
            while start and self._overflow_in(self.iterations[start - 1]).overflow:
                start -= 1
            while end < len(self.iterations) and self._overflow_in(self.iterations[end]).overflow:
                end += 1
            members = self.iterations[start:end]
            followed = end < len(self.iterations)
            streak = OverflowStreak(
                [overflow for each in members if (overflow := self._overflow_in(each).overflow)],
                after_health=start > 0 and self.iterations[start - 1] >= 0,
                followed=followed,
                ends_in_bad_weights=followed and self._overflow_in(self.iterations[end]).starts_with_bad_weights,
            )
            skipped = streak.skipped
            self._skips |= {each: SkipDecision(place < skipped, streak) for place, each in enumerate(members)}
        return self._skips[iteration]

    def _overflow_in(self, iteration: int) -> _IterationOverflow:
        if iteration not in self._overflows:
            ranks = sorted(self.screen(self._everything, iteration_span(iteration)).flawed_ranks)
            overflows, starts_with_bad_weights = [], False
            for rank in ranks:
                if fault := self.step(iteration, rank).first_fault():
                    overflows.append(overflow_of(fault.step))
                    starts_with_bad_weights |= fault.kind == "parameter"
            self._overflows[iteration] = _IterationOverflow(Overflow.of_all(overflows), starts_with_bad_weights)
        return self._overflows[iteration]

    def _step(self, iteration: int, rank: int) -> StepFaults:
        found = self._tensors(iteration, rank)
        with self._catalog.reading() as connection:
            used = {structures.of_folder(connection, folder) for folder in {tensor.folder for tensor in found}}
        records = {key: record for structure in used if structure for key, record in self._records(structure).items()}
        constants = self._constants(rank) if iteration != CONSTANT_ITERATION and records else []
        self._context.report_progress()
        return StepFaults(StepGraph(found, records, constants), self._set_aside, (iteration - 1, rank) in self._dumped)

    def _tensors(self, iteration: int, rank: int) -> list[IndexedTensor]:
        with self._catalog.reading() as connection:
            found = tensors.find(connection, self._everything, step_span(iteration, rank))
        return self._summariser.summarised(found)

    def _load_records(self, structure: int) -> Records:
        with self._catalog.reading() as connection:
            return {
                (each.graph, each.name): each for each in structures.load(connection, self._everything.dump, structure)
            }

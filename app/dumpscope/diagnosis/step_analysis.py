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
from dumpscope.diagnosis.faults import Step
from dumpscope.diagnosis.loss_scaling import Episode, Overflow, overflow_of
from dumpscope.formats.records import CONSTANT_ITERATION
from dumpscope.graph.step_graph import Flow, Records, flaws
from dumpscope.indexing.summariser import Summariser
from dumpscope.jobs.batches import BATCH_TENSORS
from dumpscope.jobs.context import Run
from dumpscope.model.select import LARGEST, Spans
from dumpscope.tensors.indexed_tensor import IndexedTensor

_KEPT_STEPS = 4
_KEPT_WIRINGS = 4


@dataclass
class Screening:
    """The tensors of a span that are not known to be sound."""

    flawed_ranks: set[int] = field(default_factory=set)
    doubtful: list[IndexedTensor] = field(default_factory=list)
    """Those that could not be read, or whose statistics cannot decide."""


class _Outlook(NamedTuple):
    """The little that is kept of an iteration once it is judged."""

    overflow: Overflow | None
    starts_spoilt: bool


class Skip(NamedTuple):
    """What loss scaling makes of an iteration whose backward pass alone went bad."""

    skipped: bool
    episode: Episode


def iteration_span(iteration: int) -> Span:
    return Span(step_span(iteration, -LARGEST).after, step_span(iteration, LARGEST).until)


class Examiner:
    def __init__(self, run: Run, dump: Registration, set_aside: Sequence[str] = (), ranks: Spans | None = None) -> None:
        self._run = run
        self._catalog = run.catalog
        self._everything = TensorFilter(dump.id, ranks=ranks)
        self._summariser = Summariser(run, dump)
        patterns = [*run.settings.set_aside, *set_aside]
        with self._catalog.reading() as connection:
            self._set_aside = selection.node_ids(connection, dump.id, patterns or None) or set()
            self.steps = steps.of_dump(connection, dump.id, ranks=ranks)
        self._dumped = {(step.iteration, step.rank) for step in self.steps}
        self.iterations = sorted({step.iteration for step in self.steps} - {CONSTANT_ITERATION})
        self._outlooks: dict[int, _Outlook] = {}
        self._skips: dict[int, Skip] = {}
        self.step = lru_cache(_KEPT_STEPS)(self._step)
        self._records = lru_cache(_KEPT_WIRINGS)(self._load_records)
        self._constants = lru_cache(_KEPT_STEPS)(lambda rank: self._tensors(CONSTANT_ITERATION, rank))

    def screen(self, wanted: TensorFilter, span: Span) -> Screening:
        """Reads what is unread. Only the tensors that SQL cannot clear come into memory, a batch at a time."""
        for _ in self._summariser.read_ahead((None, batch) for batch in self._summariser.unread(wanted, span)):
            self._run.report_progress()
        found = Screening()
        while True:
            with self._catalog.reading() as connection:
                batch = tensors.find(connection, wanted, span, BATCH_TENSORS, Screen(overflowed=True))
            for tensor in self._summariser.summarised(batch):
                if flaws(tensor):
                    found.flawed_ranks.add(tensor.rank)
                elif not tensor.gone and (tensor.figures is None or tensor.figures.non_finite is None):
                    found.doubtful.append(tensor)
            if len(batch) < BATCH_TENSORS:
                return found
            span = Span(batch[-1].key, span.until)

    def skip(self, iteration: int) -> Skip | None:
        """Looks at the iterations on both sides, selected or not, for as long as they overflow too."""
        if iteration == CONSTANT_ITERATION or not self._outlook(iteration).overflow:
            return None
        if iteration not in self._skips:
            start = end = bisect_left(self.iterations, iteration)
            while start and self._outlook(self.iterations[start - 1]).overflow:
                start -= 1
            while end < len(self.iterations) and self._outlook(self.iterations[end]).overflow:
                end += 1
            members = self.iterations[start:end]
            followed = end < len(self.iterations)
            episode = Episode(
                [overflow for each in members if (overflow := self._outlook(each).overflow)],
                after_health=start > 0 and self.iterations[start - 1] >= 0,
                followed=followed,
                spoilt=followed and self._outlook(self.iterations[end]).starts_spoilt,
            )
            skipped = episode.skipped
            self._skips |= {each: Skip(place < skipped, episode) for place, each in enumerate(members)}
        return self._skips[iteration]

    def _outlook(self, iteration: int) -> _Outlook:
        if iteration not in self._outlooks:
            ranks = sorted(self.screen(self._everything, iteration_span(iteration)).flawed_ranks)
            overflows, starts_spoilt = [], False
            for rank in ranks:
                if fault := self.step(iteration, rank).first_fault():
                    overflows.append(overflow_of(fault.step))
                    starts_spoilt |= fault.kind == "parameter"
            self._outlooks[iteration] = _Outlook(Overflow.of_all(overflows), starts_spoilt)
        return self._outlooks[iteration]

    def _step(self, iteration: int, rank: int) -> Step:
        found = self._tensors(iteration, rank)
        with self._catalog.reading() as connection:
            used = {structures.of_folder(connection, folder) for folder in {tensor.folder for tensor in found}}
        records = {key: record for wiring in used if wiring for key, record in self._records(wiring).items()}
        constants = self._constants(rank) if iteration != CONSTANT_ITERATION and records else []
        self._run.report_progress()
        return Step(Flow(found, records, constants), self._set_aside, (iteration - 1, rank) in self._dumped)

    def _tensors(self, iteration: int, rank: int) -> list[IndexedTensor]:
        with self._catalog.reading() as connection:
            found = tensors.find(connection, self._everything, step_span(iteration, rank))
        return self._summariser.summarised(found)

    def _load_records(self, wiring: int) -> Records:
        with self._catalog.reading() as connection:
            return {
                (each.graph, each.name): each for each in structures.load(connection, self._everything.dump, wiring)
            }

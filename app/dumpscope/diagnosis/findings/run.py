"""Reads what the rules need of a dump: a history of each rank, and the operations of a few steps."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import takewhile

import numpy as np

from dumpscope.catalog.dumps import Registration
from dumpscope.diagnosis.findings import history_builder, subjects
from dumpscope.diagnosis.findings.history import History, Reading, Series
from dumpscope.diagnosis.findings.history_builder import HistoryBuilder
from dumpscope.diagnosis.findings.subjects import Kind, Subjects
from dumpscope.diagnosis.resumption import Resumption
from dumpscope.diagnosis.step_analysis import StepAnalyser
from dumpscope.errors import Unreadable
from dumpscope.formats.msprobe import adapter as msprobe
from dumpscope.formats.plain import Plain
from dumpscope.formats.recording import Recording, ranks
from dumpscope.formats.recording.light_steps import read_light_steps
from dumpscope.formats.records import CONSTANT_ITERATION
from dumpscope.graph.step_graph import StepGraph
from dumpscope.jobs.context import JobContext
from dumpscope.tensors import stats_columns

#: The series of all ranks together hold about this many tensors' figures.
_MOST_FIGURES = 2_000_000
_ROWS_PER_TASK = 20_000
_STEPS_WITH_OPERATIONS = 12
_RANKS_WITH_OPERATIONS = 2
_HARMED_ITERATIONS = 3
_HAVE_PROCESS_GROUP = {Recording.name: ranks.have_process_group, msprobe.Msprobe.name: msprobe.have_process_group}


class Run:
    """Some iterations of some ranks. A rank's history ends where a weight is NaN."""

    def __init__(
        self,
        context: JobContext,
        dump: Registration,
        analyser: StepAnalyser,
        steps: Sequence[tuple[int, int]],
        resumption: Resumption,
        stamps: Mapping[tuple[int, int], int],
    ) -> None:
        """Given the steps' `stamps`, it goes on from the resumption's histories, and leaves its own there."""
        self.is_recording = dump.format == Recording.name
        self.unreadable: list[str] = []
        self._context = context
        self._dump = dump
        self._analyser = analyser
        self._subjects = resumption.subjects
        self._kept, self._stamps = resumption.histories, stamps
        by_rank = defaultdict(list)
        for iteration, rank in sorted(steps):
            by_rank[rank].append(iteration)
        self.histories: list[History] = []
        stride = 0
        for rank, iterations in sorted(by_rank.items()):
            if stride := stride or self._stride(rank, iterations, len(steps)):
                builder = self._built(rank, iterations, history_builder.sample(iterations, stride))
                self.histories += [builder.history()] if builder.iterations else []
        for history in self.histories if dump.format == Plain.name else ():
            if analyser.sizes.get((CONSTANT_ITERATION, history.rank)):
                weights = self.series(history.rank, [CONSTANT_ITERATION], "weight")
                history.unnumbered = dict(zip(weights.names, weights.rms.ravel().tolist(), strict=True))
        ask = _HAVE_PROCESS_GROUP.get(dump.format or "") if len(self.histories) > 1 else None
        self.is_one_job = not ask or context.call(dump, ask)
        """False for processes that only ran side by side, or one after another."""

    def series(self, rank: int, iterations: Sequence[int], kind: Kind) -> Series:
        """For iterations that a history's sample may lack."""
        builder = history_builder.SeriesBuilder(kind)
        for reading in self._readings(rank, iterations):
            builder.add(reading)
        return builder.series()

    def readings_from(self, rank: int, first: int) -> list[Reading]:
        """A few steps, whatever their weights hold. Of a dump, whose later ones may be unread, only the first."""
        wanted = range(first, first + (_HARMED_ITERATIONS if self.is_recording else 1))
        iterations = [each for each in wanted if (each, rank) in self._analyser.sizes]
        return list((self._recorded if self.is_recording else self._dumped)(rank, iterations))

    def graph(self, iteration: int, rank: int) -> StepGraph:
        self._context.report_progress()
        return self._analyser.graph(iteration, rank)

    def iterations_with_operations(self, history: History) -> list[int]:
        """An even sample with the first and last three. Without operations, these have only modules."""
        found = history.trained_iterations or history.iterations.tolist()
        if self.is_recording:
            kept = set(self._context.call(self._dump, ranks.with_operations, history.rank))
            found = [each for each in found if each in kept] or found[-3:]
        between = np.linspace(0, len(found) - 1, _STEPS_WITH_OPERATIONS - 4).astype(int)
        return sorted({*found[:3], *found[-3:], *(found[place] for place in between)})

    def distinct_histories(self) -> list[History]:
        """Ranks that run the same program have as many tensors, and the first few of them stand for the rest."""
        alike = defaultdict(list)
        for history in self.histories:
            alike[self._analyser.sizes.get((int(history.iterations[0]), history.rank))].append(history)
        return [each for group in alike.values() for each in group[:_RANKS_WITH_OPERATIONS]]

    def _stride(self, rank: int, iterations: Sequence[int], steps: int) -> int:
        """A power of two, so that a longer run's sample is a part of a shorter one's. 0 if the rank has no figures."""
        first = next(self._readings(rank, iterations[:1]), None) or next(self._readings(rank, iterations), None)
        if not first:
            return 0
        figures = len(first.stats) if self.is_recording else sum(map(len, _rows_of(first.subjects)))
        return 1 << (math.ceil(max(figures, 1) * steps / _MOST_FIGURES) - 1).bit_length()

    def _built(self, rank: int, iterations: Sequence[int], sampled: set[int]) -> HistoryBuilder:
        digest, builder = self._kept.pop(rank, (0, HistoryBuilder(rank)))
        done = [each for each in iterations if builder.iterations and each <= builder.iterations[-1]]
        if digest != self._digest(rank, done):
            builder, done = HistoryBuilder(rank), []
        builder, unreadable = builder.keeping(sampled), len(self.unreadable)

        def keep() -> None:
            if self._stamps and builder.iterations and len(self.unreadable) == unreadable:
                taken = [each for each in iterations if each <= builder.iterations[-1]]
                self._kept[rank] = self._digest(rank, taken), builder.keeping(sampled)

        for reading in self._readings(rank, iterations[len(done) :]):
            if reading.iteration == iterations[-1] and not self.is_recording:  # it may be half written
                keep()
            builder.add(reading, reading.iteration in sampled)
        if rank not in self._kept:
            keep()
        return builder

    def _digest(self, rank: int, iterations: Sequence[int]) -> int:
        """A recording moves its light records between files, and never changes one. Another run has another first."""
        stamped = iterations[:1] if self.is_recording else iterations
        return hash((*iterations, *(self._stamps.get((each, rank)) for each in stamped)))

    def _readings(self, rank: int, iterations: Sequence[int]) -> Iterator[Reading]:
        readings = (self._recorded if self.is_recording else self._dumped)(rank, iterations)
        return takewhile(lambda each: not (each.stats["has_nan"][each.subjects.rows("weight")] == 1).any(), readings)

    def _recorded(self, rank: int, iterations: Sequence[int]) -> Iterator[Reading]:
        size = min((self._analyser.sizes.get((each, rank)) or 1 for each in iterations), default=1)
        count = max(_ROWS_PER_TASK // size, 1)
        batches = (iterations[start : start + count] for start in range(0, len(iterations), count))
        for some, steps in self._context.map(self._dump, ((each, read_light_steps, (rank, each)) for each in batches)):
            self._context.report_progress()
            for iteration, step in zip(some, steps, strict=True):
                if isinstance(step, Unreadable):
                    self.unreadable.append(step.detail)
                    continue
                structure, encodings = step.structure, step.encodings[step.encoding_of_row]
                if structure.digest not in self._subjects:
                    self._subjects[structure.digest] = subjects.of_recording(structure)
                own = self._subjects[structure.digest]
                yield Reading(iteration, own, step.stats, encodings, step.events, structure.stacks)

    def _dumped(self, rank: int, iterations: Sequence[int]) -> Iterator[Reading]:
        for iteration in iterations:
            graph = self.graph(iteration, rank)
            columns = graph.columns
            key = columns.layout or (columns.node_id.tobytes(), *columns.slot, *columns.io)
            if len(columns) and (columns.stats["size"] != stats_columns.UNKNOWN).any():
                if key not in self._subjects:
                    self._subjects[key] = subjects.of_dump(graph)
                yield Reading(iteration, self._subjects[key], columns.stats, columns.encoding)


def _rows_of(own: Subjects) -> Iterator[Sequence[int]]:
    return (own.rows(kind).tolist() for kind in ("weight", "gradient", "output"))

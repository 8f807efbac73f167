"""Reads what the rules need of a dump: a history of each rank, and the operations of a few steps."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

import numpy as np
from cachetools import LRUCache

from dumpscope.catalog.dumps import Registration
from dumpscope.diagnosis.findings import history_builder, subjects
from dumpscope.diagnosis.findings.history import History, Reading, Series
from dumpscope.diagnosis.findings.subjects import Kind, Subjects
from dumpscope.diagnosis.step_analysis import StepAnalyser
from dumpscope.errors import Unreadable
from dumpscope.formats.recording import Recording, ranks
from dumpscope.formats.recording.light_steps import read_light_steps
from dumpscope.graph.step_graph import StepGraph
from dumpscope.jobs.context import JobContext
from dumpscope.tensors import stats_columns

#: The series of all ranks together hold about this many tensors' figures.
_MOST_FIGURES = 2_000_000
_ROWS_PER_TASK = 20_000
_STEPS_WITH_OPERATIONS = 12
_RANKS_WITH_OPERATIONS = 2


class Run:
    """Some iterations of some ranks. A rank's history ends where a weight is NaN."""

    def __init__(
        self, context: JobContext, dump: Registration, analyser: StepAnalyser, steps: Sequence[tuple[int, int]]
    ) -> None:
        self.is_recording = dump.format == Recording.name
        self.unreadable: list[str] = []
        self._context = context
        self._dump = dump
        self._analyser = analyser
        self._subjects: LRUCache[Hashable, Subjects] = LRUCache(8)
        by_rank = defaultdict(list)
        for iteration, rank in sorted(steps):
            by_rank[rank].append(iteration)
        histories, stride = [], 0
        for rank, iterations in sorted(by_rank.items()):
            readings = self._readings(rank, iterations)
            if first := next(readings, None):
                figures = len(first.stats) if self.is_recording else sum(map(len, _rows_of(first.subjects)))
                stride = stride or math.ceil(max(figures, 1) * len(steps) / _MOST_FIGURES)
                histories.append(history_builder.build(rank, chain([first], readings), len(iterations), stride))
        self.histories = histories
        self.is_one_job = not self.is_recording or context.call(dump, ranks.have_process_group)
        """False for processes that only ran side by side."""

    def series(self, rank: int, iterations: Sequence[int], kind: Kind) -> Series:
        """For iterations that a history's sample may lack."""
        builder = history_builder.SeriesBuilder(kind)
        for reading in self._readings(rank, iterations):
            builder.add(reading)
        return builder.series()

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

    def _readings(self, rank: int, iterations: Sequence[int]) -> Iterator[Reading]:
        for reading in (self._recorded if self.is_recording else self._dumped)(rank, iterations):
            if (reading.stats["has_nan"][reading.subjects.rows("weight")] == 1).any():
                return
            yield reading

    def _recorded(self, rank: int, iterations: Sequence[int]) -> Iterator[Reading]:
        size = min(self._analyser.sizes.get((each, rank)) or 1 for each in iterations)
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

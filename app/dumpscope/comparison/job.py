"""The compare job: pairs, measures and judges step after step, and commits each with its checkpoint."""

import math
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np

from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.comparison import explanation, pair_queries, summary
from dumpscope.comparison.caveats import caveats, faults, nothing_paired
from dumpscope.comparison.compared_step import ComparedStep
from dumpscope.comparison.divergence import Limits
from dumpscope.comparison.drift import History, history_of
from dumpscope.comparison.judged_step import JudgedStep
from dumpscope.comparison.omissions import omissions
from dumpscope.comparison.pair_table import BASES, PAIRED_BY, STATUSES
from dumpscope.comparison.sides import ComparedSide
from dumpscope.comparison.step_comparer import StepComparer
from dumpscope.comparison.step_judgement import MeasuredStep, StepJudgement, judge_step, on_worker
from dumpscope.comparison.step_pairs import StepKey, StepPair, in_words, step_pairs
from dumpscope.comparison.suggestions import suggested_mapping
from dumpscope.comparison.tolerances import DEFAULT_JUMP
from dumpscope.errors import Invalid
from dumpscope.indexing import coverage_gaps
from dumpscope.jobs.context import JobContext, place_of
from dumpscope.jobs.tasks import LARGE_PARSE_BYTES, CpuBound
from dumpscope.model.arrays import Array
from dumpscope.model.base import Number, Record
from dumpscope.model.comparison import Comparison, ComparisonRequest
from dumpscope.model.select import Select, Spans, as_spans
from dumpscope.model.tensors import NO_OPERATION
from dumpscope.model.wording import counted
from dumpscope.nodes.source_lines import Sources
from dumpscope.nodes.stacks import source_frame
from dumpscope.tensors.indexed_tensor import IndexedTensor

# Judging a pair takes about as long as parsing this much JSON.
_BYTES_PER_PAIR = 800
# Each holds its columns in this process, which in any case prepares steps no faster than so many judge them.
_MOST_JUDGING = 4
_MOST_SENTENCES = 10


class _Checkpoint(Record):
    """How far a comparison has come. Catalogs store it by field name."""

    after: tuple[int, int, int] | None = None
    last_pair: int = 0
    result: Comparison = Comparison(first_divergence=None, matched=0, unmatched=0)
    divergence_at: tuple[int, int] | None = None
    """The iteration, and the place within its step, which tells a cause on one rank from its effect on another."""
    excess: Number = 0.0
    omitted: int = 0
    """Weights and outputs that were not compared, in the steps that both sides have."""
    omitted_names: list[str] = []
    misshaped: int = 0
    """Pairs whose shapes differ though those of the runs' inputs do not."""
    gaps: list[str] = []


class _Judging(NamedTuple):
    """A step that a worker is judging."""

    step_pair: StepPair
    step: JudgedStep
    task: ExitStack
    result: Callable[[], StepJudgement]


def _history(step: MeasuredStep) -> History:
    return history_of(step.differences, step.roles, step.left.io[step.left_rows] == "input")


def compare(context: JobContext) -> Comparison:
    return _Comparing(context).walk()


def _counted(codes: Array, meanings: Sequence[Any]) -> Counter[Any]:
    """How often each meaning other than None occurs."""
    return Counter({meanings[code]: count for code, count in Counter(codes.tolist()).items() if meanings[code]})


class _Comparing:
    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._request = request = ComparisonRequest.model_validate(context.job.request)
        self._checkpoint = _Checkpoint.model_validate_json(context.checkpoint or "{}")
        self._left = ComparedSide(context, request.left.dump, request)
        same = request.right.dump == request.left.dump
        self._right = self._left if same else ComparedSide(context, request.right.dump, request)
        self._step_pairs = step_pairs(request, self._left.steps, self._right.steps)
        self._judging: deque[_Judging] = deque()
        self._finished_tensors = 0
        self._limits = Limits(request.tolerance, request.jump or DEFAULT_JUMP)
        self._comparer = StepComparer(context, request, self._left, self._right, self._limits)

    def walk(self) -> Comparison:
        context, place = self._context, self._checkpoint
        if not any(step_pair.left and step_pair.right for step_pair in self._step_pairs):
            raise Invalid(
                f"The two sides have no selected step in common: the left dump has {in_words(self._left.steps)}, and "
                f"the right has {in_words(self._right.steps)}. Give each side an iteration and a rank that it has."
            )
        done = [step_pair for step_pair in self._step_pairs if place.after and step_pair.key <= place.after]
        context.progress.done, context.progress.total = (
            sum(map(self._size, done)),
            sum(map(self._size, self._step_pairs)),
        )
        self._finished_tensors = context.progress.done
        context.steps.done, context.steps.total = len(done), len(self._step_pairs)
        with context.committing():
            if place.after is None:
                context.coverage.unreadable = sum(coverage_gaps.count_unindexed(context, f) for f in self._filters())
        latest = {step_pair.left[1]: step_pair for step_pair in done if step_pair.left and step_pair.right}
        histories: dict[int, History] = {}
        try:
            for step_pair in self._step_pairs[len(done) :]:
                rank = step_pair.key[1]
                if rank in latest:  # after a restart; its errors were kept, so this reads nothing
                    histories[rank] = _history(self._measure(latest.pop(rank), History()).measured)
                history = self._start(step_pair, histories.get(rank, History()))
                if step_pair.left and step_pair.right:
                    histories[rank] = history
            self._finish_all_but(0)
        finally:
            for each in self._judging:
                each.task.close()
        return self._finished()

    def _start(self, step_pair: StepPair, history: History) -> History:
        """Returns what the step leaves behind for the next one of its rank. A worker judges a large step meanwhile."""
        step = self._measure(step_pair, history)
        measured = step.measured
        size = _BYTES_PER_PAIR * len(measured.places)
        if step.judgement or size < LARGE_PARSE_BYTES:
            self._finish_all_but(0)
            self._finish(step_pair, step, step.judgement or judge_step(measured, history, self._limits))
        else:
            task = ExitStack()
            started = self._context.started(self._left.dump, CpuBound(on_worker, size), measured, history, self._limits)
            self._judging.append(_Judging(step_pair, step, task, task.enter_context(started)))
            self._finish_all_but(max(min(self._context.worker_count, _MOST_JUDGING) - 1, 1))
        return _history(measured)

    def _finish_all_but(self, count: int) -> None:
        while len(self._judging) > count:
            step_pair, step, task, result = self._judging.popleft()
            with task:
                self._finish(step_pair, step, result())

    def _finish(self, step_pair: StepPair, judged: JudgedStep, judgement: StepJudgement) -> None:
        place, step = self._checkpoint, judged.step
        judged.judgement = judgement
        step.record(judgement)
        is_first = self._note_divergence(step_pair, judged, judgement)
        if step_pair.left and step_pair.right:
            summary.add_step(place.result, judged, self._note_gaps(judged), is_first or not place.divergence_at)
        self._finished_tensors += self._size(step_pair)
        self._context.progress.done = max(self._context.progress.done, self._finished_tensors)
        self._context.steps.done += 1
        self._commit(step_pair, step)

    def _size(self, step_pair: StepPair) -> int:
        return self._left.steps[step_pair.left] if step_pair.left else self._right.steps[step_pair.right or (0, 0)]

    def _filters(self) -> set[TensorFilter]:
        """Where a file that indexing could not use may hide a tensor to compare."""
        request, select = self._request, self._request.select or Select()

        def spans(*choices: int | None, otherwise: Spans | None) -> Spans | None:
            return next((((number, number),) for number in choices if number is not None), otherwise)

        sides = [(request.left, request.right), (request.right, request.left)]
        return {
            TensorFilter(
                side.dump,
                iterations=spans(side.iteration, other.iteration, otherwise=as_spans(select.iterations)),
                ranks=spans(
                    side.rank, None if side.dump == other.dump else other.rank, otherwise=as_spans(select.ranks)
                ),
            )
            for side, other in sides
        }

    def _measure(self, step_pair: StepPair, history: History) -> JudgedStep:
        def on_progress(count: int) -> None:
            progress = self._context.progress
            progress.done = min(progress.done + count, self._finished_tensors + self._size(step_pair))
            self._context.report_progress()

        return self._comparer.measured(step_pair, history, on_progress)

    def _note_divergence(self, step_pair: StepPair, judged: JudgedStep, of_step: StepJudgement) -> bool:
        """Says whether the step has the first so far."""
        place, step = self._checkpoint, judged.step
        place.excess = max(place.excess, of_step.excess)
        index, judgement = of_step.first_divergence or (0, None)
        if judgement is None or (place.divergence_at and place.divergence_at <= (step_pair.key[0], index)):
            return False
        before = self._left.node_before(judgement.reader), self._right.node_before(step.right_tensor(judgement.pair))
        found = judged.divergence or explanation.divergence(judgement, [record for record in before if record], judged)
        settings, frame = self._context.settings, source_frame(step.left.structure.get(found.node))
        found.source = Sources(place_of(settings, self._left.dump), settings.source_map).of(frame)
        place.result.first_divergence, place.divergence_at = found, (step_pair.key[0], index)
        return True

    def _note_gaps(self, judged: JudgedStep) -> list[list[IndexedTensor]]:
        """Gives each side's omissions."""
        place, result, step = self._checkpoint, self._checkpoint.result, judged.step
        place.gaps = list(dict.fromkeys(place.gaps + judged.gaps))[:_MOST_SENTENCES]
        result.notes = list(dict.fromkeys(result.notes + judged.notes))[:_MOST_SENTENCES]
        sides: list[list[IndexedTensor]] = [[], []] if judged.is_port or judged.gaps else omissions(step)
        if judged.inputs_differ:
            sides = [
                [each for each in side if each.io == "parameter" or each.op_type == NO_OPERATION] for side in sides
            ]
        else:
            place.misshaped += int(step.table.having("shape_mismatch").sum())
        place.omitted += sum(map(len, sides))
        place.omitted_names = place.omitted_names or [*dict.fromkeys(side[0].node for side in sides if side)]
        result.suggested_mapping = result.suggested_mapping or suggested_mapping(step, self._comparer.measurer)
        return sides

    def _commit(self, step_pair: StepPair, step: ComparedStep) -> None:
        place, rows = self._checkpoint, step.table.rows
        rows["id"] = place.last_pair + 1 + np.arange(len(rows))
        blocks = pair_queries.packed(self._context.job.id, step.table)
        with self._context.committing(place) as connection:
            pair_queries.add(connection, blocks)
            place.after, place.last_pair = step_pair.key, place.last_pair + len(rows)
            self._count(rows)

    def _count(self, rows: Array) -> None:
        result, coverage = self._checkpoint.result, self._context.coverage
        statuses, paired_by = _counted(rows["status"], STATUSES), _counted(rows["paired_by"], PAIRED_BY)
        result.statuses = dict(Counter(result.statuses) + statuses)
        result.paired_by = dict(Counter(result.paired_by) + paired_by)
        result.matched += paired_by.total()
        result.unmatched += len(rows) - paired_by.total()
        bases = _counted(rows["basis"], BASES)
        coverage.checked += bases.total() + statuses["undecided"]
        coverage.statistics_only += bases["statistics"] + statuses["undecided"]
        coverage.undecided += statuses["undecided"]
        coverage.unreadable += statuses["unreadable"]

    def _finished(self) -> Comparison:
        result = self._checkpoint.result
        lone: list[list[StepKey]] = [
            [step for step_pair in self._step_pairs if None in step_pair and (step := step_pair[side])]
            for side in (0, 1)
        ]
        mapping, used = self._comparer.mapping, self._left.used_ignores | self._right.used_ignores
        idle = mapping.idle(self._left.node_names(), self._right.node_names()) if mapping.rows else []
        unused = [each for each in self._request.ignore if each not in used]
        result.notes += caveats(self._context.coverage, lone[0], lone[1], idle, unused)
        if self._left.omits_constants or self._right.omits_constants:
            result.notes.append("Graph constants have no lasting names, so they are compared only as dumped inputs.")
        if self._left.dump.id == self._right.dump.id and all(each.left == each.right for each in self._step_pairs):
            result.notes.append("Each tensor was compared with itself. Give the sides different ranks or iterations.")
        result.passing_tolerance = explanation.passing(self._checkpoint.excess if result.first_divergence else math.inf)
        result.conclude(
            list(faults(result, self._checkpoint.misshaped)),
            [*coverage_gaps.of_job(self._context, self._filters()), *self._gaps(*lone)],
        )
        if not result.matched and not self._checkpoint.gaps:
            self._context.partial_result = result
            raise Invalid(nothing_paired(result))
        return result

    def _gaps(self, left_alone: list[StepKey], right_alone: list[StepKey]) -> Iterator[str]:
        yield from self._checkpoint.gaps
        for side, steps in ("left", left_alone), ("right", right_alone):
            if steps:
                yield f"Only the {side} side has {in_words(steps)}. Select the steps that both have."
        place, coverage = self._checkpoint, self._context.coverage
        if place.omitted:
            yield (
                f"{counted(place.omitted, 'tensor')} of weights or results could not be compared, such as "
                f"{' and '.join(place.omitted_names)}. If the sides name them differently, give a mapping; "
                "otherwise select the nodes or roles that both have."
            )
        elif not place.gaps and coverage.checked == coverage.undecided:
            yield "No pair could be compared. Record values, or widen the selection."

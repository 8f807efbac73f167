"""The check job: walks the watched tensors in execution order, and commits hits together with its checkpoint."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import takewhile
from typing import cast

from dumpscope.catalog import nodes, steps, tensor_rows, tensors
from dumpscope.catalog.selection import JobSelection
from dumpscope.catalog.steps import StepTotals
from dumpscope.catalog.summaries import Unread
from dumpscope.catalog.tensor_filters import EVERYTHING, Span, step_span
from dumpscope.checks import evaluation, hit_queries, verdict, watchpoint_queries
from dumpscope.checks.checkpoint import CheckPlan
from dumpscope.checks.evaluation import Evaluation, Evaluator
from dumpscope.checks.expectations import Expectations
from dumpscope.checks.repeats import MOST_ALIKE, RepeatLimit
from dumpscope.checks.rules import Rule
from dumpscope.formats.plain.adapter import Plain
from dumpscope.formats.records import CONSTANT_ITERATION
from dumpscope.indexing import coverage_gaps
from dumpscope.indexing.freshness import FreshDump
from dumpscope.jobs.batches import BATCH_TENSORS
from dumpscope.jobs.context import JobContext
from dumpscope.model.jobs import CheckRequest, CheckResult
from dumpscope.model.select import LARGEST, Select, within
from dumpscope.model.watchpoints import Watchpoint
from dumpscope.storage.thread_pool import Inline, ThreadPool
from dumpscope.tensors.indexed_tensor import Key

_WINDOW_TENSORS = 50_000

#: Consecutive steps, and whether any of their tensors is unread.
_Window = tuple[Span, bool]
#: What a batch gave, its end, how many tensors it covers, and how many of those have statistics only.
_Judged = tuple[Evaluation, Key, int, int]


def check(context: JobContext) -> CheckResult:
    plan = CheckPlan.model_validate_json(cast(str, context.checkpoint))
    select = CheckRequest.model_validate(context.job.request).select or Select()
    with context.catalog.reading() as connection:
        revisions = watchpoint_queries.as_they_were(connection, plan.revision_ids)
    looks_around = _looks_back(revisions.values()) or any(each.excuse_expected for each in revisions.values())
    with FreshDump(context, context.job.dump, None if looks_around else select.iterations) as fresh:
        return _Check(context, fresh, plan, select, revisions).walk()


def _looks_back(watchpoints: Iterable[Watchpoint]) -> bool:
    return any(Rule(each.condition, each.parameters).lookback for each in watchpoints)


def _windows(every: Sequence[StepTotals], chosen: set[tuple[int, int]]) -> Iterator[_Window]:
    """Cuts the chosen steps into windows of bounded size."""
    window: list[StepTotals] = []
    size = 0
    for step in (*every, None):
        taken = step is not None and (step.iteration, step.rank) in chosen
        if window and (not taken or size >= _WINDOW_TENSORS):
            span = Span(step_span(*window[0][:2]).after, step_span(*window[-1][:2]).until)
            yield span, any(each.summarised < each.tensors for each in window)
            window, size = [], 0
        if step and taken:
            window.append(step)
            size += step.tensors


def _joined(spans: Sequence[Span]) -> list[Span]:
    """Merges the spans that touch."""
    joined = [spans[0]]
    for span in spans[1:]:
        if joined[-1].until == span.after:
            joined[-1] = Span(joined[-1].after, span.until)
        else:
            joined.append(span)
    return joined


def _indexed_run(rest: Sequence[tuple[int, int]], fresh: FreshDump) -> list[tuple[int, int]]:
    """The first steps, for as long as they are indexed and their iterations rise."""
    return list(takewhile(lambda step: step[0] >= rest[0][0] and not fresh.is_pending(step[0]), rest))


class _Check:
    def __init__(
        self,
        context: JobContext,
        fresh: FreshDump,
        plan: CheckPlan,
        select: Select,
        revisions: Mapping[int, Watchpoint],
    ) -> None:
        self._context = context
        self._catalog = context.catalog
        self._fresh = fresh
        self._plan = plan
        self._revisions = revisions
        self._selection = JobSelection(fresh.dump.id, select)
        self._expectations = Expectations(context, fresh)
        self._repeats = RepeatLimit(plan.listed, self._stored_hits)
        self._unnumbered_last = fresh.dump.format == Plain.name
        self._step_ends: list[Key] = []
        self._due = 0
        """How many tensors the iterations so far had when the check came to them."""
        self._resolve()

    def walk(self) -> CheckResult:
        context = self._context
        # A batch is stored while the next is judged: SQLite's share of either leaves the interpreter to the other.
        with Inline() if context.settings.debug else ThreadPool(1) as storing:
            stored = storing.submit(lambda: None)
            try:
                for judged in (each for windows in self._indexed_windows() for each in self._judged(windows)):
                    stored.result()
                    stored = storing.submit(self._commit, *judged)
            finally:
                stored.result()
        if context.job.following:
            with context.committing() as connection:
                steps.finish_checking(connection, context.job.dump)
        else:
            # Indexing may have found files cut or gone meanwhile, and taken their tensors out of the way ahead.
            lost = coverage_gaps.count_unindexed(context, self._selected) - context.coverage.unreadable
            context.coverage.unreadable += max(self._due - context.progress.done, lost, 0)
        context.progress.done = context.progress.total = max(self._due, context.progress.done)
        context.steps.done = context.steps.total = len(self._step_ends)
        return verdict.concluded(context, self._plan, self._selected, self._watches)

    def _resolve(self) -> None:
        """Matches the selection and the targets against the nodes, at first and whenever the dump has gained some."""
        dump = self._fresh.dump
        with self._catalog.reading() as connection:
            self._newest_node = nodes.newest(connection)
            self._selected = self._selection.current(connection)
        self._watches = evaluation.resolve(self._catalog, dump.id, self._revisions)
        self._wanted = evaluation.watched(self._selected, self._watches)
        self._evaluator = Evaluator(self._context, dump, self._watches, self._expectations, self._repeats)

    def _chosen(self, known: Iterable[tuple[int, int]]) -> set[tuple[int, int]]:
        if self._plan.steps is not None:
            return set(self._plan.steps).intersection(known)
        wanted = self._selection.steps
        return {step for step in known if within(step[0], wanted.iterations) and within(step[1], wanted.ranks)}

    def _indexed_windows(self) -> Iterator[list[_Window]]:
        """The steps to check, as many at a time as are indexed."""
        fresh, dump = self._fresh, self._fresh.dump.id
        with self._catalog.reading() as connection:
            rest = sorted(self._chosen([step[:2] for step in steps.of_dump(connection, dump)] + [*fresh.pending_steps]))
        if rest and self._selection.steps.iterations and _looks_back(self._revisions.values()):
            fresh.index_before(rest[-1][0])
        rest.sort(key=lambda step: self._in_walk(step_span(*step).until))
        self._count_unindexed()
        while rest:
            fresh.index(rest[0][0])
            ready = _indexed_run(rest, fresh)
            rest = rest[len(ready) :]
            if rest:
                fresh.index_next_meanwhile(rest[0][0] - 1)
            self._count_unindexed()
            with self._catalog.reading() as connection:
                gained_nodes = nodes.newest(connection) != self._newest_node
            if gained_nodes:
                self._resolve()
            with self._catalog.reading() as connection:
                every = steps.of_dump(connection, dump, ((ready[0][0], ready[-1][0]),))
                chosen = self._chosen(step[:2] for step in every)
                windows = list(_windows(every, chosen))
                self._due += sum(tensors.count(connection, self._wanted, span)[0] for span, _ in windows)
            self._step_ends += [self._in_walk(step_span(*step).until) for step in sorted(chosen)]
            self._context.steps.total = len(self._step_ends) + len(rest)
            self._context.progress.total = self._due * self._context.steps.total // max(len(self._step_ends), 1)
            yield windows

    def _in_walk(self, key: Key) -> Key:
        """The place of a key in the walk. A plain file with no iteration, such as a final model, comes last."""
        return (LARGEST, *key[1:]) if self._unnumbered_last and key[0] == CONSTANT_ITERATION else key

    def _count_unindexed(self) -> None:
        count = coverage_gaps.count_unindexed(self._context, self._selected)
        if count > self._plan.unindexed:
            with self._context.committing(self._plan):
                self._context.coverage.unreadable += count - self._plan.unindexed
                self._plan.unindexed = count

    def _stored_hits(self, revision: int, met: bool) -> int:
        """Following checks a run in many jobs, which count as one."""
        if not self._context.job.following:
            return 0
        with self._catalog.reading() as connection:
            return hit_queries.count_up_to(connection, self._context.job.dump, revision, met, MOST_ALIKE)

    def _spans_to_read(self, windows: Sequence[_Window]) -> Iterator[tuple[Span, Unread]]:
        """Consecutive spans, each with the batch of its tensors that must be read first."""
        resumed = self._plan.after or EVERYTHING.after
        for window, has_unread in windows:
            if self._in_walk(window.until) <= resumed:
                continue
            after = max(self._in_walk(window.after), resumed)
            after = (min(after[0], window.until[0]), *after[1:])
            if has_unread and self._evaluator.reads_values:
                for batch in self._evaluator.summariser.unread(self._wanted, Span(after, window.until)):
                    yield Span(after, batch.keys[-1]), batch
                    after = batch.keys[-1]
            if after < window.until:
                yield Span(after, window.until), Unread((), ())

    def _judged(self, windows: Sequence[_Window]) -> Iterator[_Judged]:
        evaluator, wanted = self._evaluator, self._wanted
        for spans, _ in evaluator.summariser.read_ahead(self._spans_to_read(windows)):
            for after, until in _joined(spans):
                while after < until:
                    with self._catalog.reading() as connection:
                        found = tensors.find(connection, wanted, Span(after, until), BATCH_TENSORS, evaluator.screens)
                        end = found[-1].key if len(found) == BATCH_TENSORS else until
                        counts = tensors.count(connection, wanted, Span(after, end))
                    yield evaluator.judge(found), end, *counts
                    after = end

    def _commit(self, evaluated: Evaluation, end: Key, count: int, statistics_only: int) -> None:
        context, result = self._context, self._plan.result
        with context.committing(self._plan) as connection:
            recorded = hit_queries.record(
                connection, context.job.dump, context.job.id, evaluated.new_hits, only_new=context.job.following
            )
            tensor_rows.add_copies(connection, list(evaluated.without_values.values()))
            steps.mark_waiting(connection, context.job.dump, evaluated.waiting)
            met = sum(new_hit.met for new_hit in recorded)
            result.hits += met
            result.undecided += len(recorded) - met
            result.repeated_hits += evaluated.repeated[True]
            result.repeated_undecided += evaluated.repeated[False]
            result.set_aside = dict(Counter(result.set_aside) + evaluated.set_aside)
            for (watchpoint, obstacle, harmless), number in evaluated.obstacles.items():
                counts = (self._plan.not_applicable if harmless else self._plan.undecided).setdefault(watchpoint, {})
                counts[obstacle] = counts.get(obstacle, 0) + number
            self._plan.after, self._plan.listed = self._in_walk(end), evaluated.listed
            context.steps.done = bisect_right(self._step_ends, self._plan.after)
            context.progress.done += count
            context.progress.total = max(context.progress.total, context.progress.done)
            context.coverage.checked += count - len(evaluated.unreadable)
            context.coverage.statistics_only += statistics_only
            context.coverage.unreadable += len(evaluated.unreadable)
            context.coverage.undecided += len(evaluated.undecided - evaluated.unreadable)

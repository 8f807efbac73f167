"""The check job: walks the watched tensors in execution order, and commits hits together with its place."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any, cast

from dumpscope.catalog import selection, steps, tensors
from dumpscope.catalog.cursors import Paging
from dumpscope.catalog.steps import StepTotals
from dumpscope.catalog.summaries import Unread
from dumpscope.catalog.tensors import EVERYTHING, Span, TensorFilter, step_span
from dumpscope.checks import evaluation, hit_queries, watchpoint_queries
from dumpscope.checks.evaluation import Evaluation, Evaluator, ResolvedWatchpoint
from dumpscope.checks.hit_queries import HitFilter
from dumpscope.checks.rules import Rule
from dumpscope.checks.targets import Scope
from dumpscope.indexing import coverage_gaps
from dumpscope.indexing.freshness import current_dump
from dumpscope.jobs.batches import BATCH_TENSORS
from dumpscope.jobs.context import JobContext
from dumpscope.model.base import Record
from dumpscope.model.jobs import CheckRequest, CheckResult
from dumpscope.model.select import Numbers, Select, listed, overlap, within
from dumpscope.model.watchpoints import OBSTACLES, Hit, Obstacle, Watchpoint
from dumpscope.model.wording import counted
from dumpscope.storage.thread_pool import Inline, ThreadPool
from dumpscope.tensors.indexed_tensor import Key

_WINDOW_TENSORS = 50_000
_MOST_NAMED_WATCHPOINTS = 10
_NARROW = "Narrow its targets, or make it optional."
_DIAGNOSE = "Diagnose the dump; if those values are masks, give the watchpoint excuse_expected."
_WAYS_OUT = {"nan": _DIAGNOSE, "inf": _DIAGNOSE, "no_values": "Record values, or use another condition."}


class CheckPlan(Record):
    """A check's checkpoint. It starts with the revisions that were current when the check was asked for."""

    revision_ids: list[int]
    steps: list[tuple[int, int]] | None = None
    """When following: the iterations and ranks to check."""
    after: Key | None = None
    unindexed: int = 0
    """How many files were unusable when the check began."""
    result: CheckResult = CheckResult()
    undecided: dict[int, dict[Obstacle, int]] = {}
    """By watchpoint and cause: how many tensors it should have judged, and could not."""
    not_applicable: dict[int, dict[Obstacle, int]] = {}
    """Likewise, the tensors of which it had nothing to ask, such as those of a first iteration."""


def check(context: JobContext) -> CheckResult:
    return _Check(context).walk()


def _iterations_read(select: Select | None, revisions: Iterable[Watchpoint]) -> Numbers | None:
    """The selected ones, unless some watchpoint also looks at the iterations around them."""
    looks_around = any(each.excuse_expected or Rule(each.condition, each.parameters).lookback for each in revisions)
    return None if select is None or looks_around else select.iterations


def _watched(selected: TensorFilter, watches: Sequence[ResolvedWatchpoint]) -> TensorFilter:
    """The selected tensors that some watchpoint watches, less the selection's iterations and ranks."""
    scope = Scope()
    for watch in watches:
        scope.include(watch.scope)
    given = [set(each) for each in (selected.nodes, scope.nodes) if each is not None]
    wanted = TensorFilter(selected.dump, set.intersection(*given) if given else None)
    limits = scope.uniform
    if limits is None or limits.min_elements:
        return wanted._replace(admits=scope.admits)
    fields: dict[str, Any] = limits._asdict()
    del fields["min_elements"]
    return wanted._replace(**fields)


def _windows(every: Sequence[StepTotals], chosen: set[tuple[int, int]]) -> Iterator[tuple[Span, bool]]:
    """Runs of chosen steps of bounded size, each with whether any of its tensors is unread."""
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
    joined = [spans[0]]
    for span in spans[1:]:
        joined[-1:] = [Span(joined[-1].after, span.until)] if joined[-1].until == span.after else [joined[-1], span]
    return joined


def _by_cause(counts: Mapping[Obstacle, int]) -> str:
    return f"{counted(sum(counts.values()), 'tensor')} ({', '.join(OBSTACLES[cause] for cause in counts)})"


class _Check:
    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._catalog = context.catalog
        self._plan = CheckPlan.model_validate_json(cast(str, context.checkpoint))
        select = CheckRequest.model_validate(context.job.request).select
        with self._catalog.reading() as connection:
            revisions = watchpoint_queries.as_they_were(connection, self._plan.revision_ids)
        dump = current_dump(context, context.job.dump, _iterations_read(select, revisions.values()))
        watches = self._watches = evaluation.resolve(self._catalog, dump.id, revisions)
        with self._catalog.reading() as connection:
            selected = selection.selected(connection, dump.id, select)
            self._selected = selected
            self._wanted = _watched(selected, watches)
            every = steps.of_dump(connection, dump.id)
            chosen = {
                s[:2] for s in every if within(s.iteration, selected.iterations) and within(s.rank, selected.ranks)
            }
            self._windows = list(_windows(every, chosen if self._plan.steps is None else set(self._plan.steps)))
            if self._plan.after is None:
                context.coverage.unreadable = self._plan.unindexed = coverage_gaps.count_unindexed(context, selected)
                context.progress.total = sum(
                    tensors.count(connection, self._wanted, span)[0] for span, _ in self._windows
                )
                self._plan.result.unmatched = [watch.watchpoint.id for watch in watches if watch.scope.nodes == set()]
                self._plan.result.inert = [watch.watchpoint.id for watch in watches if watch.rule.inert]
        self._evaluator = Evaluator(context, dump, watches)
        self._screen = self._evaluator.screen

    def walk(self) -> CheckResult:
        # A batch is stored while the next is judged: SQLite's share of either leaves the interpreter to the other.
        with Inline() if self._context.settings.debug else ThreadPool(1) as storing:
            stored = storing.submit(lambda: None)
            try:
                for judged in self._judged():
                    stored.result()
                    stored = storing.submit(self._commit, *judged)
            finally:
                stored.result()
        context = self._context
        if context.job.following:
            with context.committing() as connection:
                steps.finish_checking(connection, context.job.dump)
        else:
            # Indexing may have found files cut or gone meanwhile, and taken their tensors out of the way ahead.
            lost = coverage_gaps.count_unindexed(context, self._selected) - self._plan.unindexed
            context.coverage.unreadable += max(context.progress.total - context.progress.done, lost - self._unread, 0)
        context.progress.done = context.progress.total
        result = self._plan.result
        result.conclude(list(self._hits_in_words()), self._gaps())
        return result

    def _hits_in_words(self) -> Iterator[str]:
        if count := self._plan.result.hits:
            with self._catalog.reading() as connection:
                wanted = HitFilter(TensorFilter(self._context.job.dump), self._context.job.id, True, None, None)
                first = Hit.model_validate_json(hit_queries.listing(connection, wanted, Paging(1)).items[0])
            yield f"{counted(count, 'hit')}; the first is {first.name!r} on {first.tensor.node}."

    def _gaps(self) -> list[str]:
        context = self._context
        found = coverage_gaps.of_job(context, [self._selected])
        if not self._watches:
            return [*found, "The check was given no watchpoint. Name some, or leave the list out."]
        required = [watch for watch in self._watches if not watch.watchpoint.optional]
        if context.coverage.checked or any(watch.watchpoint.targets is not None for watch in required):
            found += islice(filter(None, map(self._shortfall, required)), _MOST_NAMED_WATCHPOINTS)
        if not found and not context.coverage.checked:
            found.append(coverage_gaps.nothing_checked(context))
        if not found and not required and context.coverage.checked == context.coverage.undecided:
            found.append("Nothing could be decided from what this dump holds. Record values, or use other conditions.")
        return found

    def _shortfall(self, watch: ResolvedWatchpoint) -> str | None:
        """Why a watchpoint's silence proves nothing."""
        watchpoint = watch.watchpoint
        title = f"The watchpoint {watchpoint.name!r}"
        if watch.rule.inert:
            return f"{title} has no threshold, so nothing can meet it. Give it a parameter."
        if undecided := self._plan.undecided.get(watchpoint.id):
            return f"{title} could not judge {_by_cause(undecided)}. {_WAYS_OUT.get(next(iter(undecided)), _NARROW)}"
        if self._context.job.following:  # it has checked only the steps that changed
            return None
        skipped = self._plan.not_applicable.get(watchpoint.id, {})
        wanted = _watched(self._selected, [watch])
        wanted = wanted._replace(
            iterations=overlap(wanted.iterations, self._selected.iterations),
            ranks=overlap(wanted.ranks, self._selected.ranks),
        )
        with self._catalog.reading() as connection:
            if tensors.exceed(connection, wanted, sum(skipped.values())):
                return None
            names = [name for target in watchpoint.targets or () for name in listed(target.node) or ()]
            hint = selection.spelling_hint(connection, wanted.dump, names)
        if skipped:
            return f"{title} could judge none of its {_by_cause(skipped)}. Widen the selection, or dump more."
        return f"{title} selects no tensor, so it checked nothing.{hint or ' Check its targets and the selection.'}"

    @property
    def _unread(self) -> int:
        return self._context.coverage.unreadable - self._plan.unindexed

    def _stretches(self) -> Iterator[tuple[Span, Unread]]:
        """Consecutive spans, each with the batch of its tensors that must be read first."""
        resumed = self._plan.after or EVERYTHING.after
        for window, has_unread in self._windows:
            after = max(window.after, resumed)
            if has_unread and self._evaluator.reads_values:
                for batch in self._evaluator.summariser.unread(self._wanted, Span(after, window.until)):
                    yield Span(after, batch.keys[-1]), batch
                    after = batch.keys[-1]
            if after < window.until:
                yield Span(after, window.until), Unread((), ())

    def _judged(self) -> Iterator[tuple[Evaluation, Key, int, int]]:
        """For each batch of candidates: what `_commit` takes."""
        for spans, _ in self._evaluator.summariser.read_ahead(self._stretches()):
            for after, until in _joined(spans):
                while after < until:
                    with self._catalog.reading() as connection:
                        found = tensors.find(connection, self._wanted, Span(after, until), BATCH_TENSORS, self._screen)
                        end = found[-1].key if len(found) == BATCH_TENSORS else until
                        counts = tensors.count(connection, self._wanted, Span(after, end))
                    yield self._evaluator.judge(found), end, *counts
                    after = end

    def _commit(self, evaluated: Evaluation, end: Key, count: int, statistics_only: int) -> None:
        context, result = self._context, self._plan.result
        with context.committing(self._plan) as connection:
            recorded = hit_queries.record(
                connection, context.job.dump, context.job.id, evaluated.new_hits, only_new=context.job.following
            )
            steps.mark_waiting(connection, context.job.dump, evaluated.waiting)
            met = sum(new_hit.met for new_hit in recorded)
            result.hits += met
            result.undecided += len(recorded) - met
            result.set_aside = dict(Counter(result.set_aside) + evaluated.set_aside)
            for (watchpoint, obstacle, harmless), number in evaluated.obstacles.items():
                counts = (self._plan.not_applicable if harmless else self._plan.undecided).setdefault(watchpoint, {})
                counts[obstacle] = counts.get(obstacle, 0) + number
            self._plan.after = end
            context.progress.done += count
            context.progress.total = max(context.progress.total, context.progress.done)
            context.coverage.checked += count - len(evaluated.unreadable)
            context.coverage.statistics_only += statistics_only
            context.coverage.unreadable += len(evaluated.unreadable)
            context.coverage.undecided += len(evaluated.undecided - evaluated.unreadable)

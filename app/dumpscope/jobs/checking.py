"""The check job: walks the watched tensors in execution order, and commits hits together with its place."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, cast

from dumpscope.analysis.targets import Scope
from dumpscope.catalog import hits, steps, tensors
from dumpscope.catalog.steps import Step
from dumpscope.catalog.summaries import Unread
from dumpscope.catalog.tensors import EVERYTHING, Span, TensorFilter, step_span
from dumpscope.jobs import judging, selection
from dumpscope.jobs.batches import BATCH_TENSORS
from dumpscope.jobs.freshness import current_dump
from dumpscope.jobs.judging import Judge, Judgement, Watch
from dumpscope.jobs.run import Run
from dumpscope.jobs.threads import Inline, Threads
from dumpscope.model.base import Record
from dumpscope.model.jobs import CheckRequest, CheckResult
from dumpscope.model.select import within
from dumpscope.tensors.indexed import Key

_WINDOW_TENSORS = 50_000


class CheckPlan(Record):
    """A check's checkpoint. It starts with the revisions that were current when the check was asked for."""

    revision_ids: list[int]
    steps: list[tuple[int, int]] | None = None
    """When following: the iterations and ranks to check."""
    after: Key | None = None
    unindexed: int = 0
    """How many files were unusable when the check began."""
    result: CheckResult = CheckResult()


def check(run: Run) -> CheckResult:
    return _Check(run).walk()


def _watched(selected: TensorFilter, watches: Sequence[Watch]) -> TensorFilter:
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


def _windows(every: Sequence[Step], chosen: set[tuple[int, int]]) -> Iterator[tuple[Span, bool]]:
    """Runs of chosen steps of bounded size, each with whether any of its tensors is unread."""
    run: list[Step] = []
    size = 0
    for step in (*every, None):
        taken = step is not None and (step.iteration, step.rank) in chosen
        if run and (not taken or size >= _WINDOW_TENSORS):
            span = Span(step_span(*run[0][:2]).after, step_span(*run[-1][:2]).until)
            yield span, any(each.summarised < each.tensors for each in run)
            run, size = [], 0
        if step and taken:
            run.append(step)
            size += step.tensors


def _joined(spans: Sequence[Span]) -> list[Span]:
    joined = [spans[0]]
    for span in spans[1:]:
        joined[-1:] = [Span(joined[-1].after, span.until)] if joined[-1].until == span.after else [joined[-1], span]
    return joined


class _Check:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._catalog = run.catalog
        self._plan = CheckPlan.model_validate_json(cast(str, run.checkpoint))
        dump = current_dump(run, run.job.dump)
        with self._catalog.reading() as connection:
            selected = selection.selected(connection, dump.id, CheckRequest.model_validate(run.job.request).select)
            watches = judging.resolve(connection, dump.id, self._plan.revision_ids)
            self._selected = selected
            self._wanted = _watched(selected, watches)
            every = steps.of_dump(connection, dump.id)
            chosen = {
                s[:2] for s in every if within(s.iteration, selected.iterations) and within(s.rank, selected.ranks)
            }
            self._windows = list(_windows(every, chosen if self._plan.steps is None else set(self._plan.steps)))
            if self._plan.after is None:
                run.coverage.unreadable = self._plan.unindexed = selection.unindexed(run, connection, selected)
                run.progress.total = sum(tensors.count(connection, self._wanted, span)[0] for span, _ in self._windows)
                self._plan.result.unmatched = [watch.watchpoint.id for watch in watches if watch.scope.nodes == set()]
                self._plan.result.inert = [watch.watchpoint.id for watch in watches if watch.rule.inert]
        self._judge = Judge(run, dump, watches)
        self._screen = self._judge.screen

    def walk(self) -> CheckResult:
        # A batch is stored while the next is judged: SQLite's share of either leaves the interpreter to the other.
        with Inline() if self._run.settings.debug else Threads(1) as storing:
            stored = storing.submit(lambda: None)
            try:
                for judged in self._judged():
                    stored.result()
                    stored = storing.submit(self._commit, *judged)
            finally:
                stored.result()
        run = self._run
        if run.job.following:
            with run.committing() as connection:
                steps.settle_news(connection, run.job.dump)
        else:
            # Indexing may have found files cut or gone meanwhile, and taken their tensors out of the way ahead.
            with self._catalog.reading() as connection:
                spoilt = selection.unindexed(run, connection, self._selected) - self._plan.unindexed
            run.coverage.unreadable += max(run.progress.total - run.progress.done, spoilt - self._unread, 0)
        run.progress.done = run.progress.total
        return self._plan.result

    @property
    def _unread(self) -> int:
        return self._run.coverage.unreadable - self._plan.unindexed

    def _stretches(self) -> Iterator[tuple[Span, Unread]]:
        """Consecutive spans, each with the batch of its tensors that must be read first."""
        resumed = self._plan.after or EVERYTHING.after
        for window, has_unread in self._windows:
            after = max(window.after, resumed)
            if has_unread and self._judge.reads_values:
                for batch in self._judge.summariser.unread(self._wanted, Span(after, window.until)):
                    yield Span(after, batch.keys[-1]), batch
                    after = batch.keys[-1]
            if after < window.until:
                yield Span(after, window.until), Unread((), ())

    def _judged(self) -> Iterator[tuple[Judgement, Key, int, int]]:
        """For each batch of candidates: what `_commit` takes."""
        for spans, _ in self._judge.summariser.read_ahead(self._stretches()):
            for after, until in _joined(spans):
                while after < until:
                    with self._catalog.reading() as connection:
                        found = tensors.find(connection, self._wanted, Span(after, until), BATCH_TENSORS, self._screen)
                        end = found[-1].key if len(found) == BATCH_TENSORS else until
                        counts = tensors.count(connection, self._wanted, Span(after, end))
                    yield self._judge.judge(found), end, *counts
                    after = end

    def _commit(self, judgement: Judgement, end: Key, count: int, statistics_only: int) -> None:
        run, result = self._run, self._plan.result
        with run.committing(self._plan) as connection:
            listed = hits.record(connection, run.job.dump, run.job.id, judgement.findings, only_new=run.job.following)
            steps.mark_waiting(connection, run.job.dump, judgement.waiting)
            met = sum(finding.met for finding in listed)
            result.hits += met
            result.undecided += len(listed) - met
            result.set_aside = dict(Counter(result.set_aside) + judgement.set_aside)
            self._plan.after = end
            run.progress.done += count
            run.progress.total = max(run.progress.total, run.progress.done)
            run.coverage.checked += count - len(judgement.unreadable)
            run.coverage.statistics_only += statistics_only
            run.coverage.unreadable += len(judgement.unreadable)
            run.coverage.undecided += len(judgement.undecided - judgement.unreadable)

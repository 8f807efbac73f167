"""The summarise job: reads each selected tensor that has no summary yet, and judges nothing."""

from dumpscope.catalog import selection, tensors
from dumpscope.catalog.screens import Screen
from dumpscope.catalog.tensor_filters import EVERYTHING, Span, TensorFilter
from dumpscope.indexing import coverage_gaps
from dumpscope.indexing.freshness import FreshDump
from dumpscope.indexing.summariser import Summariser
from dumpscope.jobs.context import JobContext
from dumpscope.model.jobs import SummariseRequest, SummariseResult
from dumpscope.model.select import Select, as_spans, listed, within
from dumpscope.tensors import stats_columns


def summarise(context: JobContext) -> SummariseResult:
    request = SummariseRequest.model_validate(context.job.request)
    select = request.select or Select()
    context.restart()
    with FreshDump(context, context.job.dump, select.iterations) as fresh:
        iterations = as_spans(select.iterations)
        for iteration in sorted({iteration for iteration, _ in fresh.pending_steps}):
            if within(iteration, iterations):
                fresh.index(iteration)
    with context.catalog.reading() as connection:
        nodes = selection.node_ids(connection, fresh.dump.id, listed(select.node), op_types=request.op_type)
        wanted = TensorFilter(
            fresh.dump.id, nodes, iterations, as_spans(select.ranks), ios=request.io, roles=request.role
        )
        context.progress.total, statistics_only = tensors.count(connection, wanted)
    unindexed = coverage_gaps.count_unindexed(context, wanted)
    _read(context, Summariser(context, fresh.dump), wanted)
    non_finite, unread = _count_unusual(context, wanted)

    context.progress.done = context.progress.total
    coverage = context.coverage
    coverage.checked, coverage.statistics_only = context.progress.total - unread, statistics_only
    coverage.unreadable = unindexed + unread
    gaps = coverage_gaps.of_job(context, [wanted])
    if not gaps and not coverage.checked:
        gaps = ["No tensor matches. Widen the selection."]
    return SummariseResult(tensors=coverage.checked, non_finite=non_finite, gaps=gaps)


def _read(context: JobContext, summariser: Summariser, wanted: TensorFilter) -> None:
    after = EVERYTHING.after
    for ends, failed in summariser.read_ahead((each.keys[-1], each) for each in summariser.unread(wanted, EVERYTHING)):
        with context.catalog.reading() as connection:
            context.progress.done += tensors.count(connection, wanted, Span(after, ends[-1]))[0]
            unreadable = list(tensors.by_id(connection, failed).values())
        summariser.summarised(unreadable)  # tries again, and makes a problem of each failure
        context.report_progress()
        after = ends[-1]


def _count_unusual(context: JobContext, wanted: TensorFilter) -> tuple[int, int]:
    """How many tensors hold NaN or Inf, and how many are left without a summary."""
    non_finite = unread = 0
    span: Span | None = EVERYTHING
    while span:
        with context.catalog.reading() as connection:
            found, span = tensors.screened(connection, wanted, span, [Screen()])
        non_finite += int(stats_columns.non_finite(found.stats).sum())
        unread += int((found.stats["size"] == stats_columns.UNKNOWN).sum())
        context.report_progress()
    return non_finite, unread

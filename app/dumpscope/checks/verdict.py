"""A check's verdict: a summary of its hits, and the gaps in coverage that make it incomplete."""

from collections.abc import Mapping, Sequence
from itertools import islice

from dumpscope.catalog import dumps, selection, tensors
from dumpscope.catalog.cursors import Paging
from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.checks import hit_queries
from dumpscope.checks.checkpoint import CheckPlan
from dumpscope.checks.evaluation import ResolvedWatchpoint, watched
from dumpscope.checks.hit_queries import HitFilter
from dumpscope.indexing import coverage_gaps
from dumpscope.jobs.context import JobContext
from dumpscope.model.jobs import CheckResult
from dumpscope.model.select import listed, overlap
from dumpscope.model.watchpoints import OBSTACLES, Hit, Obstacle
from dumpscope.model.wording import counted

_MOST_NAMED_WATCHPOINTS = 10
_NARROW = "Narrow its targets, or make it optional."
_DIAGNOSE = "Diagnose the dump; if those values are masks, give the watchpoint excuse_expected."
_WAYS_OUT = {
    "nan": _DIAGNOSE,
    "inf": _DIAGNOSE,
    "no_values": "Record values, or use another condition.",
    "no_peers": "If ranks are still writing, check again later. Otherwise narrow its targets, or make it optional.",
    "no_graph": "Keep the dump's graphs/ or execution_order/ folder to tell.",
}


def concluded(
    context: JobContext, plan: CheckPlan, selected: TensorFilter, watches: Sequence[ResolvedWatchpoint]
) -> CheckResult:
    result = plan.result
    result.unmatched = [watch.watchpoint.id for watch in watches if watch.scope.nodes == set()]
    result.inert = [watch.watchpoint.id for watch in watches if watch.rule.inert]
    result.conclude(_hits_in_words(context, result), _gaps(context, plan, selected, watches))
    return result


def _hits_in_words(context: JobContext, result: CheckResult) -> list[str]:
    if not result.hits:
        return []
    with context.catalog.reading() as connection:
        wanted = HitFilter(TensorFilter(context.job.dump), context.job.id, True, None, None)
        first = Hit.model_validate_json(hit_queries.listing(connection, wanted, Paging(1)).items[0])
    more = f", and {result.repeated_hits:,} more that say the same" if result.repeated_hits else ""
    return [f"{counted(result.hits, 'hit')}{more}; the first is {first.name!r} on {first.tensor.node}."]


def _gaps(
    context: JobContext, plan: CheckPlan, selected: TensorFilter, watches: Sequence[ResolvedWatchpoint]
) -> list[str]:
    found, coverage = coverage_gaps.of_job(context, [selected]), context.coverage
    if not watches:
        return [*found, "The check was given no watchpoint. Name some, or leave the list out."]
    required = [watch for watch in watches if not watch.watchpoint.optional]
    if any(watch.watchpoint.targets is None for watch in required):
        with context.catalog.reading() as connection:
            dump = dumps.get(connection, selected.dump)
        found += coverage_gaps.of_recorder(context, dump)
    if coverage.checked or any(watch.watchpoint.targets is not None for watch in required):
        shortfalls = (_shortfall(context, plan, selected, watch) for watch in required)
        found += islice(filter(None, shortfalls), _MOST_NAMED_WATCHPOINTS)
    if not found and not coverage.checked:
        found.append(coverage_gaps.nothing_checked(context))
    if not found and not required and coverage.checked == coverage.undecided:
        found.append("Nothing could be decided from what this dump holds. Record values, or use other conditions.")
    return found


def _shortfall(context: JobContext, plan: CheckPlan, selected: TensorFilter, watch: ResolvedWatchpoint) -> str | None:
    """Why a watchpoint's silence proves nothing."""
    watchpoint = watch.watchpoint
    title = f"The watchpoint {watchpoint.name!r}"
    if watch.rule.inert:
        return f"{title} has no threshold that a tensor can pass, so nothing can meet it. Correct its parameters."
    if undecided := plan.undecided.get(watchpoint.id):
        return f"{title} could not judge {_by_cause(undecided)}. {_WAYS_OUT.get(next(iter(undecided)), _NARROW)}"
    if context.job.following:  # it has checked only the steps that changed
        return None
    skipped = plan.not_applicable.get(watchpoint.id, {})
    wanted = watched(selected, [watch])
    wanted = wanted._replace(
        iterations=overlap(wanted.iterations, selected.iterations),
        ranks=overlap(wanted.ranks, selected.ranks),
    )
    with context.catalog.reading() as connection:
        if tensors.exceed(connection, wanted, sum(skipped.values())):
            return None
        names = [name for target in watchpoint.targets or () for name in listed(target.node) or ()]
        hint = selection.spelling_hint(connection, wanted.dump, names)
    if skipped:
        return f"{title} could judge none of its {_by_cause(skipped)}. Widen the selection, or dump more."
    return f"{title} selects no tensor, so it checked nothing.{hint or ' Check its targets and the selection.'}"


def _by_cause(counts: Mapping[Obstacle, int]) -> str:
    return f"{counted(sum(counts.values()), 'tensor')} ({', '.join(OBSTACLES[cause] for cause in counts)})"

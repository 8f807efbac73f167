"""`check`."""

from collections.abc import Sequence

from dumpscope.analysis.recommended import RECOMMENDED
from dumpscope.analysis.rules import Rule
from dumpscope.cli import check_report
from dumpscope.cli.access import Access, finished, opened
from dumpscope.cli.conclusion import conclude, judged_any
from dumpscope.cli.narrowing import EXPECTATION, Reach
from dumpscope.cli.options import Common
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import say_json, warn
from dumpscope.client import Job, Sync
from dumpscope.client.filters import Outcomes
from dumpscope.errors import NotFound
from dumpscope.model.jobs import CheckResult
from dumpscope.model.select import listed
from dumpscope.model.watchpoints import NewWatchpoint

_DEFINING = NewWatchpoint.model_fields.keys() - {"enabled"}


def check(common: Common, dump: str, wanted: Sequence[NewWatchpoint], limit: int, outcome: Outcomes) -> Status:
    with opened(common, dump, reach=_reach(wanted)) as access:
        job = _run(access, wanted)
        result = CheckResult.model_validate(job.result)
        names = dict(zip(job.request["watchpoints"], (each.name or "" for each in wanted), strict=True))
        if common.as_json:
            say_json({"job": job}, hits=job.hits(outcome=outcome))
        else:
            check_report.print_report(access, job, names, limit, outcome)
        for watchpoint, definition in zip(names, wanted, strict=True):
            if watchpoint in result.unmatched and not _is_recommended(definition):
                warn(f"Warning: the targets of {definition.name!r} match no node.{_near_miss(access, definition)}")
            if watchpoint in result.inert:
                warn(f"Warning: {definition.name!r} has no threshold, so nothing can meet it. Give it a parameter.")
        decided = bool(result.hits) or (len(result.inert) < len(wanted) and _decided_something(access, job, wanted))
        return conclude(access, job.coverage, bool(result.hits), decided)


def _is_recommended(definition: NewWatchpoint) -> bool:
    return any((definition.name, definition.targets) == (each.name, each.targets) for each in RECOMMENDED)


def _near_miss(access: Access, definition: NewWatchpoint) -> str:
    try:
        for selector in [name for target in definition.targets or () for name in listed(target.node) or ()][:1]:
            access.dump.ensure_node(selector)
    except NotFound as error:
        return f" {error}"
    return ""


def _rule(definition: NewWatchpoint) -> Rule:
    return Rule(str(definition.condition), {k: v for k, v in definition.parameters.items() if v is not None})


def _reach(wanted: Sequence[NewWatchpoint]) -> Reach:
    reaches = [Reach(rule.lookback, 0, rule.needs_peers) for rule in map(_rule, wanted)]
    reaches += [EXPECTATION for each in wanted if each.excuse_expected]
    return Reach(*map(max, zip(*reaches, strict=True)))


def _run(access: Access, wanted: Sequence[NewWatchpoint]) -> Job[Sync]:
    return finished(access.dump.check(_standing(access, wanted) or wanted, **access.job_options))


def _standing(access: Access, wanted: Sequence[NewWatchpoint]) -> list[int]:
    """The dump's own watchpoints with these definitions, in this order: using them stores no hit a second time."""
    rest = iter(access.dump.watchpoints().all())
    ids = [
        next((each.id for each in rest if all(getattr(each, f) == getattr(definition, f) for f in _DEFINING)), 0)
        for definition in wanted
    ]
    if all(ids):
        return ids
    return [access.dump.add_watchpoint(**dict(definition)).id for definition in wanted] if access.local else []


def _decided_something(access: Access, job: Job[Sync], wanted: Sequence[NewWatchpoint]) -> bool:
    """A tensor counts as undecided if any watchpoint left it so, while another may have judged it."""
    if judged_any(job.coverage) or len(wanted) == 1 or not job.coverage.checked:
        return judged_any(job.coverage)
    # `is_overflow` calls every tensor without a record clean, which says nothing about the values.
    return any(judged_any(_run(access, [each]).coverage) for each in wanted if _rule(each).reads_values)

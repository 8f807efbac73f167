"""The `check` command."""

from collections.abc import Sequence

from dumpscope.checks.rules import Rule
from dumpscope.cli import check_report
from dumpscope.cli.conclusion import conclude
from dumpscope.cli.dump_access import Access, finished, opened
from dumpscope.cli.options import Common
from dumpscope.cli.partial_indexing import EXPECTATION, Reach
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import say_json, warn
from dumpscope.client.filters import Outcomes
from dumpscope.model.watchpoints import NewWatchpoint

_DEFINING = NewWatchpoint.model_fields.keys() - {"enabled"}


def check(common: Common, dump: str, wanted: Sequence[NewWatchpoint], limit: int, outcome: Outcomes) -> Status:
    with opened(common, dump, reach=_reach(wanted), lazy=True) as access:
        job = finished(access.dump.check(_stored_ids(access, wanted) or wanted, **access.job_options))
        names = dict(zip(job.request["watchpoints"], (each.name or "" for each in wanted), strict=True))
        if common.as_json:
            say_json({"job": job}, hits=job.hits(outcome=outcome))
        else:
            check_report.print_report(access, job, names, limit, outcome)
        if job.verdict == "fault":  # the report has the first reason; the rest say what was not judged
            for reason in job.reasons[1:]:
                warn(f"Warning: {reason}")
        return conclude(job)


def _rule(definition: NewWatchpoint) -> Rule:
    return Rule(str(definition.condition), {k: v for k, v in definition.parameters.items() if v is not None})


def _reach(wanted: Sequence[NewWatchpoint]) -> Reach:
    reaches = [Reach(rule.lookback, 0, rule.needs_peers) for rule in map(_rule, wanted)]
    reaches += [EXPECTATION for each in wanted if each.excuse_expected]
    return Reach(*map(max, zip(*reaches, strict=True)))


def _stored_ids(access: Access, wanted: Sequence[NewWatchpoint]) -> list[int]:
    """The ids of the dump's watchpoints with these definitions, in this order: using them stores no hit twice.

    If some are missing, the cache gets them. A server does not, and the list is then empty.
    """
    rest = iter(access.dump.watchpoints().all())
    ids = [
        next((each.id for each in rest if all(getattr(each, f) == getattr(definition, f) for f in _DEFINING)), 0)
        for definition in wanted
    ]
    if all(ids):
        return ids
    return [access.dump.add_watchpoint(**dict(definition)).id for definition in wanted] if access.local else []

"""The exit status of a finished job, and why finding nothing may not count as clean."""

from dumpscope.cli.access import Access
from dumpscope.cli.status import Status, verdict
from dumpscope.cli.terminal import warn
from dumpscope.cli.wording import numbered
from dumpscope.model.jobs import Coverage


def judged_any(coverage: Coverage) -> bool:
    return coverage.checked > coverage.undecided


def conclude(access: Access, coverage: Coverage, found: bool, decided: bool) -> Status:
    status = verdict(found, decided, coverage.unreadable)
    if status == Status.ERROR:
        warn(f"Not a clean result: {_shortfall(access, coverage)}")
    return status


def _shortfall(access: Access, coverage: Coverage) -> str:
    if coverage.unreadable:
        return f"{coverage.unreadable:,} of the tensors or files could not be read. `dumpscope ls` says why."
    if coverage.checked:
        return "nothing could be decided from what this dump holds. Record values, or use other conditions."
    if access.dump.select:
        return "no tensor was checked. Widen the selection; `dumpscope ls` shows what the dump holds."
    held = f"{numbered('iteration', access.dump.iterations)} on {numbered('rank', access.dump.ranks)}"
    return f"no tensor was checked. Widen the selection or the targets; the dump has {held}."

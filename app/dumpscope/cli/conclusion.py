"""The exit status of a finished job, and why finding nothing may not count as clean."""

from dumpscope.cli.access import Access
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import warn
from dumpscope.cli.wording import numbered
from dumpscope.model.jobs import Coverage


def judged_any(coverage: Coverage) -> bool:
    return coverage.checked > coverage.undecided


def conclude(access: Access, coverage: Coverage, found: bool, decided: bool) -> Status:
    if found:
        return Status.FOUND
    if decided and not coverage.unreadable:
        return Status.CLEAN
    warn(f"Not a clean result: {_shortfall(access, coverage)}")
    return Status.ERROR


def _shortfall(access: Access, coverage: Coverage) -> str:
    if coverage.unreadable:
        return f"{coverage.unreadable:,} of the tensors or files could not be read. `dumpscope ls` says why."
    if coverage.checked:
        return "nothing could be decided from what this dump holds. Record values, or use other conditions."
    if access.dump.select:
        return "no tensor was checked. Widen the selection; `dumpscope ls` shows what the dump holds."
    if not access.dump.counts.tensors:
        return "the dump holds no tensors. Check the path, and the run's dump settings."
    held = f"{numbered('iteration', access.dump.iterations)} on {numbered('rank', access.dump.ranks)}"
    return f"no tensor was checked. Widen the selection or the targets; the dump has {held}."

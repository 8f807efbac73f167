"""A check's checkpoint: what it was asked to do, and what it has found so far."""

from dumpscope.checks.repeats import Listed
from dumpscope.model.base import Record
from dumpscope.model.jobs import CheckResult
from dumpscope.model.watchpoints import Obstacle
from dumpscope.tensors.indexed_tensor import Key


class CheckPlan(Record):
    """It starts with the revisions that were current when the check was asked for. Catalogs store it by field name."""

    revision_ids: list[int]
    steps: list[tuple[int, int]] | None = None
    """When following: the iterations and ranks to check."""
    after: Key | None = None
    unindexed: int = 0
    """How many files were unusable when the check came to their iterations."""
    result: CheckResult = CheckResult()
    undecided: dict[int, dict[Obstacle, int]] = {}
    """By watchpoint and cause: how many tensors it should have judged, and could not."""
    not_applicable: dict[int, dict[Obstacle, int]] = {}
    """By watchpoint and cause: the tensors of which it had nothing to ask, such as those of a first iteration."""
    listed: dict[str, Listed] = {}

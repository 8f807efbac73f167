"""Tells a check which NaN and Inf a diagnosis would set aside."""

from collections.abc import Sequence
from typing import NamedTuple

from dumpscope.catalog.dumps import Registration
from dumpscope.jobs.run import Run
from dumpscope.tensors.indexed import IndexedTensor


class Excuse(NamedTuple):
    reason: str
    provisional: bool
    """Files that a live run has yet to write may overturn it, so following asks again."""


class Expectations:
    def __init__(self, run: Run, dump: Registration) -> None:
        self._run = run
        self._dump = dump

    def excuses(self, non_finite: Sequence[IndexedTensor]) -> dict[int, Excuse]:
        """By tensor id, for those that are expected. A check asks batch by batch, in execution order."""
        return {}

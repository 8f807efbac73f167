"""Tells a check which NaN and Inf a diagnosis would set aside."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from dumpscope.catalog.dumps import Registration
from dumpscope.diagnosis.expected_values import may_be_mask
from dumpscope.diagnosis.step_analysis import Examiner
from dumpscope.jobs.context import Run
from dumpscope.tensors.indexed_tensor import IndexedTensor


class Excuse(NamedTuple):
    reason: str
    provisional: bool
    """Files that a live run has yet to write may overturn it, so following asks again."""


class Expectations:
    def __init__(self, run: Run, dump: Registration) -> None:
        self._run = run
        self._dump = dump

    @cached_property
    def _examiner(self) -> Examiner:
        return Examiner(self._run, self._dump)

    def excuses(self, non_finite: Sequence[IndexedTensor]) -> dict[int, Excuse]:
        """By tensor id, for those that are expected. A check asks batch by batch, in execution order."""
        return {tensor.id: excuse for tensor in non_finite if (excuse := self._excuse(tensor))}

    def _excuse(self, tensor: IndexedTensor) -> Excuse | None:
        examiner, following = self._examiner, self._run.job.following
        step = examiner.step(tensor.iteration, tensor.rank)
        strand = step.strands.of.get(tensor.id)
        if strand is None and not (tensor.overflowed and step.roots):
            return None
        growing = following and examiner.iterations[-1:] == [tensor.iteration]
        if strand and strand.reason:
            return Excuse(strand.reason, growing)
        skip = examiner.skip(tensor.iteration) if step.may_have_overflowed else None
        if skip and skip.skipped:
            return Excuse("loss_scaling", following and not skip.episode.followed)
        if growing and skip and skip.episode.may_be_first_skip:
            return Excuse("loss_scaling", True)
        if growing and strand and may_be_mask(strand) and step.awaits_readers(strand):
            return Excuse("mask", True)
        return None

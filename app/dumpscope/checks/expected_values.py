"""Tells a check which NaN and Inf a diagnosis would set aside."""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from dumpscope.catalog.dumps import Registration
from dumpscope.diagnosis.expected_values import may_be_mask
from dumpscope.diagnosis.step_analysis import StepAnalyser
from dumpscope.jobs.context import JobContext
from dumpscope.tensors.indexed_tensor import IndexedTensor


class Expectation(NamedTuple):
    reason: str
    provisional: bool
    """Files that a live run has yet to write may overturn it, so following asks again."""


class Expectations:
    def __init__(self, context: JobContext, dump: Registration) -> None:
        self._context = context
        self._dump = dump

    @cached_property
    def _analyser(self) -> StepAnalyser:
        return StepAnalyser(self._context, self._dump)

    def excuses(self, non_finite: Sequence[IndexedTensor]) -> dict[int, Expectation]:
        """By tensor id, for those that are expected. A check asks batch by batch, in execution order."""
        return {tensor.id: excuse for tensor in non_finite if (excuse := self._excuse(tensor))}

    def _excuse(self, tensor: IndexedTensor) -> Expectation | None:
        analyser, following = self._analyser, self._context.job.following
        step = analyser.step(tensor.iteration, tensor.rank)
        trace = step.traces.of.get(tensor.id)
        if trace is None and not (tensor.overflowed and step.roots):
            return None
        growing = following and analyser.iterations[-1:] == [tensor.iteration]
        if trace and trace.reason:
            return Expectation(trace.reason, growing)
        skip = analyser.skip(tensor.iteration) if step.may_have_overflowed else None
        if skip and skip.skipped:
            return Expectation("loss_scaling", following and not skip.streak.followed)
        if growing and skip and skip.streak.may_be_first_skip:
            return Expectation("loss_scaling", True)
        if growing and trace and may_be_mask(trace) and step.awaits_readers(trace):
            return Expectation("mask", True)
        return None

"""Tells a check which NaN and Inf are expected, such as those of masks, by the same analysis as a diagnosis."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from dumpscope.diagnosis.expected_non_finite import may_be_mask
from dumpscope.diagnosis.faults import StepFaults
from dumpscope.diagnosis.step_analysis import StepAnalyser
from dumpscope.indexing.freshness import FreshDump
from dumpscope.jobs.context import JobContext
from dumpscope.tensors.indexed_tensor import IndexedTensor


class Expectation(NamedTuple):
    """Why a tensor's NaN or Inf is expected."""

    reason: str
    provisional: bool
    """Files that a live run has yet to write may overturn it, so following asks again."""


class Expectations:
    """Asks the step analysis about the tensors that a check has found."""

    def __init__(self, context: JobContext, fresh: FreshDump) -> None:
        self._context = context
        self._fresh = fresh

    @cached_property
    def _analyser(self) -> StepAnalyser:
        return StepAnalyser(self._context, self._fresh)

    def of(self, non_finite: Sequence[IndexedTensor]) -> dict[int, Expectation]:
        """By tensor id, for those that are expected. A check asks batch by batch, in execution order."""
        found: dict[int, Expectation] = {}
        for (iteration, rank), group in groupby(non_finite, attrgetter("iteration", "rank")):
            self._analyser.index(iteration)
            step = self._analyser.step(iteration, rank)
            found |= {tensor.id: expectation for tensor in group if (expectation := self._expectation(step, tensor))}
        return found

    def _expectation(self, step: StepFaults, tensor: IndexedTensor) -> Expectation | None:
        analyser, following = self._analyser, self._context.job.following
        trace = step.traces.of(tensor)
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

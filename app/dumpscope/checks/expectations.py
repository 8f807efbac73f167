"""Tells a check which values are expected: NaN and Inf by a diagnosis's analysis, and gradients that must be zero."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from dumpscope.checks.zero_gradients import ZeroGradients
from dumpscope.diagnosis.expected_non_finite import may_be_mask
from dumpscope.diagnosis.faults import StepFaults
from dumpscope.diagnosis.loss_scaling import may_be_scaled_gradient
from dumpscope.diagnosis.recurrence import FIRST_ITERATIONS
from dumpscope.diagnosis.step_analysis import StepAnalyser
from dumpscope.indexing.freshness import FreshDump
from dumpscope.jobs.context import JobContext
from dumpscope.tensors.indexed_tensor import IndexedTensor


class Expectation(NamedTuple):
    """Why a tensor's values are expected."""

    reason: str
    provisional: bool
    """Files that a live run has yet to write may overturn it, so following asks again."""


class Expectations:
    """Asks the step analysis about the tensors that a check has found."""

    def __init__(self, context: JobContext, fresh: FreshDump) -> None:
        self._context = context
        self._fresh = fresh
        self.undecidable_steps: set[tuple[int, int]] = set()
        """Among the iterations and ranks asked about: those that a loss scaler may have skipped, for all that shows."""

    @cached_property
    def _analyser(self) -> StepAnalyser:
        return StepAnalyser(self._context, self._fresh)

    def of(self, non_finite: Sequence[IndexedTensor]) -> dict[int, Expectation]:
        """By tensor id, for those that are expected. A check asks batch by batch, in execution order."""
        found: dict[int, Expectation] = {}
        for (iteration, rank), group in groupby(non_finite, attrgetter("iteration", "rank")):
            self._analyser.index(iteration)
            step = self._analyser.step(iteration, rank)
            if may_be_scaled_gradient(step):
                self.undecidable_steps.add((iteration, rank))
            found |= {tensor.id: expectation for tensor in group if (expectation := self._expectation(step, tensor))}
        return found

    def of_small_gradients(self, gradients: Sequence[IndexedTensor]) -> dict[int, Expectation]:
        found: dict[int, Expectation] = {}
        for (iteration, rank), group in groupby(gradients, attrgetter("iteration", "rank")):
            judge = ZeroGradients(self._analyser.step(iteration, rank).graph)
            found |= {
                each.id: Expectation("zero_by_construction", False) for each in group if judge.is_by_construction(each)
            }
        return found

    def _expectation(self, step: StepFaults, tensor: IndexedTensor) -> Expectation | None:
        analyser, following = self._analyser, self._context.job.following
        trace = step.traces.of(tensor)
        if trace is None and not (tensor.overflowed and step.roots):
            return None
        growing = following and analyser.iterations[-1:] == [tensor.iteration]
        # The last iteration may be half written, so one more is needed.
        starting = following and len(analyser.iterations) <= FIRST_ITERATIONS
        if trace and trace.reason:
            return Expectation(trace.reason, growing or (trace.reason == "recurring" and starting))
        if starting and trace in step.lesser and all(map(step.may_recur, step.roots)):
            return Expectation("recurring", True)
        skip = analyser.skip(tensor.iteration) if step.may_have_overflowed and trace not in step.lesser else None
        if skip and skip.skipped:
            return Expectation("loss_scaling", following and not skip.streak.followed)
        if growing and skip and skip.streak.may_be_first_skip:
            return Expectation("loss_scaling", True)
        if growing and trace and may_be_mask(trace) and step.awaits_readers(trace):
            return Expectation("mask", True)
        return None

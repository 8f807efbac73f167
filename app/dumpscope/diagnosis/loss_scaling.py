"""Distinguishes gradient overflows that a loss scaler skipped from those that persist or reach the weights."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dumpscope.diagnosis.faults import StepFaults
from dumpscope.diagnosis.poles import pole_of
from dumpscope.diagnosis.step_outcome import applying_calls
from dumpscope.diagnosis.traces import NonFiniteTrace
from dumpscope.formats.framework_names import lack_scopes
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import flaws
from dumpscope.model.tensors import is_operation

_SCALE_NAME = re.compile(r"loss_?scale|scale_sense|(^|[._/])sens$", re.I)
_SEED_CALLS = 4
_LEAST_ODD_SCALE = 1000
# A scaler halves its scale at each skip. These many skips, with no recovery in sight, are no longer a search:
_MOST_SKIPS_AT_ONE_SCALE = 3
_MOST_SKIPS_AFTER_HEALTH = 4
_MOST_SKIPS_AT_START = 8
_USUAL_FIRST_SCALE = 2.0**16


class Overflow(NamedTuple):
    """An iteration whose unexpected values are all in its backward pass, and were not seen to be applied."""

    scale: float | None
    half_precision: bool
    singular: bool
    """It began at a pole, such as the slope of a root at zero, which no smaller scale would cure."""

    @staticmethod
    def of_all(ranks: Sequence["Overflow | None"]) -> "Overflow | None":
        """None unless every rank with a fault has only an overflow."""
        found = [each for each in ranks if each]
        if not found or len(found) < len(ranks):
            return None
        scales, halves, singular = zip(*found, strict=True)
        return Overflow(next(filter(None, scales), None), any(halves), any(singular))


class OverflowStreak(NamedTuple):
    """Consecutive overflows, and what the dump shows around them."""

    overflows: Sequence[Overflow]
    after_health: bool
    followed: bool
    """The dump has a later iteration."""
    ends_in_bad_weights: bool
    """That iteration begins with bad weights."""

    @property
    def may_be_first_skip(self) -> bool:
        """Whether only the next iteration can show that a scaler is at work."""
        first, *others = self.overflows
        return not (self.followed or others or first.singular) and first.half_precision

    @property
    def skipped(self) -> int:
        """How many of the overflows, from the first, a scaler dealt with."""
        count = len(self.overflows)
        scales = [each.scale for each in self.overflows if each.scale]
        # With no scale in sight, only weights that stay sound show that something skipped the update.
        survived = count > 1 or (self.followed and not self.ends_in_bad_weights)
        if not scales and not (survived and any(each.half_precision for each in self.overflows)):
            return 0
        if self.followed:
            return count - 1 if self.ends_in_bad_weights else count
        if singular := [index for index, each in enumerate(self.overflows) if each.singular]:
            return singular[0]
        stuck = len(scales) >= _MOST_SKIPS_AT_ONE_SCALE and len(set(scales[-_MOST_SKIPS_AT_ONE_SCALE:])) == 1
        exhausted = bool(scales) and (len(scales) < count or scales[-1] <= 2)
        searching = bool(scales) and scales[-1] >= _USUAL_FIRST_SCALE and not self.after_health
        most = _MOST_SKIPS_AFTER_HEALTH if self.after_health else _MOST_SKIPS_AT_START
        return 0 if stuck or exhausted or (count >= most and not searching) else count


def overflow_of(step: StepFaults) -> Overflow | None:
    """For a step that has `scalable_roots`."""
    if step.reaches_weights:
        return None
    scale = _scale(step)
    if _applied(step) or not all(_in_backward(root, scale) for root in _beginnings(step)):
        return None
    half_precision = any(encoding.dtype == "float16" for encoding in step.graph.columns.encoding)
    return Overflow(scale, half_precision, any(_at_pole(step, root.call) for root in _roots(step)))


def may_be_scaled_gradient(step: StepFaults) -> bool:
    """Whether the step would pass for a skipped one, if only its names said which operations are the backward pass."""
    graph = step.graph
    tests = _finite_tests(step) if step.scalable_roots and not graph.has_edges else []
    if not tests or not lack_scopes(graph.table.nodes):
        return False
    first = _roots(step)[0]
    call, traits = first.call, first.call.traits
    # A gradient is linear in the scale, so the scale never goes through one of these.
    is_nonlinear = traits.is_logarithm or traits.ends_in_root or traits.is_exponential or traits.is_arc
    if is_nonlinear or call.phase != Phase.FORWARD or step.fault(first).kind != "operation" or step.reaches_weights:
        return False
    return tests[-1].index > call.index and not _applied(step)


def _roots(step: StepFaults) -> list[NonFiniteTrace]:
    return sorted(step.scalable_roots, key=lambda root: root.call.index)


def _beginnings(step: StepFaults) -> list[NonFiniteTrace]:
    """With neither edges nor inputs every bad result is a root, though up to a scaler's test the first explains it."""
    if step.graph.has_edges or step.graph.has_inputs or step.graph.is_recorded:
        return _roots(step)
    tested = max((call.index for call in _finite_tests(step)), default=-1)
    first, *others = _roots(step)
    return [first, *(root for root in others if root.call.index > tested)]


def _finite_tests(step: StepFaults) -> list[Call]:
    return step.graph.having(lambda traits: traits.tests_finite)


def _in_backward(root: NonFiniteTrace, scale: float | None) -> bool:
    call = root.call
    factors = [each.tensor.stats.max for each in call.inputs if each.tensor and each.tensor.stats]
    scales_loss = (
        call.traits.is_multiplication and root.tensor.encoding.size == 1 and not root.arrived and scale in factors
    )
    # After the backward pass, only the gradients' own handling counts: it may be followed by an evaluation.
    handles_gradients = root.arrived or call.traits.is_norm or call.traits.is_cast
    if call.phase == Phase.UPDATE and handles_gradients:
        return True
    return call.phase == Phase.BACKWARD or root.received or (scale is not None and scales_loss)


def _applied(step: StepFaults) -> bool:
    """Whether the bad values vanished before any scaler could notice them, so that the step went ahead."""
    start = _roots(step)[0].call.index
    tests = [call for call in _finite_tests(step) if call.index >= start]
    if any(not call.inputs or any(flaws(each.tensor) for each in call.inputs) for call in tests):
        return False
    if step.graph.is_recorded:
        return not any(call.flaws for call in step.graph.of_kind("gradient"))
    if updates := applying_calls(step.graph):
        return not any(flaws(each.tensor) for call in updates for each in call.inputs)
    of_weights = step.graph.having(lambda traits: traits.is_parameter_gradient)
    later = any(root.call.phase == Phase.UPDATE for root in _roots(step))
    return bool(of_weights) and not later and not any(call.flaws for call in of_weights)


def _scale(step: StepFaults) -> float | None:
    """A backward pass starts from 1, or from the scale."""
    graph, table = step.graph, step.graph.table
    if graph.is_recorded and (recorded := graph.of_kind("loss_scale")):
        return recorded[0].outputs[0].stats and recorded[0].outputs[0].stats.max
    operations = np.array(list(map(is_operation, table.op_types)), bool)
    in_backward = np.flatnonzero(operations & (table.phases == Phase.BACKWARD))
    backward = graph.calls(in_backward[:_SEED_CALLS])
    named = graph.calls(
        index for index in np.flatnonzero(~operations).tolist() if _SCALE_NAME.search(table.nodes[index])
    )
    seeds = []
    if graph.has_edges and not graph.is_recorded:
        every = graph.calls()
        seeds = [every[index] for index in in_backward if not _reads_gradient(every[index])]
    for call in (*named, *backward, *seeds):
        for tensor in (*call.tensors, *(each.tensor for each in call.inputs)):
            stats = tensor.stats if tensor and "float" in tensor.encoding.dtype else None
            value = (stats.max or 0.0) if stats and stats.size == 1 else 0.0
            # The derivative of a square has a 2 of its own.
            power_of_two = math.frexp(value)[0] == 0.5 and (value > 2 or call in backward[:2])
            if value > 1 and (
                not call.has_operation or power_of_two or (value >= _LEAST_ODD_SCALE and value.is_integer())
            ):
                return value
    return None


def _reads_gradient(call: Call) -> bool:
    return any(each.producer and each.producer.role == "gradient" for each in call.inputs)


def _at_pole(step: StepFaults, call: Call) -> bool:
    if step.graph.is_recorded:
        return pole_of(call, step.graph) is not None
    if not (call.traits.singular or call.traits.is_singular_derivative):
        return False
    operands = [each.tensor for one in step.graph.forward_calls(call) or [call] for each in one.inputs[-1:]]
    return any(t and t.stats and (t.stats.zero_count or t.stats.min == 0) for t in operands)

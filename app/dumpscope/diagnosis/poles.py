"""Recognises the NaN and Inf that an operation makes at a pole or outside its domain, where nothing was too large."""

from typing import NamedTuple

from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, POS_INF, flaws
from dumpscope.graph.step_graph import StepGraph
from dumpscope.tensors.stats import TensorStats


class Cause(NamedTuple):
    """Why a value went bad, and one line on what to change."""

    text: str
    advice: str
    parameter: str | None = None
    """The parameter or buffer that the cause is about, if the operation's own tensors do not name it."""


_LOG_OF_ZERO = Cause("the logarithm of zero", "Clamp the argument above zero, or use log_softmax or log1p.")
_LOG_OF_NEGATIVE = Cause("the logarithm of a negative number", "Clamp the argument above zero.")
_ROOT_OF_NEGATIVE = Cause("the root of a negative number", "Clamp the argument to a small positive number.")
_RECIPROCAL_ROOT = Cause("the reciprocal root of zero", "Add an epsilon that is not zero in this dtype.")
_OUTSIDE_ARC = Cause("an argument outside -1 to 1", "Clamp the argument to just inside -1 to 1.")
_GUARD_DIVISOR = "Clamp the divisor away from zero, or skip the empty case."
_ZERO_BY_ZERO = Cause("zero divided by zero", _GUARD_DIVISOR)
_BY_ZERO = Cause("division by zero", _GUARD_DIVISOR)
_FRACTIONAL_POWER = Cause("a fractional power of a negative number", "Clamp the base above zero.")
_NEGATIVE_POWER = Cause("a negative power of zero", "Clamp the base above zero.")
_EMPTY_MEAN = Cause("the mean of no values", "Skip the empty case, or sum and divide by at least 1.")
_ONE_VALUE = Cause("the deviation of a single value, which divides by zero", "Skip that case, or pass correction=0.")
_NO_ALIGNMENT = Cause(
    "a target that is too long for its input, so that CTC finds no alignment",
    "Drop such samples, or pass zero_infinity=True.",
)
_SLOPE_OF_ROOT = Cause("the slope of a root at zero, which is infinite", "Add an epsilon under the root.")
_SLOPE_OF_DIVISION = Cause("a derivative that divides by zero", "Clamp the operand itself, not the result.")
_SLOPE_OF_ARC = Cause("the slope at -1 or 1, which is infinite", "Clamp to just inside the range, such as 1 - 1e-6.")


def pole_of(call: Call, graph: StepGraph) -> Cause | None:
    """For a call that made a NaN or Inf from finite values."""
    if call.phase != Phase.BACKWARD:
        return _of_domain(call)
    return _of_slope(call, graph) or (_of_domain(call) if graph.has_edges else None)


def operands(call: Call) -> list[TensorStats]:
    return [each.tensor.stats for each in call.inputs if each.tensor and each.tensor.stats and not each.stale]


def has_zero(stats: TensorStats) -> bool:
    return bool(stats.zero_count) or stats.min == 0 or stats.max == 0


def _may_hold_zero(stats: TensorStats) -> bool:
    return stats.zero_count is None and (stats.min or 0) < 0 < (stats.max or 0)


def _of_domain(call: Call) -> Cause | None:
    read, makes_nan = operands(call), NAN in call.flaws
    first = read[0] if read else None
    negative = first is None or (first.min or 0) < 0
    if call.traits.is_logarithm:
        return _LOG_OF_NEGATIVE if makes_nan else _LOG_OF_ZERO
    if call.traits.is_root:
        if makes_nan and negative:
            return _ROOT_OF_NEGATIVE
        return None if first and (first.min or 0) > 0 else _RECIPROCAL_ROOT
    if call.traits.is_arc:
        return _OUTSIDE_ARC
    if call.traits.is_division:
        divisors = read[:1] if call.traits.divides_by_first else read[1:]
        # Only in float16 can a divisor that statistics do not show to be zero be small enough to overflow.
        is_wide = all(each.encoding.dtype != "float16" for each in call.outputs)
        if any(has_zero(each) or (is_wide and _may_hold_zero(each)) for each in divisors) or {"0", "0.0"} & set(
            call.arguments.values()
        ):
            return _ZERO_BY_ZERO if call.flaws == {NAN} else _BY_ZERO
    if call.traits.is_power and first:
        if makes_nan and negative:
            return _FRACTIONAL_POWER
        if has_zero(first) and any(value.startswith("-") for value in call.arguments.values()):
            return _NEGATIVE_POWER
    if call.traits.is_ctc_loss and flaws(call.outputs[0]) == {POS_INF}:
        return _NO_ALIGNMENT
    if call.traits.is_deviation and makes_nan and first and first.size == call.outputs[0].encoding.size:
        return _ONE_VALUE
    return _EMPTY_MEAN if first and first.size == 0 and makes_nan else None


def _of_slope(call: Call, graph: StepGraph) -> Cause | None:
    for forward in graph.forward_calls(call):
        results = [tensor.stats for tensor in forward.outputs if tensor.stats]
        if forward.traits.ends_in_root and any(map(has_zero, results)):
            return _SLOPE_OF_ROOT
        if (forward.traits.is_logarithm or forward.traits.is_division) and any(map(has_zero, operands(forward)[-1:])):
            return _SLOPE_OF_DIVISION
        if forward.traits.is_arc and any(each.abs_max == 1 for each in operands(forward)):
            return _SLOPE_OF_ARC
    return None

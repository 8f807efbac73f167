"""Names the likely cause of a fault, where the operation and its inputs make it plain."""

from dumpscope.diagnosis.faults import Fault
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, OVERFLOW, flaws
from dumpscope.tensors.dtypes import is_float, largest_finite
from dumpscope.tensors.stats import TensorStats

# A sum of products can pass the range when its factors, multiplied, come this close to it.
_NEAR_LIMIT = 1e-3


def likely_cause(fault: Fault) -> str | None:
    call = fault.call
    expected = {parent.reason for parent in fault.trace.parents}
    if fault.kind != "operation":
        return "a buffer that was read before all of it was written" if "buffer" in expected else None
    if fault.received:
        return None
    if expected & {"mask", "bound"}:
        return _of_mask(call)
    if flaws(fault.tensor) == {OVERFLOW}:
        return _beyond(fault.tensor.encoding.dtype)
    if expected:
        return "an operation on values that were set aside"
    slope = _of_slope(fault) if call.phase == Phase.BACKWARD else None
    own = None if call.phase == Phase.BACKWARD and not fault.step.graph.has_edges else _of_domain(call)
    return slope or own or _of_range(fault)


def _operands(call: Call) -> list[TensorStats]:
    return [each.tensor.stats for each in call.inputs if each.tensor and each.tensor.stats and not each.stale]


def _has_zero(stats: TensorStats) -> bool:
    return bool(stats.zero_count) or stats.min == 0 or stats.max == 0


def _of_mask(call: Call) -> str:
    if call.traits.is_class_loss:
        return "a label that points at a masked class, or a row that is masked entirely"
    if NAN in call.flaws and (call.traits.normalises or call.traits.is_subtraction):
        return "a row that is masked entirely, so that softmax computes -Inf minus -Inf"
    if NAN in call.flaws and call.traits.is_multiplication:
        return "a mask's Inf multiplied by zero"
    return "arithmetic on a mask's Inf, which only a softmax or a comparison can take"


def _of_domain(call: Call) -> str | None:
    operands, makes_nan = _operands(call), NAN in call.flaws
    first = operands[0] if operands else None
    negative = first is None or (first.min or 0) < 0
    if call.traits.is_logarithm:
        return "the logarithm of a negative number" if makes_nan else "the logarithm of zero"
    if call.traits.is_root:
        if makes_nan and negative:
            return "the root of a negative number"
        return None if first and (first.min or 0) > 0 else "the reciprocal root of zero"
    if call.traits.is_arc:
        return "an argument outside -1 to 1"
    if call.traits.is_division:
        divisors = operands[:1] if call.traits.divides_by_first else operands[1:]
        if any(map(_has_zero, divisors)) or {"0", "0.0"} & set(call.arguments.values()):
            return "zero divided by zero" if call.flaws == {NAN} else "division by zero"
    if call.traits.is_power and first and makes_nan and negative:
        return "a fractional power of a negative number"
    if first and first.size == 0 and makes_nan:
        return "the mean of no values"
    return None


def _of_slope(fault: Fault) -> str | None:
    call = fault.call
    names = call.record.forward if call.record else ()
    for forward in filter(None, map(fault.step.graph.latest, names)):
        results = [tensor.stats for tensor in forward.outputs if tensor.stats]
        if forward.traits.ends_in_root and any(map(_has_zero, results)):
            return "the slope of a root at zero, which is infinite"
        if (forward.traits.is_logarithm or forward.traits.is_division) and any(map(_has_zero, _operands(forward)[-1:])):
            return "a derivative that divides by zero"
        if forward.traits.is_arc and any(each.abs_max == 1 for each in _operands(forward)):
            return "the slope at -1 or 1, which is infinite"
    return None


def _of_range(fault: Fault) -> str | None:
    dtype, call = fault.tensor.encoding.dtype, fault.call
    sizes = sorted(filter(None, (each.abs_max for each in _operands(call))))
    if not is_float(dtype) or call.flaws == {NAN}:
        return None
    if call.traits.is_exponential:
        return f"the exponential of {f'up to {sizes[-1]:.4g}' if sizes else 'a large number'}, {_beyond(dtype)}"
    reach = sizes[-1] * max(sizes[-2:][0], 1) if sizes else 0
    return _beyond(dtype) if reach >= largest_finite(dtype) * _NEAR_LIMIT else None


def _beyond(dtype: str) -> str:
    return f"a result beyond the range of {dtype}" + (f" ({largest_finite(dtype):.5g})" if is_float(dtype) else "")

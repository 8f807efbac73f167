"""Decides which of a step's NaN and Inf are expected: masks, bounds, unwritten buffers and replaced values."""

import math
import re

from dumpscope.diagnosis.traces import NonFiniteTrace, NonFiniteTraces, is_destination
from dumpscope.formats.framework_names import fills_collective_buffer
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, NEG_INF, POS_INF, flaws, holds_mask
from dumpscope.model.diagnosis import Reason
from dumpscope.nodes.stacks import stack_of
from dumpscope.tensors.indexed_tensor import IndexedTensor

_MASK_NAME = re.compile(r"mask|score|att(n|ention)", re.I)
_FINITE_MASK = -65504
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.I)


def mark_expected(traces: NonFiniteTraces) -> None:
    for trace in traces.all:
        if trace.reason or trace.parents:
            continue
        if _was_built_so(trace):
            trace.reason = "mask" if flaws(trace.tensor) == {NEG_INF} else "bound"
        elif trace.tensor.role != "weight" or holds_mask(trace.tensor):  # nothing excuses a trained weight
            trace.reason = _unwritten(trace) or _deliberate(trace) or _replaced(trace)


def _was_built_so(trace: NonFiniteTrace) -> bool:
    """An Inf that a recording saw in a buffer from the start, or a -Inf in a weight that no layer multiplies with."""
    read = (each.producer for _, each in trace.readers[:1] if each.producer and each.tensor is trace.tensor)
    stored = next(read, trace.call)
    if stored.facts.get("initial") != "Inf" or NAN in flaws(trace.tensor):
        return False
    multiplied = any(call.traits.takes_weights or call.traits.may_take_weights for call, _ in trace.readers)
    return not multiplied and (stored.kind == "buffer" or flaws(trace.tensor) == {NEG_INF})


def may_be_mask(trace: NonFiniteTrace) -> bool:
    """Whether it would be one if a softmax were seen to take it."""
    call = trace.call
    if flaws(trace.tensor) != {NEG_INF} or trace.parents or call.phase == Phase.BACKWARD:
        return False
    if trace.arrived or trace.received or call.traits.is_module:
        return True
    if call.traits.is_logarithm:
        return _is_indicator(call)
    return call.traits.keeps_inf and (not call.sees_inputs or _adds_finite_mask(call))


def _adds_finite_mask(call: Call) -> bool:
    """A mask of 0 and the lowest finite number becomes -Inf at the first addition or narrowing cast."""
    operands = [each.tensor.stats for each in call.inputs if each.tensor and each.tensor.stats]
    return any(each.max is not None and each.max <= 0 and (each.min or 0) <= _FINITE_MASK for each in operands)


def _unwritten(trace: NonFiniteTrace) -> Reason | None:
    if not trace.arrived:
        return "buffer" if trace.call.traits.allocates else None
    innermost = stack_of(trace.call.record)[:1]
    if trace.call.traits.is_view and any(fills_collective_buffer(each.file, each.function) for each in innermost):
        return "buffer"
    for call, each in trace.readers:
        if is_destination(call, each) or call.traits.reads_shape_only:
            # A mask that is built in place is a destination too.
            return None if _is_two_valued(trace.tensor) and flaws(trace.tensor) == {NEG_INF} else "buffer"
        if not call.traits.is_view and not call.traits.is_module:
            return None
    return None


def _deliberate(trace: NonFiniteTrace) -> Reason | None:
    held, call, tensor = flaws(trace.tensor), trace.call, trace.tensor
    if not held <= {NEG_INF, POS_INF} or tensor.role == "optimizer_state":
        return None
    reason: Reason = "mask" if held == {NEG_INF} else "bound"
    if not trace.arrived:
        given = any(map(_INFINITY.fullmatch, call.arguments.values())) and call.traits.keeps_inf
        if given or (call.traits.fills and call.phase != Phase.BACKWARD and _fills_only(call)):
            return reason
    elif tensor.role == "constant" or (_is_two_valued(tensor) and (_is_filler(trace) or _only_sets_limits(trace))):
        return reason
    elif reason == "mask" and tensor.role != "gradient" and _looks_like_mask(tensor):
        return None if call.traits.takes_weights else reason
    return "mask" if may_be_mask(trace) and meets_softmax(trace) else None


def _fills_only(call: Call) -> bool:
    """Unless the dump hides an input, which may have been computed."""
    return call.sees_inputs or not call.traits.selects or bool(call.inputs)


def _computing_readers(trace: NonFiniteTrace) -> list[Call]:
    return [call for call, _ in trace.readers if not call.traits.is_view and not call.traits.is_module]


def _is_filler(trace: NonFiniteTrace) -> bool:
    """The value that a fill is given. What becomes of the filled tensor is for its readers to answer for."""
    call, each = trace.readers[0] if trace.readers else (None, None)
    if call is None or each is None or call.phase != Phase.FORWARD:
        return False
    return call.traits.fills and each.slot != "0" and trace.tensor.encoding.size == 1


def _only_sets_limits(trace: NonFiniteTrace) -> bool:
    """Such as the start of a running maximum, or the tensor that `where` chooses from."""
    readers = _computing_readers(trace)
    limiting = all(call.traits.limits or call.traits.fills for call in readers)
    return bool(readers) and limiting and trace.call.phase == Phase.FORWARD


def _replaced(trace: NonFiniteTrace) -> Reason | None:
    """Missing values in the data, which the program looks for and replaces before it computes anything."""
    readers = _computing_readers(trace)
    handled = all(call.traits.replaces_non_finite and not call.flaws for call in readers)
    return "replaced" if trace.arrived and readers and handled and trace.call.phase == Phase.FORWARD else None


def _is_two_valued(tensor: IndexedTensor) -> bool:
    """Whether its finite values, as far as they are known, are all zero."""
    stats = tensor.stats
    return stats is not None and not stats.min and not stats.max


def _looks_like_mask(tensor: IndexedTensor) -> bool:
    if not tensor.stats or tensor.stats.max is None:
        return False
    # A plain file has no readers to judge it by.
    return holds_mask(tensor) or (not tensor.op_type and bool(_MASK_NAME.search(tensor.node)))


def _is_indicator(call: Call) -> bool:
    """Whether its input holds only 0 and 1, the one case in which the sum equals the sum of squares."""
    tensor = call.inputs[0].tensor if call.inputs else None
    stats = tensor.stats if tensor else None
    if not stats or (stats.min, stats.max) != (0, 1) or stats.mean is None or stats.l2_norm is None:
        return False
    return math.isclose(stats.mean * stats.size, stats.l2_norm**2, rel_tol=1e-4)


def meets_softmax(trace: NonFiniteTrace) -> bool:
    """Whether a softmax takes it before anything computes with it."""
    current: NonFiniteTrace | None = trace
    visited = set()
    while current and current not in visited:
        visited.add(current)
        carriers = {call for each in (current, current.merged_into) if each for call, _ in each.results}
        for call, _ in current.readers:
            if call.traits.normalises:
                return True
            if call.flaws and call not in carriers and not call.traits.keeps_inf and not call.traits.is_module:
                return False
        current = current.merged_into
    return False

"""Decides which strands are expected within their own step: masks, bounds, fresh buffers and replaced values."""

import math
import re

from dumpscope.diagnosis.traces import Strand, Strands, is_destination
from dumpscope.formats import operations
from dumpscope.graph.step_graph import NEG_INF, POS_INF, Call, Phase, flaws, holds_mask
from dumpscope.model.diagnosis import Reason
from dumpscope.tensors.indexed_tensor import IndexedTensor

_MASK_NAME = re.compile(r"mask|score|att(n|ention)", re.I)
_FINITE_MASK = -65504
_INFINITY = re.compile(r"[-+]?inf(inity)?", re.I)


def mark_expected(strands: Strands) -> None:
    for strand in strands.all:
        is_trained = strand.tensor.role == "weight" and not holds_mask(strand.tensor)
        if not strand.reason and not strand.parents and not is_trained:
            strand.reason = _unwritten(strand) or _deliberate(strand) or _replaced(strand)


def may_be_mask(strand: Strand) -> bool:
    """Whether it would be one if a softmax were seen to take it."""
    call = strand.call
    if flaws(strand.tensor) != {NEG_INF} or strand.parents or call.phase == Phase.BACKWARD:
        return False
    if strand.arrived or strand.received or call.is_module:
        return True
    if call.name in operations.LOGARITHMS:
        return _is_indicator(call)
    return call.name in operations.CARRIERS and (not call.sees_inputs or _adds_finite_mask(call))


def _adds_finite_mask(call: Call) -> bool:
    """A mask of 0 and the lowest finite number becomes -Inf at the first addition or narrowing cast."""
    operands = [each.tensor.figures for each in call.inputs if each.tensor and each.tensor.figures]
    return any(each.max is not None and each.max <= 0 and (each.min or 0) <= _FINITE_MASK for each in operands)


def _unwritten(strand: Strand) -> Reason | None:
    if not strand.arrived:
        return "buffer" if strand.call.name in operations.ALLOCATIONS else None
    for call, each in strand.readers:
        if is_destination(call, each) or call.name in operations.SHAPE_READERS:
            # A mask that is built in place is a destination too.
            return None if _is_two_valued(strand.tensor) and flaws(strand.tensor) == {NEG_INF} else "buffer"
        if call.name not in operations.VIEWS and not call.is_module:
            return None
    return None


def _deliberate(strand: Strand) -> Reason | None:
    held, call, tensor = flaws(strand.tensor), strand.call, strand.tensor
    if not held <= {NEG_INF, POS_INF} or tensor.role == "optimizer_state":
        return None
    reason: Reason = "mask" if held == {NEG_INF} else "bound"
    if not strand.arrived:
        given = any(map(_INFINITY.fullmatch, call.arguments.values())) and call.name in operations.CARRIERS
        if given or (call.name in operations.FILLS and call.phase != Phase.BACKWARD and _fills_only(call)):
            return reason
    elif tensor.role == "constant" or (_is_two_valued(tensor) and (_is_filler(strand) or _only_sets_limits(strand))):
        return reason
    elif reason == "mask" and tensor.role != "gradient" and _looks_like_mask(tensor):
        return None if operations.takes_weights(call.name) else reason
    return "mask" if may_be_mask(strand) and _meets_softmax(strand) else None


def _fills_only(call: Call) -> bool:
    """Unless the dump hides an input, which may have been computed."""
    return call.sees_inputs or call.name not in ("where", "select") or bool(call.inputs)


def _computing_readers(strand: Strand) -> list[Call]:
    return [call for call, _ in strand.readers if call.name not in operations.VIEWS and not call.is_module]


def _is_filler(strand: Strand) -> bool:
    """The value that a fill is given. What becomes of the filled tensor is for its readers to answer for."""
    call, each = strand.readers[0] if strand.readers else (None, None)
    if call is None or each is None or call.phase != Phase.FORWARD:
        return False
    return call.name in operations.FILLS and each.slot != "0" and strand.tensor.encoding.size == 1


def _only_sets_limits(strand: Strand) -> bool:
    """Such as the start of a running maximum, or the tensor that `where` chooses from."""
    readers = _computing_readers(strand)
    limiting = all(call.name in operations.LIMITS or call.name in operations.FILLS for call in readers)
    return bool(readers) and limiting and strand.call.phase == Phase.FORWARD


def _replaced(strand: Strand) -> Reason | None:
    """Missing values in the data, which the program looks for and replaces before it computes anything."""
    readers = _computing_readers(strand)
    handled = all(call.name in operations.REPLACEMENTS and not call.flaws for call in readers)
    return "replaced" if strand.arrived and readers and handled and strand.call.phase == Phase.FORWARD else None


def _is_two_valued(tensor: IndexedTensor) -> bool:
    """Whether its finite values, as far as they are known, are all zero."""
    figures = tensor.figures
    return figures is not None and not figures.min and not figures.max


def _looks_like_mask(tensor: IndexedTensor) -> bool:
    if not tensor.figures or tensor.figures.max is None:
        return False
    # A plain file has no readers to judge it by.
    return holds_mask(tensor) or (not tensor.op_type and bool(_MASK_NAME.search(tensor.node)))


def _is_indicator(call: Call) -> bool:
    """Whether its input holds only 0 and 1, the one case in which the sum equals the sum of squares."""
    tensor = call.inputs[0].tensor if call.inputs else None
    figures = tensor.figures if tensor else None
    if not figures or (figures.min, figures.max) != (0, 1) or figures.mean is None or figures.l2_norm is None:
        return False
    return math.isclose(figures.mean * figures.size, figures.l2_norm**2, rel_tol=1e-4)


def _meets_softmax(strand: Strand) -> bool:
    """Whether a softmax takes it before anything computes with it."""
    current: Strand | None = strand
    visited = set()
    while current and current not in visited:
        visited.add(current)
        for call, _ in current.readers:
            if operations.normalises(call.name):
                return True
            if call.name not in operations.CARRIERS and not call.is_module and call.flaws:
                return False
        current = current.merged_into
    return False

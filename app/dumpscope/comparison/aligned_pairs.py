"""Aligns the pairs of a step that cannot be compared as they are stored."""

import numpy as np

from dumpscope.comparison.alignment import AS_THEY_ARE, Alignment, alignments, is_reshape, quantisation, sliced
from dumpscope.comparison.compared_step import ComparedStep
from dumpscope.comparison.pair_measurement import PairMeasurer
from dumpscope.comparison.pairing import Matches
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.tensors import NO_OPERATION
from dumpscope.model.wording import counted, named
from dumpscope.tensors.aligned_views import View

# Two matrices with a larger error are unrelated, and one may be the other's transpose.
_UNRELATED = 0.5


def aligned_step(
    left: StepGraph, right: StepGraph, matches: Matches, slices: tuple[str | None, str | None], measurer: PairMeasurer
) -> tuple[ComparedStep, list[str]]:
    """Also says what was done. A scale that was applied needs no partner."""
    paired = matches.take((matches.left >= 0) & (matches.right >= 0))
    differ = left.columns.encoding[paired.left] != right.columns.encoding[paired.right]
    aligned: dict[int, Alignment] = {}
    for ours, theirs in zip(paired.left[differ].tolist(), paired.right[differ].tolist(), strict=True):
        one, other = left.tensors[ours], right.tensors[theirs]
        if not is_reshape(one.encoding.shape, other.encoding.shape):
            is_saved = one.op_type == NO_OPERATION or one.role == "weight"
            transposed = alignments(one.encoding, other.encoding) if is_saved else []
            if found := next(iter(transposed), None) or (one.role != "weight" and sliced(one, other, slices)):
                aligned[ours] = found
    plain = paired.take(left.columns.op_type[paired.left] == NO_OPERATION)
    if not len(plain.left):
        return ComparedStep(left, right, matches, aligned), []
    scales = _apply_scales(left, right, plain, aligned)
    matches = matches.take(matches.among(~np.isin(left.columns.id, scales), ~np.isin(right.columns.id, scales)))
    squares = _transposed_squares(left, right, plain, aligned, measurer)
    notes = []
    if any(each.right.order for each in aligned.values()):
        aligned |= squares
        count = sum(bool(each.right.order) for each in aligned.values())
        notes.append(f"The sides order their axes differently, so {counted(count, 'pair')} had to be transposed.")
    elif squares:
        notes.append(f"Transposing would make these agree: {named(left.columns.node[list(squares)])}.")
    if count := sum(each.is_scaled for each in aligned.values()):
        notes.append(f"The stored scale was applied to {counted(count, 'quantised weight')}.")
    return ComparedStep(left, right, matches, aligned), notes


def _apply_scales(left: StepGraph, right: StepGraph, plain: Matches, aligned: dict[int, Alignment]) -> list[int]:
    """Gives the ids of the scales and zero points."""
    names = [{tensor.node: tensor for tensor in side.tensors} for side in (left, right)]
    used = []
    for ours, theirs in zip(plain.left.tolist(), plain.right.tolist(), strict=True):
        tensors = left.tensors[ours], right.tensors[theirs]
        factors = list(map(quantisation, tensors, names))
        fits = ours in aligned or is_reshape(*(each.encoding.shape for each in tensors))
        if any(factors) and fits:
            views = zip(aligned.get(ours, AS_THEY_ARE), factors, strict=True)
            aligned[ours] = Alignment(*(View(*view[:2], *(each.location for each in own)) for view, own in views))
            used += [each.id for own in factors for each in own]
    return used


def _transposed_squares(
    left: StepGraph, right: StepGraph, plain: Matches, aligned: dict[int, Alignment], measurer: PairMeasurer
) -> dict[int, Alignment]:
    """The square weights that agree only when one is transposed."""
    shapes = zip(left.columns.encoding[plain.left], right.columns.encoding[plain.right], strict=True)
    is_square = [a.shape == b.shape == a.shape[:1] * 2 and len(a.shape) == 2 for a, b in shapes]
    suspects = plain.take(np.array(is_square, bool) & (left.columns.role[plain.left] == "weight"))
    turned = {
        row: (each := aligned.get(row, AS_THEY_ARE))._replace(right=each.right._replace(order=(1, 0)))
        for row in suspects.left.tolist()
    }
    for views, are_related in (aligned, False), (turned, True):
        step = ComparedStep(left, right, suspects, views)
        step.measure(measurer)
        suspects = suspects.take((step.table.errors() < _UNRELATED) == are_related)
    return {row: turned[row] for row in suspects.left.tolist()}

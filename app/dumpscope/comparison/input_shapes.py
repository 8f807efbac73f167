"""Tells when two runs were given inputs of different shapes, and what can still be compared then."""

from collections import Counter

import numpy as np

from dumpscope.comparison.alignment import Shape
from dumpscope.comparison.compared_step import ComparedStep
from dumpscope.graph.call_table import Phase
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array
from dumpscope.tensors.encoding import Encoding


def has_results(graph: StepGraph, selected: Array) -> bool:
    """Whether the batch or any result of the forward pass is among the `selected` rows."""
    return bool(selected[_forward_rows(graph)].any())


def differing_inputs(left: StepGraph, right: StepGraph) -> tuple[Shape, Shape] | None:
    """The shapes of each side's first tensor, if their sizes differ and so do those of most results."""
    rows = [_forward_rows(side) for side in (left, right)]
    if not all(map(len, rows)):
        return None
    ours, theirs = map(_first_input, (left, right), rows)
    if ours.size == theirs.size:
        return None
    sizes = [Counter(side.columns.size[own].tolist()) for side, own in zip((left, right), rows, strict=True)]
    shared = (sizes[0] & sizes[1]).total()
    return (ours.shape, theirs.shape) if 4 * shared < 3 * min(map(len, rows)) else None


def _first_input(graph: StepGraph, rows: Array) -> Encoding:
    """The batch, where the dump marks it: DDP exchanges buffers before the model runs."""
    found: Encoding = graph.columns.encoding[rows[np.argmax(graph.columns.role[rows] == "input")]]
    return found


def _forward_rows(graph: StepGraph) -> Array:
    """The batch and the forward pass's results, without single numbers."""
    columns, table = graph.columns, graph.table
    forward = (table.phases[table.call_of_row] == Phase.FORWARD) & np.isin(columns.role, ("input", "activation"))
    found: Array = table.rows[(forward & table.is_output & (columns.size > 1))[table.rows]]
    return found


def excused(step: ComparedStep, is_first: bool) -> set[int]:
    """All places but those of sliced results, and of the weights that the runs start with.

    Where the dump has modules, only their results count, since an operation inside may sum over the padding.
    """
    table, rows = step.left.table, step.matches.left
    results = np.zeros(len(step.left.columns), bool)
    results[_forward_rows(step.left)] = True
    if (modules := table.having(lambda traits: traits.is_module)).any():
        results &= modules[table.call_of_row]
    sliced = np.isin(rows, [row for row, alignment in step.aligned.items() if alignment.is_sliced])
    initial = (step.left.columns.io == "parameter") & is_first
    return set(np.flatnonzero(~((results[rows] & sliced) | initial[rows])).tolist())


def gaps(step: ComparedStep, shapes: tuple[Shape, Shape], ignored: set[int], has_slice: bool) -> list[str]:
    """None if the slices fit, up to the last result. Only tensors of the same name can be sliced."""
    results = _forward_rows(step.left)
    selected = results[np.isin(results, step.matches.left)]
    judged = [row for place, row in enumerate(step.matches.left.tolist()) if place not in ignored]
    fitting = {step.left.columns.encoding[row].shape for row in judged if row in step.aligned}
    if any(step.left.columns.encoding[row].shape in fitting for row in _last(step, selected)):
        return []
    ours, theirs = shapes
    cause = (
        f"The runs' inputs differ in shape, {list(ours)} against {list(theirs)}, so their results cannot be compared"
    )
    if (step.matches.right[np.isin(step.matches.left, results)] >= 0).sum() * 2 <= len(results):
        return [f"{cause}. Give both programs the same batch."]
    side, longer, shorter = ("left", ours, theirs) if np.prod(ours) > np.prod(theirs) else ("right", theirs, ours)
    terms = [":" if length == other else f":{other}" for length, other in zip(longer, shorter, strict=False)]
    while terms[-1:] == [":"]:
        terms.pop()
    return [
        f"{cause}{' with that slice' if has_slice else ''}. Compare the part that both have, such as with "
        f"--{side}-slice '{', '.join(terms) or ':1'}', or the weights alone with --role weight."
    ]


def _last(step: ComparedStep, results: Array) -> list[int]:
    """The last module's result, or else the last operation's."""
    table = step.left.table
    of_modules = results[table.having(lambda traits: traits.is_module)[table.call_of_row[results]]]
    return list((of_modules if len(of_modules) else results)[-1:])

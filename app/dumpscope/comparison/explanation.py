"""Describes a first divergence: its record, and its explanation in sentences."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context

from dumpscope.comparison.compared_step import ComparedStep
from dumpscope.comparison.divergence import PairJudgement
from dumpscope.comparison.operations import differing_arguments
from dumpscope.formats.records import NodeRecord
from dumpscope.model.comparison import Divergence, Metrics
from dumpscope.model.tensors import GRAPH_PARAMETER, NO_OPERATION
from dumpscope.nodes.locations import library_source, module_of
from dumpscope.nodes.parameter_names import parameter_name
from dumpscope.nodes.stacks import frames, stack_of
from dumpscope.tensors.indexed_tensor import public_iteration

_MOST_NAMED = 3


def passing(excess: float) -> float | None:
    """Rounded up to three digits, so that it still passes when typed back."""
    return float(Context(3, ROUND_CEILING).create_decimal(excess)) if excess < math.inf else None


def divergence(
    judgement: PairJudgement,
    left: NodeRecord | None,
    right: NodeRecord | None,
    earlier: Sequence[NodeRecord],
    step: ComparedStep,
) -> Divergence:
    """Takes the named node as each side ran it, and as they ran it in the iteration before. Leaves out the source."""
    pair, kind = judgement.pair, judgement.kind
    metrics = step.metrics(pair)
    sentences = [_what_differs(judgement, metrics)]
    arguments = differing_arguments(left.arguments, right.arguments) if left and right and kind == "operation" else []
    sentences += [
        f"Its argument {slot} is {ours} on the left and {theirs} on the right."
        for slot, ours, theirs in arguments[:_MOST_NAMED]
    ]
    if len(earlier) == 2 and arguments and not differing_arguments(earlier[0].arguments, earlier[1].arguments):
        kind = "input"
        sentences.append("The arguments agreed in the iteration before, so a different value was fed in.")
    sentences += _blind_spots(judgement, left, step)
    if pair.difference.errors is None:
        sentences.append("This rests on statistics, which can miss a difference that came earlier.")
    if pair.left.op_type == NO_OPERATION:
        sentences.append("The dump records no execution order, so this is the first by role and name.")
    return Divergence(
        kind=kind,
        node=judgement.reader.node,
        iteration=public_iteration(pair.left.iteration),
        rank=pair.left.rank,
        left=pair.left.record(),
        right=step.right_tensor(pair).record(),
        metrics=metrics,
        source=None,
        stack=frames(stack_of(left)),
        library_source=library_source(left),
        module=module_of(step.left.structure.nodes, judgement.reader.node),
        parameter=parameter_name(step.left, pair.left),
        carried_error=judgement.carried,
        tolerance=judgement.tolerance,
        passing_tolerance=passing(judgement.excess),
        explanation=" ".join(sentences),
    )


def _what_differs(judgement: PairJudgement, metrics: Metrics) -> str:
    tensor = judgement.pair.left
    least = "at least " if metrics.basis == "statistics" else ""
    if metrics.non_finite_mismatches:
        extent = f"differs in {least}{metrics.non_finite_mismatches:,} NaN or infinite value(s)"
    elif judgement.pair.error == math.inf:
        extent = "is all zero on the right, and not on the left"
    else:
        extent = f"is off by {least}{_share(judgement.pair.error)} (relative L2)"
    if tensor.op_type == NO_OPERATION or (tensor.op_type == GRAPH_PARAMETER and judgement.reader is tensor):
        return f"{tensor.node} {extent}."
    if judgement.kind == "operation":
        given = f"explains {_share(judgement.carried)}" if judgement.carried else "agrees, as far as it was dumped"
        return f"Output {tensor.slot} {extent}, while what the operation read {given}."
    subject = tensor.node if tensor.op_type == GRAPH_PARAMETER else f"{tensor.io.capitalize()} {tensor.slot}"
    if judgement.kind == "parameter":
        cause = "The difference came in with the weights or the optimizer's state"
    elif tensor.role == "gradient":
        cause = "No recorded operation produced this gradient, so look at what lies between this one and the one before"
    else:
        cause = "The difference came in with the data, or from an operation that was not compared"
    return f"{subject} {extent} before the operation runs. {cause}; this is only its first reader."


def _blind_spots(judgement: PairJudgement, record: NodeRecord | None, step: ComparedStep) -> list[str]:
    """What was not compared, and may be the true cause."""
    tensor, columns, matches = judgement.pair.left, step.left.columns, step.matches.take(step.matches.left >= 0)
    if judgement.kind == "operation" and record:
        paired = matches.left[matches.right >= 0]
        own_inputs = paired[(columns.node[paired] == judgement.reader.node) & (columns.io[paired] == "input")]
        nodes, slots = set(columns.node[paired]), set(columns.slot[own_inputs])
        unseen = [edge.producer for edge in record.inputs if edge.producer not in nodes and edge.slot not in slots]
        return [f"It also reads {name}, which was not compared and may be the cause." for name in unseen[:_MOST_NAMED]]
    if tensor.io == "input" and judgement.kind == "input":
        earlier = matches.take(
            (matches.left < step.matches.left[judgement.pair.place]) & (columns.io[matches.left] == "output")
        )
        if len(earlier.left) and earlier.right[-1] < 0:
            return [f"The operation before it, {columns.node[earlier.left[-1]]}, has no partner on the right."]
    return []


def _share(error: float) -> str:
    return f"{100 * error:.3g}%" if 1e-4 <= error < 10 else f"{error:.2g}"

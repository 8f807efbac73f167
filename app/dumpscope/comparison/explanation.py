"""Describes a first divergence: its record, and its explanation in sentences."""

import math
from collections.abc import Sequence
from decimal import ROUND_CEILING, Context

import numpy as np

from dumpscope.comparison.compared_step import ComparedStep
from dumpscope.comparison.divergence import PairJudgement
from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.comparison.judged_step import JudgedStep
from dumpscope.comparison.operations import differing_arguments
from dumpscope.comparison.step_judgement import is_ranked
from dumpscope.formats.records import Arguments, NodeRecord
from dumpscope.model.comparison import Divergence
from dumpscope.model.tensors import GRAPH_PARAMETER, NO_OPERATION
from dumpscope.model.wording import counted, percent
from dumpscope.nodes.locations import library_source, module_of
from dumpscope.nodes.parameter_names import parameter_name
from dumpscope.nodes.stacks import frames, stack_of
from dumpscope.tensors.indexed_tensor import public_iteration

_MOST_NAMED = 3


def passing(excess: float) -> float | None:
    """Rounded up to three digits, so that it still passes when typed back."""
    return float(Context(3, ROUND_CEILING).create_decimal(excess)) if excess < math.inf else None


def divergence(judgement: PairJudgement, earlier: Sequence[NodeRecord], judged: JudgedStep) -> Divergence:
    """Takes the named node as each side ran it in the iteration before."""
    pair, step = judgement.pair, judged.step
    left, right = step.left.structure.get(judgement.reader.node), step.right.structure.get(pair.right_node)
    is_operation = judgement.kind == "operation"
    unseen = _unseen_inputs(judgement, left, step) if is_operation else []
    arguments = argument_sentences(left.arguments, right.arguments) if left and right and is_operation else []
    sentences = [_what_differs(judgement, bool(unseen) or judged.inputs_differ), *arguments]
    if judged.inputs_differ and is_operation:
        sentences.append("Only results were judged, so the cause may lie in what ran just before this.")
    if len(earlier) == 2 and arguments and not differing_arguments(earlier[0].arguments, earlier[1].arguments):
        judgement = judgement._replace(kind="input")
        sentences.append("The arguments agreed in the iteration before, so a different value was fed in.")
    sentences += [
        f"It also reads {name}, which was not compared and may be the cause." for name in unseen[:_MOST_NAMED]
    ]
    sentences += _unpaired_before(judgement, step)
    if note := step.table.objects["note"][pair.place]:
        sentences.append(note)
    if is_ranked(pair.left):
        sentences += _rank(pair, step)
    return record(judgement, step, " ".join(sentences), parameter_name(step.left, pair.left))


def record(judgement: PairJudgement, step: ComparedStep, explanation: str, parameter: str | None) -> Divergence:
    """Leaves out the source."""
    pair, left = judgement.pair, step.left.structure.get(judgement.reader.node)
    if pair.difference.errors is None:
        explanation += " This rests on statistics, which can miss a difference that came earlier."
    return Divergence(
        kind=judgement.kind,
        node=judgement.reader.node,
        iteration=public_iteration(pair.left.iteration),
        rank=pair.left.rank,
        left=pair.left.record(),
        right=step.right_tensor(pair).record(),
        metrics=step.metrics(pair),
        source=None,
        stack=frames(stack_of(left)),
        library_source=library_source(left),
        module=module_of(step.left.structure.nodes, judgement.reader.node),
        parameter=parameter,
        carried_error=judgement.carried,
        tolerance=judgement.tolerance,
        passing_tolerance=passing(judgement.excess),
        explanation=explanation,
    )


def argument_sentences(left: Arguments, right: Arguments) -> list[str]:
    differing = differing_arguments(left, right)[:_MOST_NAMED]
    return [
        f"Its argument {slot} is {_rounded(ours)} on the left and {_rounded(theirs)} on the right."
        for slot, ours, theirs in differing
    ]


def _rounded(argument: str) -> str:
    """A constant that went through float32 has digits that nobody typed."""
    return f"{float(argument):g}" if "." in argument else argument


def off_by(pair: MeasuredPair) -> str:
    """Such as "is off by 3%"."""
    least = "" if pair.difference.errors else "at least "
    if count := pair.difference.mismatches:
        return f"differs in {least}{counted(count, 'NaN or infinite value')}"
    if pair.error == math.inf:
        return "is all zero on the right, and not on the left"
    return f"is off by {least}{percent(pair.error)}"


def _what_differs(judgement: PairJudgement, has_unseen_inputs: bool) -> str:
    tensor, extent = judgement.pair.left, off_by(judgement.pair)
    if tensor.op_type == NO_OPERATION or (tensor.op_type == GRAPH_PARAMETER and judgement.reader is tensor):
        return f"{tensor.node} {extent}."
    if judgement.kind == "operation":
        if has_unseen_inputs:
            return f"Output {tensor.slot} {extent}."
        given = f"explains {percent(judgement.carried)}" if judgement.carried else "agrees, as far as it was dumped"
        return f"Output {tensor.slot} {extent}, while what the operation read {given}."
    subject = tensor.node if tensor.op_type == GRAPH_PARAMETER else f"{tensor.io.capitalize()} {tensor.slot}"
    if judgement.kind == "parameter":
        cause = "The difference came in with the weights or the optimizer's state"
    elif tensor.role == "gradient":
        cause = "No recorded operation produced this gradient, so look at what lies between this one and the one before"
    else:
        cause = "The difference came in with the data, or from an operation that was not compared"
    return f"{subject} {extent} before the operation runs. {cause}; this is only its first reader."


def _unseen_inputs(judgement: PairJudgement, record: NodeRecord | None, step: ComparedStep) -> list[str]:
    """What the operation read that was not compared."""
    columns, rows = step.left.columns, step.matches.left[step.is_measured]
    own = (columns.node == judgement.reader.node) & (columns.io == "input")
    nodes, slots = set(columns.node[rows]), set(columns.slot[rows[own[rows]]])
    edges = {edge.slot: edge.producer for edge in (record.inputs if record else ())}
    sources = {slot: f"input {slot}" for slot in columns.slot[own]} | edges
    return [name for slot, name in sources.items() if slot not in slots and name not in nodes]


def _unpaired_before(judgement: PairJudgement, step: ComparedStep) -> list[str]:
    columns, matches = step.left.columns, step.matches.take(step.matches.left >= 0)
    if judgement.pair.left.io == "input" and judgement.kind == "input":
        earlier = matches.take(
            (matches.left < step.matches.left[judgement.pair.place]) & (columns.io[matches.left] == "output")
        )
        if len(earlier.left) and earlier.right[-1] < 0:
            return [f"The operation before it, {columns.node[earlier.left[-1]]}, has no partner on the right."]
    return []


def _rank(pair: MeasuredPair, step: ComparedStep) -> list[str]:
    rivals = step.is_measured & (step.left.columns.role[step.matches.left] == pair.left.role)
    rivals[pair.place] = False
    if not rivals.any():
        return []
    errors = step.table.errors()[rivals]
    median = np.sort(errors)[(len(errors) - 1) // 2]
    others = f"the median of the other {len(errors):,} is {percent(median)}"
    passed_over = (errors > pair.error).any() and pair.left.role == "weight"
    but = " Larger ones are in weights that are next to zero." * bool(passed_over)
    return [f"The dump records no order of execution, so its tensors are ranked by error; {others}.{but}"]

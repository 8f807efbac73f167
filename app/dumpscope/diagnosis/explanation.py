"""Writes the sentences that explain a diagnosis's origin."""

from collections.abc import Iterable, Iterator

from dumpscope.diagnosis.faults import Fault
from dumpscope.diagnosis.influence import Influence
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, NEG_INF, OVERFLOW, POS_INF, flaws
from dumpscope.model.diagnosis import Operand, Origin, Reason, steps_to_record
from dumpscope.model.tensors import is_operation
from dumpscope.model.wording import file_and_line, numbered
from dumpscope.nodes.stacks import frame_of
from dumpscope.tensors.indexed_tensor import IndexedTensor

REASONS: dict[Reason, str] = {
    "mask": "A mask: its -Inf was put there, not computed, and is expected until a softmax takes it.",
    "bound": "An Inf that was put there on purpose, as a limit or a filler, not computed.",
    "buffer": "An uninitialised buffer, seen before it was overwritten.",
    "replaced": "Missing values that arrived with the data, and were replaced before anything computed with them.",
    "discarded": "It was selected away or overwritten before it reached the loss, an output, a gradient or a weight.",
    "logged": "It was only logged or tested: the loss, the gradients and the weights do not depend on it.",
    "recurring": "It is there from the first iteration on, and neither the loss nor a gradient goes bad through it.",
    "loss_scaling": "Gradients overflowed under loss scaling: the forward pass was finite, and the update was skipped.",
    "pattern": "Set aside by a pattern that you gave.",
}
_MOST_NAMED = 3


def holds(tensor: IndexedTensor) -> str:
    """Such as "5 NaN and 4 -Inf"; empty for a sound tensor."""
    found, stats = flaws(tensor), tensor.stats
    if found == {OVERFLOW} or not stats:
        return "a device overflow" if found else ""
    counts = {NAN: stats.nan_count, POS_INF: stats.pos_inf_count, NEG_INF: stats.neg_inf_count}
    return _listed(f"{count:,} {name}" if count else name for name, count in counts.items() if name in found)


def holds_among(tensor: IndexedTensor) -> str:
    size = tensor.encoding.size
    return f"{holds(tensor)} among {size:,} values" if size > 1 and flaws(tensor) != {OVERFLOW} else holds(tensor)


def _listed(items: Iterable[str]) -> str:
    *most, last = [*items] or [""]
    return f"{', '.join(most)} and {last}" if most else last


def inferences(fault: Fault) -> Iterator[str]:
    """What this step's own files leave open."""
    call, graph = fault.call, fault.step.graph
    if fault.began_at:
        yield f"The value began outside the selected nodes, at {fault.began_at.node}."
    elif fault.received:
        yield "A collective returned it, and no rank that was read made it: it overflowed, or another rank sent it."
    elif graph.is_light:
        iteration = call.tensors[0].iteration
        steps = steps_to_record(iteration, fault.kind)
        yield f"Iteration {iteration} has only the light record. To see the operation, record with --steps {steps}."
    elif graph.is_recorded:
        yield from _of_recorded_input(fault) if fault.kind == "input" else ()
    elif call.is_plain and not call.is_unordered:
        if call.role not in ("weight", "optimizer_state"):
            yield "The file records no inputs. The order of its keys is taken for that of the execution."
    elif call.is_plain:
        yield "These files record no order of execution, so which tensor went bad first is a guess."
    elif not call.has_operation:
        yield "No dumped operation reads or writes this value."
    elif fault.kind == "input" and (call.phase != Phase.FORWARD or (call.index and not graph.has_edges)):
        yield "No recorded operation made this value. It is data, or one that the dump leaves out made it."
        is_of_calls = graph.has_inputs and graph.has_operations and graph.structure.nodes.records
        if is_of_calls and fault.step.outcome.omits_casts:
            yield 'The dump holds no casts or views: msprobe records them with "risk_level": "ALL".'
    elif fault.kind == "parameter" and fault.tensor.io == "output":
        yield "Weights are saved after the step; that this one was bad before it is inferred from its reader's result."
    elif fault.kind == "operation" and not call.sees_inputs:
        yield "The dump lacks some of this operation's inputs; that they were sound is inferred from earlier results."
    elif fault.kind == "operation" and not graph.has_inputs:
        yield "The dump holds outputs only, so the inputs shown are their producers' outputs."
    if fault.kind == "operation" and _lacks_forward_call(fault):
        yield "The dump lacks the forward call whose values this derivative uses, so the fault may have begun earlier."
    if fault.kind == "operation" and call.traits.is_module and not graph.is_recorded:
        yield "The dump does not show the operation inside this module. Dump at level L1 or mix to see it."
    if fault.influence in (Influence.UNREAD, Influence.UNSETTLED):
        yield "The dump does not show what became of this value, so it may be harmless."


def _of_recorded_input(fault: Fault) -> Iterator[str]:
    was_placed = not fault.trace.arrived and fault.trace.call.traits.fills
    if not was_placed:
        yield "No operation of this iteration made this value: it is data, or was made before the iteration began."
    if (frame := frame_of(fault.trace.call.record)) and frame != frame_of(fault.call.record):
        yield f"It was {'put there' if was_placed else 'first read'} at {file_and_line(frame)}."


def _lacks_forward_call(fault: Fault) -> bool:
    call, graph = fault.call, fault.step.graph
    return bool(call.record and call.record.forward) and not graph.is_recorded and not graph.forward_calls(call)


def explanation(origin: Origin) -> str:
    sentences = [event(origin)]
    if origin.cause:
        sentences.append(f"The likely cause is {origin.cause}. {origin.advice}")
    if operands := [_operand(each) for each in origin.inputs if each.tensor and each.tensor.id != origin.tensor.id]:
        sentences.append(
            f"Its {'inputs' if origin.kind == 'operation' else 'other inputs'}: {'; '.join(operands[:4])}."
        )
    if origin.positions and origin.tensor.shape:
        sentences.append(f"The first bad value is at {origin.positions[0].index}.")
    return " ".join([*sentences, *_spread_sentences(origin), *origin.inferred])


def _spread_sentences(origin: Origin) -> Iterator[str]:
    if run_up := origin.run_up:
        first, last = run_up.points[0], run_up.points[-1]
        start = first.node if run_up.over == "operations" else f"iteration {first.iteration}"
        yield (
            f"Magnitudes grew from {first.abs_max:.3g} at {start} to {last.abs_max:.3g} over "
            f"{len(run_up.points)} {run_up.over}, about {run_up.ratio:.2g} times each."
        )
    path = origin.path
    infected = [each.node for each in path.nodes if each.state == "infected"][:_MOST_NAMED]
    if infected:
        more = path.infected - 1 - len(infected)
        names = _listed([*infected, *([f"{more:,} more"] if more > 0 else [])])
        joined = any(path.nodes[edge.producer].state == "origin" for edge in path.edges)
        yield f"It spread to {names}." if joined else f"Later in the step, {names} went bad too."
    if absorbed := origin.vanished_in[:_MOST_NAMED]:
        yield f"It vanished in {_listed(each.node for each in absorbed)}."
    if path.reaches_weights is not None and origin.kind != "parameter":
        yield "It reached the weights." if path.reaches_weights else "The weights stayed finite in that step."
    for received, verb in ((True, "It reached rank {} through {}."), (False, "Rank {} went bad too, at {}.")):
        if ranks := [each for each in origin.ranks_reached if each.received == received]:
            others = f" (as did {len(ranks) - 1:,} more)" if len(ranks) > 1 else ""
            yield verb.format(ranks[0].rank, ranks[0].node + others)


def event(origin: Origin) -> str:
    when = "" if origin.iteration is None else f"At iteration {origin.iteration} on rank {origin.rank}, "
    lines = [f"{each.file}:{each.line}" for each in (origin.library_source, origin.source) if each]
    places = [*([f"in {origin.module}"] if origin.module else []), *([", called from ".join(lines)] if lines else [])]
    where = f" ({', '.join(places)})" if places else ""
    if not is_operation(origin.op_type):
        return f"{when}{origin.node} holds {origin.holds}."
    if origin.kind == "operation":
        forward = next((each.node for each in origin.forward if each.node), None)
        backward = f", the backward pass of {forward}{where}," if forward else where
        verb = "is the first seen to hold" if origin.alternatives else "produced"
        return f"{when}{origin.node}{backward} {verb} {origin.holds}."
    if origin.kind == "parameter" and origin.tensor.node == origin.node and origin.tensor.io == "output":
        return f"{when}{origin.node}{where} wrote {origin.holds} into {origin.parameter}."
    value = origin.tensor.node if origin.tensor.node != origin.node else f"in slot {origin.tensor.slot}"
    value = origin.parameter or origin.argument or value
    rows = f" in {numbered('row', origin.rows)}" if origin.rows else ""
    return f"{when}the {origin.kind} {value} already held {origin.holds}{rows} when {origin.node}{where} first read it."


def _operand(operand: Operand) -> str:
    summary = operand.tensor.summary if operand.tensor else None
    if summary is None:
        return f"slot {operand.slot} could not be read"
    marks = zip((NAN, POS_INF, NEG_INF), (summary.has_nan, summary.has_pos_inf, summary.has_neg_inf), strict=True)
    held = [name for name, present in marks if present] + (["zeros"] if summary.zero_count else [])
    known = summary.min is not None and summary.max is not None
    if known and summary.min == summary.max and set(held) <= {"zeros"}:
        return f"slot {operand.slot} is all {summary.min:.4g}"
    parts = [f"spans {summary.min:.4g} to {summary.max:.4g}"] if known else []
    return f"slot {operand.slot} " + (
        " and ".join(parts + ([f"holds {_listed(held)}"] if held else [])) or "is unknown"
    )

"""Lists what else may have brought a NaN or Inf, where the dump cannot single out its origin."""

from collections.abc import Iterator, Sequence

from dumpscope.diagnosis.expected_non_finite import meets_softmax
from dumpscope.diagnosis.faults import Fault
from dumpscope.diagnosis.recurrence import is_exact, is_far_from_overflow
from dumpscope.graph.flaws import NAN, NEG_INF, flaws
from dumpscope.model.wording import named, numbered


def alternatives(fault: Fault, rival_ranks: Sequence[int], has_cause: bool) -> list[str]:
    """A sentence for each. `rival_ranks` are those that may have sent the value."""
    if fault.began_at:
        return []
    found = list(_possible_mask(fault))
    if rival_ranks:
        found.append(
            f"It may have begun on {numbered('rank', rival_ranks)}, and come through a collective between two "
            "modules. Record operations to tell."
        )
    if fault.kind == "operation":
        found += [*_bad_weight(fault), *_unordered_files(fault), *(() if has_cause else _unrecorded_part(fault))]
    return found


def _bad_weight(fault: Fault) -> Iterator[str]:
    call, step = fault.call, fault.step
    if call.traits.may_take_weights and not call.inputs and not step.continues and step.reaches_weights:
        yield (
            "A weight may have been bad already, and only read here. The dump has neither this operation's inputs "
            "nor the step before; keep its graphs/ folder to tell."
        )


def _unordered_files(fault: Fault) -> Iterator[str]:
    if fault.call.is_unordered:
        alike = (root.call for root in fault.step.roots if root.call.role == fault.call.role)
        if others := [call.node for call in alike if call is not fault.call]:
            yield f"The files record no order, so it may have begun in {named(others)}."


def _unrecorded_part(fault: Fault) -> Iterator[str]:
    """Sums and products of small finite values are never NaN."""
    call, graph, traits = fault.call, fault.step.graph, fault.call.traits
    if graph.is_recorded or graph.has_edges or fault.trace.parents or fault.received or traits.is_module:
        return
    is_harmless = traits.sums or traits.averages or traits.is_view or traits.may_take_weights or traits.is_loss
    if is_harmless and not traits.is_norm and NAN in call.flaws and is_far_from_overflow(call):
        yield (
            "Its recorded inputs do not explain a NaN, which may have come in a part of them that was not recorded. "
            'If msprobe\'s config has "slice", record again without it.'
        )


def _possible_mask(fault: Fault) -> Iterator[str]:
    """Only its author knows whether a program means a -Inf that does no harm."""
    trace = fault.trace
    if fault.influence.is_grave or flaws(trace.tensor) != {NEG_INF}:
        return
    makers, takers = [] if trace.arrived else [trace.call], [call for call, _ in trace.readers if not call.flaws]
    if unknown := [call.node for call in (*makers, *takers) if call.traits.is_unknown]:
        why = f"what {unknown[0]} does is not known"
    elif meets_softmax(trace) and is_exact(trace, fault.step.graph):
        why = "a softmax gives it a weight of zero"
    else:
        return
    yield f"It did no harm, and may be a mask: {why}. If you mean it, give this node to --set-aside."

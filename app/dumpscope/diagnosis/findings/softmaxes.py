"""Rules for a softmax that has nothing to choose from: one value, or scores that a mask has swallowed."""

import math
from collections.abc import Iterator
from contextlib import suppress

from dumpscope.diagnosis.findings.dataflow import extremes, forward_calls, is_trained_through, maker, operands, readers
from dumpscope.diagnosis.findings.sighting import Sighting, at_call
from dumpscope.graph.call import Call
from dumpscope.graph.step_graph import StepGraph
from dumpscope.nodes.stacks import library_frame, stack_of
from dumpscope.tensors.dtypes import resolution

#: Masks of -1e4 are common, and scores are added to them.
_LEAST_MASK = 9000
_LEAST_BOOST = 1e6
_ROUNDING = 1e-2


def softmax_over_one_value(graph: StepGraph) -> Iterator[Sighting]:
    calls = forward_calls(graph, lambda traits: traits.is_softmax or traits.is_log_softmax)
    trivial = [each for each in calls if extremes(each.outputs[0]) == (float(each.traits.is_softmax),) * 2]
    # The first position of a decoder that runs step by step has only itself to attend to.
    in_use = {stack_of(each.record) for each in set(calls).difference(trivial)} - {()}
    for call in trivial:
        shape = call.outputs[0].encoding.shape
        if 1 in shape and stack_of(call.record) not in in_use and is_trained_through(graph, call):
            scores = next(map(maker, operands(call)), None)
            is_attention = len(shape) > 3 or (
                scores is not None and scores.traits.is_batched_product and len(shape) > 2
            )
            yield at_call(
                graph,
                call,
                {"shape": str(list(shape)), "result": extremes(call.outputs[0])[0]},
                f"This softmax runs over an axis of size 1, in the shape {list(shape)}. Its result is constant, and "
                "no gradient passes it.",
                "Name the axis that holds the choices. For a single score, use a sigmoid.",
                not is_attention,  # attending to a single token is wasteful, and right
            )


def masked_row_breaks_softmax(graph: StepGraph) -> Iterator[Sighting]:
    for call in forward_calls(graph, lambda traits: traits.is_softmax):
        low, high = extremes(call.outputs[0])
        if low < -_ROUNDING or high > 1 + _ROUNDING:
            explanation = (
                f"This softmax gives values from {low:.3g} to {high:.3g}, which are no probabilities. Some kernels do "
                "that when a mask swallows a whole row of scores."
            )
            is_seen = graph.is_recorded or call.outputs[0].has_values  # and not only another tool's figures
            advice = "Leave at least one position of each row open in the mask."
            yield at_call(graph, call, {"result_min": low, "result_max": high}, explanation, advice, is_seen)


def mask_swallows_scores(graph: StepGraph) -> Iterator[Sighting]:
    for call in forward_calls(graph, lambda traits: traits.is_attention):
        for mask in (each.tensor for each in operands(call)[3:]):
            if (level := extremes(mask)[1]) >= _LEAST_BOOST or level <= -_LEAST_BOOST:
                yield _swallowed(graph, call, level, "every row", True)
    for call in forward_calls(graph, lambda traits: traits.is_softmax):
        for given in operands(call)[:1]:
            highest = lowest_row = extremes(given.tensor)[1]
            if graph.is_recorded and extremes(given.tensor)[0] <= -_LEAST_MASK:
                with suppress(ValueError):
                    lowest_row = float(call.arguments.get("masked_row", highest))
            level = highest if highest >= _LEAST_BOOST else lowest_row
            if (level >= _LEAST_BOOST or level <= -_LEAST_MASK) and (masking := maker(given)):
                yield from _of_masking(graph, call, masking, level, level == highest)


def _of_masking(
    graph: StepGraph, softmax: Call, masking: Call, level: float, is_everywhere: bool
) -> Iterator[Sighting]:
    given = [each.tensor for each in operands(masking) if each.tensor]
    if not (masking.traits.fills or masking.traits.is_addition or masking.traits.is_subtraction) or len(given) < 2:
        return
    scores, *_, mask = given if masking.traits.fills else sorted(given, key=lambda each: max(map(abs, extremes(each))))
    mask = min(given, key=lambda each: each.encoding.dtype != "bool") if masking.traits.fills else mask
    size, result = max(map(abs, extremes(scores))), softmax.outputs[0].encoding
    is_lost = masking.traits.fills or (
        size < abs(level) / 100 and (level > 0 or abs(level) * resolution(masking.outputs[0].encoding.dtype) > size / 4)
    )
    # Padding swallows rows that nothing uses. A mask that all sequences share is no padding.
    is_shared = len(result.shape) > 2 and result.shape[0] > 1 and mask.encoding.size <= math.prod(result.shape[-2:])
    is_shared &= mask.encoding.shape[-2:] == result.shape[-2:]
    is_repaired = any(each.traits.fills or each.traits.is_multiplication for each in readers(softmax))
    is_certain = is_everywhere or (is_shared and not is_repaired)
    if is_lost and (is_certain or not (is_repaired or library_frame(stack_of(masking.record)))):
        yield _swallowed(graph, masking, level, "every row" if is_everywhere else "some rows", is_certain)


def _swallowed(graph: StepGraph, call: Call, level: float, where: str, is_certain: bool) -> Sighting:
    if level > 0:
        explanation = f"This mask raises scores to {level:.3g}, so the softmax after it sees only the masked positions."
        return at_call(graph, call, {"mask": level}, explanation, "A mask must be negative.", is_certain)
    explanation = (
        f"In {where}, this mask of {level:.3g} covers all the scores, so the softmax weighs all positions alike, "
        "masked ones too."
    )
    advice = "Check which value of the mask means keep, and leave one position of each row open."
    advice = advice if is_certain else "If those rows are padding that no loss uses, all is well."
    return at_call(graph, call, {"mask": level}, explanation, advice, is_certain)

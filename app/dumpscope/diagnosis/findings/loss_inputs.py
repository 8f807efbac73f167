"""Rules for what a loss is given: probabilities in place of logits, or logits in place of their logarithms."""

from collections.abc import Iterator

from dumpscope.diagnosis.findings.dataflow import extremes, forward_calls, is_trained_through, maker, operands
from dumpscope.diagnosis.findings.sighting import Sighting, at_call
from dumpscope.formats.operations.shared_names import AXIS_SLOT
from dumpscope.graph.step_graph import StepGraph
from dumpscope.tensors.dtypes import resolution
from dumpscope.tensors.indexed_tensor import IndexedTensor


def _are_probabilities(tensor: IndexedTensor) -> bool:
    """Values from 0 to 1 that add up to 1 along some axis, however they were computed."""
    low, high = extremes(tensor)
    mean = tensor.stats.mean if tensor.stats else None
    tolerance = max(resolution(tensor.encoding.dtype) / 2, 1e-5)
    sums = [mean * size for size in tensor.encoding.shape if size > 1] if mean and 0 <= low < high <= 1 else []
    return any(abs(each - 1) < tolerance for each in sums)


def _range_of(tensor: IndexedTensor) -> dict[str, float]:
    return dict(zip(("input_min", "input_max"), extremes(tensor), strict=True))


def activation_applied_twice(graph: StepGraph) -> Iterator[Sighting]:
    for call in forward_calls(graph, lambda traits: traits.takes_logits):
        for given in operands(call)[:1] if is_trained_through(graph, call) else ():
            assert given.tensor
            first = maker(given)
            if first and not (first.traits.is_softmax or first.traits.is_sigmoid):
                first = None
            if first or _are_probabilities(given.tensor):
                what = "sigmoid" if first and first.traits.is_sigmoid else "softmax"
                yield at_call(
                    graph,
                    first or call,
                    _range_of(given.tensor) | {"loss_operation": call.node},
                    f"The result of a {what} goes into a loss that applies its own. It takes these values from 0 to 1 "
                    "for logits, so it can never be confident, and its gradients are small.",
                    f"Give the loss the logits, and apply the {what} only for predictions.",
                )


def loss_without_logarithm(graph: StepGraph) -> Iterator[Sighting]:
    for call in forward_calls(graph, lambda traits: traits.takes_log_probabilities):
        for given in operands(call)[:1] if is_trained_through(graph, call) else ():
            assert given.tensor
            first = maker(given)
            is_logits = first is not None and first.traits.takes_weights and extremes(given.tensor)[1] > 0
            if is_logits or _are_probabilities(given.tensor):
                yield at_call(
                    graph,
                    first if first and first.traits.is_softmax else call,
                    _range_of(given.tensor),
                    "A loss that takes logarithms of probabilities, which are never above 0, is given "
                    f"{'raw logits' if is_logits else 'probabilities'}.",
                    "Apply log_softmax before it, or use cross_entropy on the logits.",
                )


def softmax_over_batch(graph: StepGraph) -> Iterator[Sighting]:
    for call in forward_calls(graph, lambda traits: traits.takes_log_probabilities):
        first = next((each.producer for each in operands(call)), None)
        if first and first.traits.is_log_softmax and first.outputs and first.arguments.get(AXIS_SLOT) in ("0", "-2"):
            shape = first.outputs[0].encoding.shape
            # Both directions of a square table of similarities are meant.
            if len(shape) == 2 and shape[0] != shape[1] and is_trained_through(graph, call):
                explanation = (
                    f"This softmax runs over the batch's {shape[0]} rows, and the loss takes the {shape[1]} columns "
                    "for the classes."
                )
                yield at_call(graph, first, {"shape": str(list(shape)), "axis": 0}, explanation, "Use dim=1.")

"""The rule for a loss that pairs every prediction with every target, as [N, 1] against [N] does."""

from collections.abc import Iterator

from dumpscope.diagnosis.findings.dataflow import extremes, forward_calls, is_trained_through, operands, readers
from dumpscope.diagnosis.findings.sighting import Sighting, at_call
from dumpscope.graph.call import Call, Input
from dumpscope.graph.call_table import Phase
from dumpscope.graph.step_graph import StepGraph
from dumpscope.tensors.indexed_tensor import IndexedTensor

_MOST_CALLS_TO_LOSS = 32


def _before_expanding(operand: Input) -> Input:
    expands = operand.producer and operand.producer.traits.expands
    return next(iter(operands(operand.producer)), operand) if operand.producer and expands else operand


def _is_mismatch(one: IndexedTensor, other: IndexedTensor) -> bool:
    """As many values, with an axis of size 1 that puts the rows of one across those of the other."""
    short, long = sorted((one.encoding.shape, other.encoding.shape), key=len)
    if len(long) != len(short) + 1 or not short or short[0] < 2 or long != (short[0], 1, *short[1:]):
        return False
    # Differences within one tensor are meant.
    return extremes(one) != extremes(other)


def _candidates(graph: StepGraph) -> Iterator[Call]:
    yield from forward_calls(graph, lambda traits: traits.is_loss)
    table, columns = graph.table, graph.columns
    arithmetic = table.having(lambda traits: traits.is_arithmetic and not traits.is_module) & (
        table.phases == Phase.FORWARD
    )
    rows = arithmetic[table.call_of_row] & table.is_output
    rows[rows] = [len(each.shape) > 1 and each.shape[0] == each.shape[1] > 1 for each in columns.encoding[rows]]
    yield from graph.where(table.holding(rows))


def _path_to_loss(graph: StepGraph, start: Call) -> list[Call] | None:
    """The calls that average all the pairs alike. A table of pairs that is meant meets another table, or a choice."""
    path, waiting = [start], [start]
    while waiting and len(path) < _MOST_CALLS_TO_LOSS:
        call = waiting.pop()
        if call.outputs[0].encoding.size == 1 or call.traits.is_loss:
            if is_trained_through(graph, call):
                return path
            continue
        size = call.outputs[0].encoding.size
        for reader in readers(call):
            traits = reader.traits
            goes_on = (
                traits.is_arithmetic
                or traits.is_loss
                or traits.is_cast
                or traits.is_view
                or traits.averages
                or traits.sums
            )
            others = [_before_expanding(each) for each in operands(reader) if each.producer not in path]
            if (
                goes_on
                and reader not in path
                and all(each.tensor and each.tensor.encoding.size < size for each in others)
            ):
                path.append(reader)
                waiting.append(reader)
    return None


def loss_broadcasts(graph: StepGraph) -> Iterator[Sighting]:
    for call in _candidates(graph):
        pair = [_before_expanding(each) for each in operands(call)[:2]]
        tensors = [each.tensor for each in pair if each.tensor]
        if len(tensors) < 2 or not _is_mismatch(*tensors) or (path := _path_to_loss(graph, call)) is None:
            continue
        longer = max(pair, key=lambda each: len(each.tensor.encoding.shape) if each.tensor else 0)
        is_spelt_out = longer.producer is not None and longer.producer.traits.adds_axis
        one, other = (list(each.encoding.shape) for each in tensors)
        yield at_call(
            graph,
            call,
            {"left_shape": str(one), "right_shape": str(other)},
            f"The shapes {one} and {other} broadcast, so each of the {one[0]:,} rows meets every other row's value, "
            "and the loss averages all those pairs.",
            "Give both the same shape, with squeeze(1) or unsqueeze(1).",
            not is_spelt_out or any(each.traits.is_loss for each in path),
        )

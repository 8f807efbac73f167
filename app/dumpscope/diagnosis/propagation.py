"""Finds the growth in magnitude that led up to a fault, and the path along which its NaN or Inf spread."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

from dumpscope.diagnosis.explanation import holds
from dumpscope.diagnosis.faults import Fault
from dumpscope.graph.call import Call
from dumpscope.graph.flaws import flaws
from dumpscope.model.diagnosis import Magnitude, Path, PathEdge, PathNode, RunUp
from dumpscope.nodes.locations import library_source
from dumpscope.nodes.stacks import frame_of
from dumpscope.tensors.indexed_tensor import IndexedTensor, public_iteration

_MOST_PATH_NODES = 12
_MOST_FEEDERS = 3
_MOST_POINTS = 32
_LEAST_POINTS = 3
_LEAST_GROWTH = 8
# One dip does not end a rise.
_DIP = 0.8


def path_of(fault: Fault, reaches_weights: bool | None) -> Path:
    step, origin = fault.step, fault.call
    feeders = [*dict.fromkeys(each.producer for each in origin.inputs if each.producer)][:_MOST_FEEDERS]
    states: dict[Call, Literal["before", "origin", "infected", "absorbed"]] = dict.fromkeys(feeders, "before")
    states[origin] = "origin"
    spreading, joined = {origin}, bool(origin.consumers) and (step.graph.has_edges or step.graph.has_inputs)
    for call in step.calls_after(origin):
        if len(states) == _MOST_PATH_NODES:
            break
        bad = any(map(step.is_unexpected, call.outputs))
        reads = any(each.producer in spreading and each.slot and flaws(each.tensor) for each in call.inputs)
        wraps = call.traits.is_module and any(not each.slot for each in call.inputs)
        if call.outputs and not wraps and not call.traits.inspects and (reads or (bad and not joined)):
            states[call] = "infected" if bad else "absorbed"
            spreading |= {call} if bad else set()
    places = {call: place for place, call in enumerate(states)}
    edges = {
        (places[each.producer], places[call])
        for call in states
        for each in call.inputs
        if each.producer in places and each.producer and states[call] != "before"
    }

    def shown(call: Call) -> PathNode:
        tensor = next(filter(flaws, call.outputs), (call.outputs or call.tensors)[0])
        return PathNode(
            node=call.node,
            node_id=tensor.node_id,
            op_type=tensor.op_type,
            tensor=tensor.id,
            state=states[call],
            holds="" if states[call] == "before" and call.role == "weight" else holds(tensor),
            source=frame_of(call.record),
            library_source=library_source(call.record),
        )

    return Path(
        nodes=[shown(call) for call in states],
        edges=[PathEdge(producer=producer, consumer=consumer) for producer, consumer in sorted(edges)],
        inferred=not step.graph.has_edges,
        infected=1 + len(step.nodes_infected_after(origin) - {origin.node}),
        reaches_weights=reaches_weights,
    )


def largest_input(call: Call) -> tuple[Call | None, IndexedTensor] | None:
    found = [(each.producer, each.tensor) for each in call.inputs if each.tensor and _size(each.tensor)]
    return max(found, key=lambda pair: _size(pair[1]), default=None)


def run_up_within(call: Call) -> RunUp | None:
    """Follows the largest input back for as long as it shrinks."""
    chain: list[IndexedTensor] = []
    found = largest_input(call)
    while found and found[0] and found[0].index < call.index and len(chain) < _MOST_POINTS:
        call, value = found[0], found[1]
        chain.append(next((tensor for tensor in call.outputs if _size(tensor) == _size(value)), value))
        found = largest_input(call)
    return run_up(chain[::-1], "operations")


def run_up(tensors: Sequence[IndexedTensor], over: Literal["operations", "iterations"]) -> RunUp | None:
    """The rise with which these tensors end, if it is long and steep enough to matter."""
    rising = list(tensors[-1:])
    for later, earlier in pairwise(reversed(tensors[-_MOST_POINTS:])):
        if not _size(earlier) or _size(later) < _DIP * _size(earlier):
            break
        rising.insert(0, earlier)
    while len(rising) > 1 and _size(rising[1]) <= _size(rising[0]):
        del rising[0]
    sizes = [_size(tensor) for tensor in rising]
    rises = sum(later * _DIP > earlier for earlier, later in pairwise(sizes))
    if rises < _LEAST_POINTS - 1 or sizes[-1] < _LEAST_GROWTH * sizes[0]:
        return None
    points = [
        Magnitude(node=t.node, node_id=t.node_id, iteration=public_iteration(t.iteration), tensor=t.id, abs_max=size)
        for t, size in zip(rising, sizes, strict=True)
    ]
    return RunUp(over=over, points=points, ratio=(sizes[-1] / sizes[0]) ** (1 / (len(sizes) - 1)))


def _size(tensor: IndexedTensor) -> float:
    return (tensor.stats.abs_max or 0) if tensor.stats and not flaws(tensor) else 0

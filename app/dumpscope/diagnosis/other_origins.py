"""Collects the independent origins that a diagnosis meets, to list beside the one that it leads with."""

import math
from collections.abc import Container, Hashable, Iterator

from dumpscope.diagnosis.causes import likely_cause
from dumpscope.diagnosis.explanation import holds_among
from dumpscope.diagnosis.faults import Fault, StepFaults
from dumpscope.diagnosis.recurrence import place_of
from dumpscope.graph.call_table import Phase
from dumpscope.model.diagnosis import OtherOrigin
from dumpscope.nodes.locations import library_source, module_of
from dumpscope.nodes.parameter_names import parameter_name
from dumpscope.nodes.stacks import frame_of
from dumpscope.tensors.indexed_tensor import public_iteration

_MOST_LISTED = 10


class OtherOrigins:
    """The first origin at each place in the program."""

    def __init__(self) -> None:
        self._by_place: dict[Hashable, OtherOrigin] = {}

    def add(self, step: StepFaults, skipped: bool, nodes: Container[int] | None) -> None:
        for fault in _independent(step, skipped, self._by_place):
            if len(self._by_place) > _MOST_LISTED:
                return
            if nodes is None or fault.call.tensors[0].node_id in nodes:
                self._by_place[place_of(fault.trace.call)] = _record(fault)

    def listed(self, leading: Fault, harmful: Fault) -> list[OtherOrigin]:
        """The two differ where the leading origin's value was kept, and did its harm in a later iteration."""
        own = {
            (place_of(each.trace.call), public_iteration(each.call.tensors[0].iteration)) for each in (leading, harmful)
        }
        others = (each for place, each in self._by_place.items() if (place, each.iteration) not in own)
        # What arrives on another rank most likely came through a collective that was not dumped.
        return [each for each in others if each.kind != "input" or each.rank == leading.tensor.rank][:_MOST_LISTED]


def _independent(step: StepFaults, skipped: bool, known: Container[Hashable]) -> Iterator[Fault]:
    if not step.graph.has_edges and not step.graph.has_inputs:
        return
    roots = [root for root in step.roots if not skipped or root in step.lesser]
    harm = roots[0].call.index if roots and step.influence(roots[0]).is_grave else math.inf
    for root in roots:
        call = root.call
        if root.received or not call.has_operation or place_of(call) in known:
            continue
        if root.tensor.io == "parameter" and call.node in step.graph.structure.nodes.parents:
            continue  # an operation inside the module has read it
        # After harm, a value in a later phase or with no recorded maker has most likely followed from it.
        if call.phase != Phase.FORWARD and (root.arrived or call.index > harm):
            continue
        may_be_loaded = call.traits.takes_weights and not step.continues
        if call.index <= harm or not root.arrived:
            yield step.fault(root)
        elif may_be_loaded and (fault := step.fault(root)).kind == "parameter":
            yield fault


def _record(fault: Fault) -> OtherOrigin:
    call, graph, cause = fault.call, fault.step.graph, likely_cause(fault)
    return OtherOrigin(
        kind=fault.kind,
        node=call.node,
        node_id=call.tensors[0].node_id,
        iteration=public_iteration(call.tensors[0].iteration),
        rank=call.tensors[0].rank,
        tensor=fault.tensor.id,
        holds=holds_among(fault.tensor),
        effect=fault.influence.effect,
        module=module_of(graph.structure.nodes, call.node),
        parameter=parameter_name(graph, fault.tensor),
        source=frame_of(call.record),
        library_source=library_source(call.record),
        cause=cause.text if cause else None,
    )

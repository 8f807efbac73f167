"""The rule for a layer whose units are all dead or saturated."""

from collections.abc import Iterator

from dumpscope.diagnosis.findings.dataflow import is_trained_through, maker, operands, readers
from dumpscope.diagnosis.findings.sighting import Sighting, at_call
from dumpscope.formats.operations.lookup import traits_of_class
from dumpscope.formats.operations.traits import Traits
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.step_graph import StepGraph
from dumpscope.nodes.locations import module_of
from dumpscope.tensors.stats import TensorStats

# A handful of values is zero by chance.
_LEAST_SIZE = 16
#: Of the slope at zero.
_LEAST_SLOPE = 0.05


def _mean_slope(traits: Traits, stats: TensorStats) -> float:
    """As a share of the steepest. 1 where the figures do not tell."""
    if traits.is_relu:
        return float(stats.max != 0)
    if stats.l2_norm is None or (traits.is_sigmoid and stats.mean is None):
        return 1
    mean_square = stats.l2_norm**2 / stats.size
    return 1 - mean_square if traits.is_tanh else 4 * ((stats.mean or 0) - mean_square)


def _layer_before(call: Call) -> Call | None:
    """A hinge or a penalty is zero when all is well, and follows no layer directly."""
    found = next(map(maker, operands(call)), None)
    if found and found.traits.is_addition:  # a bias
        found = next((each for each in map(maker, operands(found)) if each and each.traits.may_take_weights), None)
    return found if found and found.traits.may_take_weights else None


def dead_layer(graph: StepGraph) -> Iterator[Sighting]:
    table = graph.table
    has_operations = (
        not graph.is_light and not table.having(lambda traits: traits.is_module)[table.phases == Phase.FORWARD].all()
    )
    kinds = {each: traits_of_class(each) for each in set(table.op_types.tolist())}
    wanted = {each for each, traits in kinds.items() if traits.is_relu or traits.is_tanh or traits.is_sigmoid}
    for call in graph.calls(place for place, each in enumerate(table.op_types) if each in wanted):
        stats, traits = call.outputs[0].stats if call.outputs else None, kinds[call.tensors[0].op_type]
        if call.phase != Phase.FORWARD or call.traits.is_module == has_operations or not stats or stats.non_finite:
            continue
        if stats.size < _LEAST_SIZE or (slope := max(_mean_slope(traits, stats), 0)) >= _LEAST_SLOPE:
            continue
        layer = _layer_before(call) if has_operations else call
        if layer is None or not (
            is_trained_through(graph, call) if has_operations else call.facts.get("grad") != "off"
        ):
            continue
        # The last sigmoid of a model that fits its data is saturated too.
        is_hidden = has_operations and any(
            not each.traits.is_loss and not each.traits.is_view for each in readers(call)
        )
        state = "dead: every result is 0" if traits.is_relu else "saturated"
        sighting = at_call(
            graph,
            call,
            {"mean_slope": slope, "result_min": stats.min or 0, "result_max": stats.max or 0},
            f"The units of {{subjects}} are {state}, so next to no gradient passes them.",
            "Normalise the layer's input, check how it is initialised, or lower the learning rate.",
            not traits.is_sigmoid or is_hidden,
        )
        yield sighting._replace(subjects=[module_of(graph.structure.nodes, layer.node) or layer.node])

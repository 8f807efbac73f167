"""Turns a fault into the origin that a diagnosis reports, fetching what its explanation needs."""

from bisect import bisect_left
from collections.abc import Iterator

import numpy as np

from dumpscope.catalog import tensors
from dumpscope.catalog.dumps import Registration
from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.diagnosis import explanation, propagation
from dumpscope.diagnosis.alternatives import alternatives
from dumpscope.diagnosis.causes import ADAM_EPSILON, likely_cause
from dumpscope.diagnosis.faults import Fault
from dumpscope.diagnosis.rank_order import RankFaults
from dumpscope.diagnosis.recorded_details import bad_batch, first_weight_reached
from dumpscope.diagnosis.step_analysis import StepAnalyser
from dumpscope.diagnosis.step_outcome import applying_calls
from dumpscope.errors import Unreadable
from dumpscope.formats.mindspore.trace_markers import trace_of
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import NAN, flaws
from dumpscope.graph.step_graph import StepGraph
from dumpscope.jobs.context import JobContext, place_of
from dumpscope.model.arrays import Array
from dumpscope.model.diagnosis import Operand, Origin, RunUp
from dumpscope.model.select import within
from dumpscope.model.views import Element
from dumpscope.nodes.locations import library_source, module_of
from dumpscope.nodes.parameter_names import parameter_name
from dumpscope.nodes.source_lines import Sources
from dumpscope.nodes.stacks import frames, source_frame, stack_of
from dumpscope.storage.files import Files
from dumpscope.tensors.dtypes import as_float64
from dumpscope.tensors.encoding import TensorLocation
from dumpscope.tensors.indexed_tensor import IndexedTensor, public_iteration
from dumpscope.tensors.reader import Reader
from dumpscope.tensors.slices import select

_MOST_OPERANDS = 16
_MOST_POSITIONS = 10
_EARLIER_ITERATIONS = 32
_MOST_NEIGHBOURS = 4


def _positions(files: Files, location: TensorLocation, nan_only: bool) -> list[Element]:
    try:
        with Reader(files, location) as reader:
            return _first_bad(reader, nan_only)
    except Unreadable:  # it changed since it was summarised, and the rest of the answer stands
        return []


def _first_bad(reader: Reader, nan_only: bool) -> list[Element]:
    found: list[Element] = []
    shape, start = reader.encoding.shape, 0
    for chunk in reader.chunks(select(None, shape).box):
        values = as_float64(chunk)
        bad = np.flatnonzero(np.isnan(values) if nan_only else ~np.isfinite(values))
        for at in bad[: _MOST_POSITIONS - len(found)]:
            found.append(Element(index=[int(i) for i in np.unravel_index(start + at, shape)], value=float(values[at])))
        if len(found) == _MOST_POSITIONS:
            break
        start += len(values)
    return found


class OriginReporter:
    """Builds the `Origin` of one diagnosis."""

    def __init__(self, context: JobContext, dump: Registration, analyser: StepAnalyser, wanted: TensorFilter) -> None:
        self._context = context
        self._dump = dump
        self._analyser = analyser
        self._wanted = wanted

    def origin(self, fault: Fault, ranks: RankFaults) -> Origin:
        """`fault` is the earliest of `ranks`, or what that was traced back to."""
        call, tensor, first = fault.call, fault.tensor, fault.call.tensors[0]
        sources = Sources(place_of(self._context.settings, self._dump), self._context.settings.source_map)
        with self._context.catalog.reading() as connection:
            forward = sources.forward(
                connection, self._dump.id, first.net, fault.step.graph.structure.nodes, call.record
            )
        sourced = _nearest_with_source(call)
        inferred = [*explanation.inferences(fault), *self._gaps(fault)]
        if sourced is not call:
            inferred.append(
                f"This operation has no source line; the one given is that of its neighbour {sourced.node}."
            )
        # Beside a mask's -Inf, it is the NaN that matters.
        nan_only = fault.kind == "operation" and bool(fault.trace.parents) and NAN in flaws(tensor)
        located = tensor.has_values and tensor.stats and tensor.stats.non_finite
        graph, weight = fault.step.graph, _largest_weight(fault)
        cause = likely_cause(fault, self._weight_history(graph, weight) if weight else ())
        argument, rows = bad_batch(fault)
        is_own = fault is ranks.earliest
        others = alternatives(fault, ranks.rivals(fault) if is_own else [], cause is not None)
        origin = Origin(
            kind=fault.kind,
            node=call.node,
            node_id=first.node_id,
            op_type=first.op_type,
            iteration=public_iteration(first.iteration),
            rank=first.rank,
            tensor=tensor.record(with_summary=True),
            source=sources.of(source_frame(sourced.record)),
            library_source=library_source(sourced.record),
            stack=frames(stack_of(sourced.record)),
            module=module_of(graph.structure.nodes, call.node),
            parameter=parameter_name(graph, tensor) or (cause and cause.parameter) or _updated_parameter(fault),
            argument=argument,
            rows=rows,
            light=graph.is_light,
            forward=forward,
            explanation="",
            holds=explanation.holds_among(tensor),
            cause=cause.text if cause else None,
            advice=cause.advice if cause else None,
            effect=fault.influence.effect,
            inputs=_operands(call),
            positions=self._context.call(self._dump, _positions, tensor.location, nan_only) if located else [],
            run_up=None if cause is ADAM_EPSILON else self._run_up(fault),
            path=propagation.path_of(fault, _weights_reached(fault)),
            ranks_reached=ranks.others(fault) if is_own else [],
            trace=trace_of(call.node, call.record.subgraph if call.record else ""),
            alternatives=others,
            inferred=[*others, *inferred],
        )
        origin.explanation = explanation.explanation(origin)
        return origin

    def _gaps(self, fault: Fault) -> Iterator[str]:
        """What other iterations add, or leave open."""
        iteration = fault.call.tensors[0].iteration
        before = self._earlier(iteration)[-1:]
        missing = max(before[0] + 1, 0) if before else 0
        sound = self._history(fault.tensor)[-2:-1] if fault.call.is_plain and fault.kind == "parameter" else []
        if sound and sound[0].stats and not flaws(sound[0]):
            yield f"It is in {fault.tensor.file}, and was last finite in {sound[0].file}."
        elif missing < iteration:
            span = (
                f"Iterations {missing} to {iteration - 1} were"
                if iteration - missing > 1
                else f"Iteration {missing} was"
            )
            yield f"{span} not dumped or not selected, so this is the first that was seen."
        skip = self._analyser.skip(iteration) if fault.step.may_have_overflowed else None
        if skip and skip.streak.ends_in_bad_weights:
            yield "The next dumped iteration begins with bad weights, so no loss scaler skipped this step."
        elif skip and len(skip.streak.overflows) > 1:
            yield f"The gradients go bad in {len(skip.streak.overflows)} dumped iterations in a row, so it persists."
        elif skip and skip.streak.may_be_first_skip:
            yield "The dump shows neither a loss scale nor the next iteration; a scaler may have skipped this step."

    def _earlier(self, iteration: int) -> list[int]:
        every = self._analyser.iterations
        return [each for each in every[: bisect_left(every, iteration)] if within(each, self._wanted.iterations)]

    def _run_up(self, fault: Fault) -> RunUp | None:
        largest = propagation.largest_input(fault.call)
        if fault.kind != "operation" or fault.trace.parents or largest is None:
            return None
        return propagation.run_up_within(fault.call) or propagation.run_up(self._history(largest[1]), "iterations")

    def _weight_history(self, graph: StepGraph, read: IndexedTensor) -> list[IndexedTensor]:
        """As each iteration found it. A recording has it as each left it, also where it has no operations."""
        found = {each.iteration: each for each in self._history(read)}
        if graph.is_recorded and (stored := graph.latest(parameter_name(graph, read) or "")):
            left = self._history(stored.outputs[0])[:-1]
            found = {each.iteration + 1: each._replace(iteration=each.iteration + 1) for each in left} | found
        return [found[iteration] for iteration in sorted(found)]

    def _history(self, tensor: IndexedTensor) -> list[IndexedTensor]:
        """The tensor at the iterations before, and itself."""
        iterations = tuple((each, each) for each in self._earlier(tensor.iteration)[-_EARLIER_ITERATIONS:])
        same = TensorFilter(
            self._dump.id, [tensor.node_id], iterations, ((tensor.rank,) * 2,), ios=[tensor.io], slots=[tensor.slot]
        )
        with self._context.catalog.reading() as connection:
            return [*(tensors.of_nodes(connection, same._replace(last_only=True)) if iterations else ()), tensor]


def _updated_parameter(fault: Fault) -> str | None:
    """An optimizer works through its parameters one by one, so a bad gradient or state belongs to the next update."""
    graph = fault.step.graph
    if graph.is_recorded:
        return first_weight_reached(fault) if fault.call.phase == Phase.UPDATE else None
    later = (call for call in applying_calls(graph) if call.index >= fault.call.index and call.flaws)
    update = next(later, None) if fault.call.role == "optimizer_state" and fault.call.has_operation else None
    return parameter_name(graph, update.outputs[0]) if update else None


def _largest_weight(fault: Fault) -> IndexedTensor | None:
    """Among the finite ones that layers have read up to the fault."""
    columns, table = fault.step.graph.columns, fault.step.graph.table
    in_layer = table.having(lambda traits: traits.takes_weights and not traits.is_batch_norm)[table.call_of_row]
    read = in_layer & table.is_input & (columns.slot == "1") & (table.phases[table.call_of_row] == Phase.FORWARD)
    if fault.step.graph.is_recorded:
        read = _reading_weights(fault.step.graph)
    rows = np.flatnonzero(((columns.io == "parameter") | read) & (table.call_of_row <= fault.call.index))
    sizes = np.nan_to_num(np.fmax(columns.stats["max"][rows], -columns.stats["min"][rows]))
    return columns.tensors(rows[[sizes.argmax()]])[0] if len(rows) else None


def _reading_weights(graph: StepGraph) -> Array:
    """For each tensor of a recording's step, whether it is a weight as an operation read it."""
    nodes = graph.structure.nodes
    slots = {
        (reader.name, edge.slot)
        for name in nodes.by_kind.get("weight", ())
        for reader in nodes.consumers.get(name, ())
        for edge in reader.inputs
        if edge.producer == name
    }
    found: Array = graph.table.is_input.copy()
    found[found] = [each in slots for each in zip(graph.columns.node[found], graph.columns.slot[found], strict=True)]
    return found


def _operands(call: Call) -> list[Operand]:
    found = {
        slot: Operand(slot=slot, value=value) for slot, value in call.arguments.items() if not slot.startswith("rows")
    }
    for each in call.inputs:
        if each.slot:
            tensor = each.tensor.record(with_summary=True) if each.tensor else None
            found[each.slot] = Operand(slot=each.slot, producer=each.producer and each.producer.node, tensor=tensor)
    return sorted(found.values(), key=lambda each: (len(each.slot), each.slot))[:_MOST_OPERANDS]


def _nearest_with_source(call: Call) -> Call:
    """A cast that the compiler inserted belongs to the line of the operation that it serves."""
    if source_frame(call.record) or call.record is None or not call.record.inputs:
        return call
    neighbours = [*call.consumers, *(each.producer for each in call.inputs if each.producer)][:_MOST_NEIGHBOURS]
    return next((each for each in neighbours if source_frame(each.record)), call)


def _weights_reached(fault: Fault) -> bool | None:
    if fault.step.reaches_weights:
        return True
    graph = fault.step.graph
    if graph.is_recorded:
        return False if graph.of_kind("weight") else None
    saved = [call for call in graph.where(graph.table.roles == "weight") if not call.has_operation]
    later = [call for call in (*applying_calls(graph), *saved) if call.index > fault.call.index]
    shown = [tensor for call in later for tensor in call.outputs]
    return False if shown and all(tensor.stats and tensor.stats.non_finite is False for tensor in shown) else None

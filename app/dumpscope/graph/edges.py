"""Joins a call's inputs to the calls that made them: along recorded edges, or else by equal statistics."""

import weakref
from bisect import bisect_left
from collections import deque
from collections.abc import Collection
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from dumpscope.graph.call import GUESSED, Call, Input
from dumpscope.graph.equal_values import NONE, EqualValues
from dumpscope.graph.flaws import flawed, holds_mask
from dumpscope.model.arrays import Array
from dumpscope.model.tensors import is_operation
from dumpscope.tensors.indexed_tensor import IndexedTensor

if TYPE_CHECKING:
    from dumpscope.graph.step_graph import StepGraph


class Edges:
    """The inputs of a step's calls. Each call's are found when they are first asked for."""

    def __init__(self, graph: "StepGraph") -> None:
        self._graph: StepGraph = weakref.proxy(graph)
        self._table = graph.table
        self._inputs: dict[Call, list[Input]] = {}
        self._outputs: dict[Call, dict[str, IndexedTensor]] = {}
        self._normalising = self._table.having(lambda traits: traits.normalises)
        self._unjoined_normalisers = deque(np.flatnonzero(self._normalising).tolist())
        self._first_normalised: dict[Call | None, int] = {}

    @cached_property
    def values(self) -> EqualValues:
        return EqualValues(self._graph.columns, self._table)

    @cached_property
    def _equal(self) -> Array:
        return np.full(len(self._graph.columns), NONE) if self._graph.is_recorded else self.values.equal

    @cached_property
    def near_flaws(self) -> Array:
        """For each call, whether it holds or reads a flawed tensor, or may take a mask unseen."""
        table, graph = self._table, self._graph
        near = table.holding(flawed(graph.columns))
        if graph.has_edges:
            names = [table.nodes[index] for index in np.flatnonzero(near)]
            names += graph.constants.columns.node[flawed(graph.constants.columns)].tolist() if graph.constants else []
            consumers = graph.structure.nodes.consumers
            near[table.of_nodes(record.name for name in names for record in consumers.get(name, ()))] = True
        return near | self._normalising if near.any() and not graph.is_recorded else near

    def with_producers(self, mask: Array) -> list[Call]:
        """The calls for which the mask holds. Their producers are built too, which is quicker than one by one."""
        table, calls = self._table, self._graph.where(mask)
        sources = self._equal[mask[table.call_of_row]]
        named = (edge.producer for call in calls if call.record for edge in call.record.inputs)
        self._graph.calls([*table.call_of_row[sources[sources != NONE]].tolist(), *table.of_nodes(named)])
        return calls

    def inputs(self, call: Call) -> list[Input]:
        found = self._inputs.get(call)
        if found is None:
            found = self._inputs[call] = self._join(call)
        return found

    def consumers(self, producers: Collection[Call]) -> list[Call]:
        """The calls that read a result of one of these, in execution order."""
        table, graph, wanted, equal = self._table, self._graph, set(producers), self._equal
        likely = table.holding((equal != NONE) & np.isin(table.call_of_row[equal], [call.index for call in wanted]))
        consumers = graph.structure.nodes.consumers
        likely[table.of_nodes(record.name for call in wanted for record in consumers.get(call.node, ()))] = True
        if not graph.is_recorded and any(call.flaws for call in wanted):
            likely |= self.near_flaws & (
                graph.has_edges | table.holding(self.values.unmatched) | ~table.holding(table.is_input)
            )
        return [call for call in self.with_producers(likely) if any(each.producer in wanted for each in call.inputs)]

    def _join(self, call: Call) -> list[Input]:
        start = self._table.starts[call.index]
        own = list(zip(self._table.rows[start : start + len(call.tensors)].tolist(), call.tensors, strict=True))
        recorded = {tensor.slot: (row, tensor) for row, tensor in own if tensor.io == "input"}
        edges = call.record.inputs if call.record else ()
        found = [self._along(call, recorded.pop(edge.slot, None), *edge) for edge in edges]
        if self._graph.is_recorded:
            return sorted(
                found + [Input(t.slot, t) for _, t in recorded.values()], key=lambda each: (len(each.slot), each.slot)
            )
        found += [self._inferred(call, *each) for each in recorded.values()]
        found += [Input(tensor.slot, tensor) for _, tensor in own if tensor.io == "parameter"]
        if call.has_operation and not (found and all(each.tensor for each in found)):
            found += self._guessed(call)
        if call.flaws and (call.traits.is_module or (call.is_stored and not call.is_plain)):
            echoes = [(tensor, self.values.source(row)) for row, tensor in own if tensor.io == "output"]
            found += [Input("", tensor, *self._at(source)) for tensor, source in echoes if source != NONE]
        return found

    def _at(self, row: int) -> tuple[Call | None, IndexedTensor]:
        """A tensor, with its call if that made it."""
        call = self._graph.call(int(self._table.call_of_row[row]))
        tensor = call.tensors[self._table.place_in_call[row]]
        return call if tensor.io == "output" else None, tensor

    def _along(
        self, call: Call, own: tuple[int, IndexedTensor] | None, slot: str, producer: str, producer_slot: str
    ) -> Input:
        maker = self._producer(producer, call)
        made = self._output(maker, producer_slot) if maker else None
        if self._graph.is_recorded:
            return Input(slot, own[1] if own else made, maker, made)
        stored = maker if maker and not maker.has_operation else None
        if made is None or (stored and stored.role == "activation"):  # it came from another graph, or has no file
            return self._inferred(call, *own) if own else Input(slot, None)
        updated = stored is not None and stored.role in ("weight", "optimizer_state") and not holds_mask(made)
        stale = updated and (not own or _writes_in_place(call))
        return Input(slot, own[1] if own else made, maker, made, stale)

    def _producer(self, node: str, reader: Call) -> Call | None:
        """A stored value counts whenever it was saved; of an operation's runs, the latest before the reader."""
        graph, runs = self._graph, self._table.of_node(node)
        if not runs:
            return graph.constants.latest(node) if graph.constants else None
        if not is_operation(self._table.op_types[runs[-1]]):
            return graph.call(runs[-1])
        earlier = bisect_left(runs, reader.index)
        return graph.call(runs[earlier - 1]) if earlier else None

    def _output(self, call: Call, slot: str) -> IndexedTensor | None:
        if call not in self._outputs:
            self._outputs[call] = {tensor.slot: tensor for tensor in call.outputs}
        return self._outputs[call].get(slot)

    def _inferred(self, call: Call, row: int, tensor: IndexedTensor) -> Input:
        if (source := self.values.source(row)) != NONE:
            return Input(tensor.slot, tensor, *self._at(source))
        stale = tensor.timestamp is not None and tensor.slot == "0" and _writes_in_place(call)
        return Input(tensor.slot, tensor, stale=stale)

    def _guessed(self, call: Call) -> list[Input]:
        """Follows a mask where neither edges nor inputs do: from result to result, of the same size unless reduced."""
        if not call.outputs or not (call.traits.normalises or (call.traits.keeps_inf and call.flaws)):
            return []
        row = self.values.latest_mask(call.index, None if call.traits.limits else call.outputs[0].encoding.size)
        if row == NONE:
            return []
        producer, mask = self._at(row)
        return [] if self._was_normalised(producer, call.index) else [Input(GUESSED, mask, producer, mask)]

    def _was_normalised(self, producer: Call | None, before: int) -> bool:
        while self._unjoined_normalisers and self._unjoined_normalisers[0] < before:
            reader = self._graph.call(self._unjoined_normalisers.popleft())
            for each in self.inputs(reader):
                self._first_normalised.setdefault(each.producer, reader.index)
        return self._first_normalised.get(producer, before) < before


def _writes_in_place(call: Call) -> bool:
    return call.traits.updates_weight or call.traits.assigns

"""Joins a call's inputs to the calls that made them: along recorded edges, or else by equal statistics."""

import weakref
from bisect import bisect_left
from collections.abc import Collection, Iterable
from functools import cache, cached_property
from operator import attrgetter
from typing import TYPE_CHECKING

import numpy as np

from dumpscope.graph.call import GUESSED, Call, Input
from dumpscope.graph.flaws import NAN, NEG_INF, OVERFLOW, POS_INF, SOUND, Flaws, flawed, flaws, holds_mask
from dumpscope.model.arrays import Array
from dumpscope.model.tensors import is_operation
from dumpscope.tensors import stats_columns
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.stats import FLAGS, TensorStats

if TYPE_CHECKING:
    from dumpscope.graph.step_graph import StepGraph

#: What tells a value again. It leaves out the shape and the sums, which a transposed copy does not share.
_SIGNATURE = ("size", *FLAGS, "nan_count", "pos_inf_count", "neg_inf_count", "zero_count", "min", "max")
_signature = attrgetter(*_SIGNATURE)
_UNREAD = TensorStats(stats_columns.UNKNOWN)
_ONE_FLAW = (SOUND, frozenset([NAN]), frozenset([POS_INF]), frozenset([NEG_INF]))

_Source = tuple[Call | None, IndexedTensor]


class Edges:
    """Where a NaN or Inf came from depends on all that came before, so the calls near one are joined at once, in order.

    Any other call is joined when it is asked about.
    """

    def __init__(self, graph: "StepGraph") -> None:
        self._graph: StepGraph = weakref.proxy(graph)
        self._table = graph.table
        self._inputs: dict[Call, list[Input]] = {}
        self._outputs: dict[Call, dict[str, IndexedTensor]] = {}
        self._by_signature: dict[object, _Source] = {}
        self._by_flaws: dict[tuple[Flaws, int | None], tuple[Call, IndexedTensor]] = {}
        self._normalised: set[Call | None] = set()
        near = self._near_flaws()
        self.near_flaws = graph.where(near)
        """In order: the calls that hold or read a flawed tensor, and those that may take a mask unseen."""
        self._build_producers(near)
        for call in self.near_flaws:
            self._note(call, self.inputs(call))

    def inputs(self, call: Call) -> list[Input]:
        found = self._inputs.get(call)
        if found is None:
            found = self._inputs[call] = self._join(call)
        return found

    def consumers(self, producers: Collection[Call]) -> list[Call]:
        """The calls that read a result of one of these, in execution order."""
        table, graph, wanted = self._table, self._graph, set(producers)
        linked = np.flatnonzero(self._sources >= 0)
        by_value = linked[np.isin(self._call_at[self._sources[linked]], [call.index for call in wanted])]
        by_edge = {record.name for call in wanted for record in graph.structure.nodes.consumers.get(call.node, ())}
        indices = {
            *self._call_at[by_value].tolist(),
            *table.of_nodes(by_edge),
            *(call.index for call in self.near_flaws),
        }
        return [call for call in graph.calls(sorted(indices)) if any(e.producer in wanted for e in self.inputs(call))]

    def _near_flaws(self) -> Array:
        table, graph = self._table, self._graph
        near = np.zeros(len(table), bool)
        near[table.call_of_row[flawed(graph.columns)]] = True
        if graph.has_edges:
            names = [table.nodes[index] for index in np.flatnonzero(near)]
            names += graph.constants.columns.node[flawed(graph.constants.columns)].tolist() if graph.constants else []
            consumers = graph.structure.nodes.consumers
            near[table.of_nodes(record.name for name in names for record in consumers.get(name, ()))] = True
        return near | table.having(lambda traits: traits.normalises) if near.any() else near

    def _build_producers(self, near: Array) -> None:
        if not self.near_flaws:
            return
        sources = self._sources[near[self._call_at]]
        named = (edge.producer for call in self.near_flaws if call.record for edge in call.record.inputs)
        self._graph.calls([*self._call_at[sources[sources >= 0]].tolist(), *self._table.of_nodes(named)])

    @cached_property
    def _call_at(self) -> Array:
        """The call of each place in the table's `rows`."""
        return self._table.call_of_row[self._table.rows]

    @cached_property
    def _sources(self) -> Array:
        """For each place in `rows` that is a sound input, the place of the latest equal result before it; else -1.

        A module's result counts only if no operation had it first.
        """
        table, columns = self._table, self._graph.columns
        found = np.full(len(table.rows), -1)
        if not self._graph.has_inputs:
            return found
        known = (columns.stats["size"] != stats_columns.UNKNOWN) & ~stats_columns.non_finite(columns.stats)
        signatures = stats_columns.hashes(*(columns.stats[name] for name in _SIGNATURE))[table.rows]
        values = np.unique(signatures, return_inverse=True)[1]
        made = np.flatnonzero((known & table.is_output)[table.rows])
        counts = ~table.having(lambda traits: traits.is_module)[self._call_at[made]]
        counts[np.unique(values[made], return_index=True)[1]] = True
        made = made[counts]
        made = made[np.argsort(values[made], kind="stable")]
        if not len(made):
            return found
        read = np.flatnonzero((known & (columns.io == "input"))[table.rows])
        order = values * len(table) + self._call_at
        before = np.searchsorted(order[made], order[read]) - 1
        equal = (before >= 0) & (values[made[before]] == values[read])
        found[read[equal]] = made[before[equal]]
        return found

    def _join(self, call: Call) -> list[Input]:
        recorded = {tensor.slot: place for place, tensor in enumerate(call.tensors) if tensor.io == "input"}
        edges = call.record.inputs if call.record else ()
        found = [self._along(call, recorded.pop(edge.slot, None), *edge) for edge in edges]
        parameters = [place for place, tensor in enumerate(call.tensors) if tensor.io == "parameter"]
        found += [self._inferred(call, place) for place in (*recorded.values(), *parameters)]
        if call.has_operation and not (found and all(each.tensor for each in found)):
            found += self._guessed(call)
        if call.traits.is_module or (call.is_stored and not call.is_plain):
            # What a module returns, or a graph is given, is usually what some operation made.
            echoes = [(each, self._by_signature.get(_signature(each.stats))) for each in _non_finite(call.outputs)]
            found += [Input("", tensor, *source) for tensor, source in echoes if source]
        return found

    def _note(self, call: Call, inputs: list[Input]) -> None:
        """Remembers a call's flawed tensors for the calls after it."""
        if call.traits.normalises:
            self._normalised.update(each.producer for each in inputs)
        for tensor in _non_finite(each.tensor for each in inputs if not each.source):
            self._by_signature[_signature(tensor.stats)] = None, tensor
        for tensor in call.outputs:
            if found := flaws(tensor):
                signature = _signature(tensor.stats or _UNREAD)
                if call.traits.is_module and self._by_signature.get(signature, (None,))[0]:
                    continue
                self._by_signature[signature] = call, tensor
                self._by_flaws[found, tensor.encoding.size] = self._by_flaws[found, None] = call, tensor

    def _along(self, call: Call, place: int | None, slot: str, producer: str, producer_slot: str) -> Input:
        own = None if place is None else call.tensors[place]
        maker = self._producer(producer, call)
        made = self._output(maker, producer_slot) if maker else None
        stored = maker if maker and not maker.has_operation else None
        if made is None or (stored and stored.role == "activation"):  # it came from another graph, or has no file
            return Input(slot, None) if place is None else self._inferred(call, place)._replace(slot=slot)
        updated = stored is not None and stored.role in ("weight", "optimizer_state") and not holds_mask(made)
        stale = updated and (not own or _writes_in_place(call))
        return Input(slot, own or made, maker, made, stale)

    def _producer(self, node: str, reader: Call) -> Call | None:
        """A stored value counts whenever it was saved; of an operation's runs, the latest before the reader."""
        graph, runs = self._graph, self._table.by_node.get(node)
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

    def _inferred(self, call: Call, place: int) -> Input:
        """Equal statistics mean the same value. Views and casts go unrecorded, so a bad one may match more loosely."""
        tensor, source = call.tensors[place], None
        if tensor.io == "input" and (found := flaws(tensor)):
            source = self._by_signature.get(_signature(tensor.stats))
            source = source or self._latest_holding(found, tensor.encoding.size) or self._latest_holding(found, None)
        elif (made := self._sources[self._table.starts[call.index] + place]) >= 0:
            producer = self._graph.call(int(self._call_at[made]))
            source = producer, producer.tensors[made - self._table.starts[producer.index]]
        if source:
            return Input(tensor.slot, tensor, *source)
        stale = tensor.timestamp is not None and tensor.slot == "0" and _writes_in_place(call)
        return Input(tensor.slot, tensor, stale=stale)

    def _latest_holding(self, wanted: Flaws, size: int | None) -> tuple[Call, IndexedTensor] | None:
        found = [self._by_flaws[each, size] for each in _supersets(wanted) if (each, size) in self._by_flaws]
        return max(found, key=lambda pair: pair[0].index, default=None)

    def _guessed(self, call: Call) -> list[Input]:
        """Follows a mask where neither edges nor inputs do: from result to result, of the same size unless reduced."""
        if call.outputs and (call.traits.normalises or (call.traits.keeps_inf and call.flaws)):
            size = None if call.traits.limits else call.outputs[0].encoding.size
            source = self._by_flaws.get((frozenset([NEG_INF]), size))
            if source and source[0] not in self._normalised:
                return [Input(GUESSED, source[1], *source)]
        return []


def _non_finite(tensors: Iterable[IndexedTensor | None]) -> list[IndexedTensor]:
    return [tensor for tensor in tensors if tensor and (found := flaws(tensor)) and OVERFLOW not in found]


@cache
def _supersets(wanted: Flaws) -> set[Flaws]:
    return {wanted | first | second for first in _ONE_FLAW for second in _ONE_FLAW}


def _writes_in_place(call: Call) -> bool:
    return call.traits.updates_weight or call.traits.assigns

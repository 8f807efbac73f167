"""The calls of a step: which tensors belong to each, in which order they ran, and in which phase."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from enum import IntEnum
from functools import cached_property, partial
from itertools import count
from threading import Lock

import numpy as np
from cachetools import LRUCache, cached

from dumpscope.catalog.name_patterns import natural_order
from dumpscope.formats.operations.lookup import framework_of, traits_of
from dumpscope.formats.operations.traits import Traits
from dumpscope.formats.records import UNORDERED
from dumpscope.model.arrays import Array
from dumpscope.model.tensors import GRAPH_PARAMETER, NO_OPERATION
from dumpscope.tensors.tensor_columns import TensorColumns, codes

# For values that are no operation's: how a training step goes. Weights are saved after their update.
_USUAL_ORDER = ("constant", "input", "activation", "gradient", "optimizer_state", "weight")
_KEPT_TABLES = 4


class Phase(IntEnum):
    """The part of a training step that a call belongs to."""

    FORWARD = 0
    BACKWARD = 1
    UPDATE = 2


class CallTable:
    """Columns with an item for each call, in execution order. A call's number is its place in them."""

    def __init__(self, columns: TensorColumns, has_edges: bool, is_recorded: bool) -> None:
        self.is_input, self.is_output = columns.io == "input", columns.io == "output"
        """For each tensor."""
        call_of_row, first_rows = _grouped(columns)
        order = (
            np.argsort(first_rows)
            if is_recorded
            else _execution_order(columns, call_of_row, first_rows, self.is_output)
        )
        self.call_of_row = np.argsort(order)[call_of_row]
        self.first_rows = first_rows[order]
        self.rows = np.argsort(self.call_of_row, kind="stable")
        """The tensors' rows, call after call."""
        self.starts = np.searchsorted(self.call_of_row[self.rows], np.arange(len(order) + 1))
        """Where each call's begin in `rows`."""
        self.place_in_call = np.argsort(self.rows) - self.starts[self.call_of_row]
        """For each tensor."""
        self.nodes: list[str] = columns.node[self.first_rows].tolist()
        self.roles = columns.role[self.first_rows]
        self.op_types = columns.op_type[self.first_rows]
        framework = "aten" if is_recorded else framework_of(self.nodes)
        self.traits = list(map(partial(traits_of, framework), self.op_types, self.nodes))
        self.phases = _phases(self.roles, has_edges or is_recorded)

    def __len__(self) -> int:
        return len(self.nodes)

    def having(self, test: Callable[[Traits], bool]) -> Array:
        """For each call, whether its traits pass the test."""
        kinds, kind_of_call = self._kinds
        return np.array(list(map(test, kinds)), bool)[kind_of_call]

    def holding(self, tensors: Array) -> Array:
        """Takes a truth value for each tensor. For each call, whether one of its tensors has it."""
        found = np.zeros(len(self), bool)
        found[self.call_of_row[tensors]] = True
        return found

    def of_nodes(self, nodes: Iterable[str]) -> list[int]:
        return [call for node in nodes for call in self.of_node(node)]

    def of_node(self, node: str) -> list[int]:
        return self._repeated.get(node) or ([self._last[node]] if node in self._last else [])

    @cached_property
    def _last(self) -> dict[str, int]:
        return dict(zip(self.nodes, count()))

    @cached_property
    def _repeated(self) -> dict[str, list[int]]:
        """Most nodes run once, and a list for each would take much memory."""
        found = defaultdict(list)
        for call, node in enumerate(self.nodes):
            if self._last[node] != call or node in found:
                found[node].append(call)
        return dict(found)

    @cached_property
    def _kinds(self) -> tuple[list[Traits], Array]:
        return codes(self.traits)


def call_table(columns: TensorColumns, has_edges: bool, is_recorded: bool) -> CallTable:
    """Steps with the same layout share one."""
    return (_shared if columns.layout else CallTable)(columns, has_edges, is_recorded)


@cached(LRUCache(_KEPT_TABLES), key=lambda columns, *flags: (columns.layout, *flags), lock=Lock())
def _shared(columns: TensorColumns, has_edges: bool, is_recorded: bool) -> CallTable:
    return CallTable(columns, has_edges, is_recorded)


def _grouped(columns: TensorColumns) -> tuple[Array, Array]:
    """Numbers the runs of nodes. Gives each tensor's number, and the first tensor of each."""
    keys = columns.occurrence, columns.graph, columns.node_id
    order = np.lexsort(keys)
    begins = np.ones(len(order), bool)
    begins[1:] = np.logical_or.reduce([np.diff(key[order]) != 0 for key in keys])
    numbers = np.empty(len(order), np.int64)
    numbers[order] = np.cumsum(begins) - 1
    return numbers, order[begins]


def _execution_order(columns: TensorColumns, call_of_row: Array, first_rows: Array, is_output: Array) -> Array:
    """An operation counts from its first result. Values that are no operation's go by their role."""
    places = first_rows.copy()
    calls, first_outputs = np.unique(call_of_row[is_output], return_index=True)
    places[calls] = np.flatnonzero(is_output)[first_outputs]
    op_types, roles = columns.op_type[first_rows], columns.role[first_rows]
    is_plain, is_parameter = op_types == NO_OPERATION, op_types == GRAPH_PARAMETER
    stages = np.full(len(places), _USUAL_ORDER.index("activation"))
    stages[is_plain | is_parameter] = codes(roles[is_plain | is_parameter].tolist(), _USUAL_ORDER)[1]
    stages[is_parameter & (roles == "activation")] = len(_USUAL_ORDER)  # another graph passed it on
    # A dict's own order holds for its inputs and activations alike.
    is_loose = is_plain & (columns.position[first_rows] >= UNORDERED)
    stages[is_plain & ~is_loose & (roles == "input")] = _USUAL_ORDER.index("activation")
    # Among other plain files, a single number such as the loss sums the others up.
    sums_up = is_loose & (columns.size[places] == 1)
    names = [natural_order(name) for name in columns.node[first_rows[is_loose]]]
    by_name = np.zeros(len(places), np.int64)
    by_name[is_loose] = 1 + codes(names, sorted(names))[1]
    return np.lexsort((places, by_name, sums_up, stages))


def _phases(roles: Array, has_edges: bool) -> Array:
    """Where no edges tell, what runs after the last gradient is the optimizer."""
    phases = np.where(roles == "optimizer_state", Phase.UPDATE, Phase.FORWARD)
    backward = np.flatnonzero(roles == "gradient")
    if len(backward) and not has_edges:
        phases[backward[-1] :] = Phase.UPDATE
    phases[backward] = Phase.BACKWARD
    return phases

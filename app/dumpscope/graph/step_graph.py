"""One iteration of one rank as calls, each joined to the calls that made its inputs.

The graph is held as columns. It builds objects for the calls that it is asked about, so a step of which few calls
matter costs little.
"""

from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from dumpscope.formats.operations.traits import Traits
from dumpscope.graph.call import Call
from dumpscope.graph.call_table import CallTable, Phase, call_table
from dumpscope.graph.edges import Edges
from dumpscope.graph.step_structure import StepStructure
from dumpscope.model.arrays import Array
from dumpscope.model.tensors import is_operation
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.tensor_columns import TensorColumns

_PHASES = tuple(Phase)


class StepGraph:
    """A step's tensors, calls and edges."""

    def __init__(self, columns: TensorColumns, structure: StepStructure, constants: "StepGraph | None" = None) -> None:
        """`constants` is the graph of the rank's tensors that belong to no iteration."""
        self.columns = columns
        self.structure = structure
        self.constants = constants
        self.has_edges = structure.nodes.has_edges
        self.is_recorded = "recorded" in structure.nodes.marks
        """It is a recording's, so its order and its edges are known and nothing is inferred."""
        self.is_light = self.is_recorded and "operations" not in structure.nodes.marks
        self._calls: dict[int, Call] = {}

    @cached_property
    def table(self) -> CallTable:
        return call_table(self.columns, self.has_edges, self.is_recorded)

    @cached_property
    def has_inputs(self) -> bool:
        return bool(self.table.is_input.any())

    @cached_property
    def has_operations(self) -> bool:
        """False for a step of modules or stored values only."""
        types = self.table.op_types[~self.table.having(lambda traits: traits.is_module)]
        return any(map(is_operation, set(types.tolist())))

    @cached_property
    def edges(self) -> Edges:
        return Edges(self)

    @cached_property
    def tensors(self) -> list[IndexedTensor]:
        """All, as `columns` orders them."""
        if not self._calls:
            return self.columns.tensors()
        by_call = [tensor for call in self.calls() for tensor in call.tensors]
        return list(map(by_call.__getitem__, np.argsort(self.table.rows).tolist()))

    def call(self, index: int) -> Call:
        return self._calls.get(index) or self.calls([index])[0]

    def calls(self, indices: Iterable[int] | None = None) -> list[Call]:
        """By default, all. Building many at once is far quicker than one by one."""
        wanted = list(range(len(self.table)) if indices is None else map(int, indices))
        if missing := sorted(set(wanted) - self._calls.keys()):
            self._build(missing)
        return list(map(self._calls.__getitem__, wanted))

    def where(self, mask: Array) -> list[Call]:
        """Takes a truth value for each call."""
        return self.calls(np.flatnonzero(mask).tolist())

    def having(self, test: Callable[[Traits], bool]) -> list[Call]:
        return self.where(self.table.having(test))

    def of_kind(self, *kinds: str) -> list[Call]:
        """A recording's entries that are no operations, such as its losses."""
        names = (name for kind in kinds for name in self.structure.nodes.by_kind.get(kind, ()))
        return self.calls(sorted(self.table.of_nodes(names)))

    def latest(self, node: str) -> Call | None:
        found = self.table.of_node(node)
        return self.call(found[-1]) if found else None

    def call_of(self, tensor: IndexedTensor) -> Call | None:
        """None for a tensor of another step, such as a constant."""
        return next(iter(self.calls(self.table.call_of_row[self.columns.id == tensor.id])), None)

    def forward_calls(self, backward: Call) -> list[Call]:
        return list(filter(None, map(self.latest, backward.record.forward if backward.record else ())))

    def enclosing_modules(self, call: Call) -> list[Call]:
        """Innermost first."""
        return list(filter(None, map(self.latest, self.structure.nodes.ancestors(call.record))))

    def _build(self, indices: list[int]) -> None:
        table = self.table
        chosen = np.zeros(len(table), bool)
        chosen[indices] = True
        counts = np.diff(table.starts)
        tensors = self.columns.tensors(table.rows[np.repeat(chosen, counts)])
        start = 0
        for index, count, phase in zip(indices, counts[indices].tolist(), table.phases[indices].tolist(), strict=True):
            self._calls[index] = Call(self, index, tensors[start : start + count], table.traits[index], _PHASES[phase])
            start += count

"""Finds the weights and results that were not compared, which make a comparison incomplete."""

import numpy as np

from dumpscope.comparison.compared_step import ComparedStep
from dumpscope.formats.operations.traits import Traits
from dumpscope.formats.records import UNORDERED
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array
from dumpscope.model.tensors import GRAPH_PARAMETER, NO_OPERATION, is_operation
from dumpscope.tensors.dtypes import is_float
from dumpscope.tensors.indexed_tensor import IndexedTensor


def omissions(step: ComparedStep) -> list[list[IndexedTensor]]:
    """The weights and outputs of each side that were not compared.

    A helper operation that one side runs needs no partner, since a later result that is compared shows its effect.
    """
    done = step.is_measured
    if done.all():
        return [[], []]
    sides = [_Side(step.left, step.matches.left, done), _Side(step.right, step.matches.right, done)]
    is_lost = all(side.is_mostly_uncompared for side in sides)
    return [[each for each, traits in side.uncompared if is_lost or side.matters(each, traits)] for side in sides]


class _Side:
    def __init__(self, graph: StepGraph, rows: Array, done: Array) -> None:
        """Takes for each match its row on this side, and whether it was compared."""
        table = graph.table
        compared_rows, other_rows = rows[done], np.sort(rows[~done & (rows >= 0)])
        columns, traits = graph.columns, [table.traits[call] for call in table.call_of_row[other_rows].tolist()]
        self.uncompared = list(zip(columns.tensors(other_rows), traits, strict=True))
        self._structure = graph.structure.nodes.by_name
        self._nodes = set(columns.node[compared_rows])
        self._modules = {record.parent for node in self._nodes if (record := self._structure.get(node))}
        # The other side was then dumped without its operations.
        self._only_modules = (
            len(compared_rows) > 0 and table.having(lambda t: t.is_module)[table.call_of_row[compared_rows]].all()
        )
        self.is_mostly_uncompared = 2 * len(self._nodes) < len(
            self._nodes.union(tensor.node for tensor, _ in self.uncompared)
        )
        of_operations = [row for row in compared_rows.tolist() if is_operation(columns.op_type[row])]
        self._last = columns.tensors(np.array([max(of_operations)]))[0].key if of_operations else None
        positions = columns.position[compared_rows[columns.role[compared_rows] == "activation"]]
        self._last_in_order = positions[positions < UNORDERED].max(initial=-1)
        self._gradient_sizes = set(columns.size[compared_rows[columns.role[compared_rows] == "gradient"]].tolist())

    def matters(self, tensor: IndexedTensor, traits: Traits) -> bool:
        if tensor.op_type == NO_OPERATION:  # somebody chose to save it
            return tensor.role != "activation" or tensor.position > self._last_in_order
        if tensor.role == "weight":
            return not self._seen_inside(tensor)
        if tensor.io != "output" or tensor.op_type == GRAPH_PARAMETER:
            return False
        record = self._structure.get(tensor.node)
        if (record and record.parent in self._nodes) or (self._only_modules and not traits.is_module):
            return False
        is_layer = traits.takes_weights and tensor.role == "activation" and tensor.node not in self._nodes
        return (is_layer and not self._seen_inside(tensor)) or self._is_final(tensor, traits)

    def _seen_inside(self, tensor: IndexedTensor) -> bool:
        """Whether it belongs to a module of which the other side has only the operations, which were compared."""
        return tensor.node in self._modules

    def _is_final(self, tensor: IndexedTensor, traits: Traits) -> bool:
        """Whether it is a result that no later one that was compared could show to be wrong."""
        if (self._last and tensor.key < self._last) or traits.is_view or traits.is_cast:
            return False
        if tensor.role in ("gradient", "optimizer_state") or not self._gradient_sizes:
            return not self._seen_inside(tensor)
        # After the backward pass, what has the size of a gradient is an update, and the rest is logging.
        return is_float(tensor.encoding.dtype) and tensor.encoding.size in self._gradient_sizes - {1}

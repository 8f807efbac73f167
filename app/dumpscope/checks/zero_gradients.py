"""Tells which gradients are zero, or nearly so, by the model's construction, and have not vanished."""

import numpy as np

from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array
from dumpscope.tensors.indexed_tensor import IndexedTensor

#: The recommended watchpoint calls a gradient vanished below this magnitude.
VANISHED = 1e-9
# A matrix whose values are all smaller started at zero, as an adapter's does.
_NEAR_ZERO_WEIGHT = 1e-2
# A gradient this small is about to be rounded to zero, in float16 and in wider types.
_NEAR_HALF_UNDERFLOW, _NEAR_UNDERFLOW = 1e-4, 1e-30


class ZeroGradients:
    """Judges the small gradients of one step."""

    def __init__(self, graph: StepGraph) -> None:
        columns = graph.columns
        sizes: Array = np.fmax(columns.stats["max"], -columns.stats["min"])
        gradients = (columns.role == "gradient") & (columns.size > 1)  # the backward pass starts from a scalar
        self._others_flow = bool((sizes[gradients] >= VANISHED).any())
        self._least = VANISHED * _smallest_matrix(graph, sizes)
        self._underflowed = set(columns.id[graph.table.call_of_row >= _first_underflow(graph, sizes)].tolist())

    def is_by_construction(self, gradient: IndexedTensor) -> bool:
        """Vanishing is gradual. An exact zero beside gradients that flow comes from a factor of zero, or a mask."""
        size = gradient.stats.abs_max if gradient.stats else None
        if size is None or not self._others_flow:
            return False
        if size == 0:
            return gradient.id not in self._underflowed
        # A norm or a softmax cancels the bias before it, which leaves that gradient rounding noise.
        is_bias = len(gradient.encoding.shape) == 1 and bool(gradient.op_type)
        return is_bias or self._least <= size < VANISHED


def _smallest_matrix(graph: StepGraph, sizes: Array) -> float:
    """The magnitude of a weight that has only just left zero, and scales the gradients behind it. Otherwise 1."""
    columns, table = graph.columns, graph.table
    in_layer = table.having(lambda traits: traits.takes_weights)[table.call_of_row]
    is_weight = (columns.role == "weight") | (in_layer & (columns.role == "activation") & (columns.slot == "1"))
    small = np.flatnonzero(is_weight & (sizes > 0) & (sizes < _NEAR_ZERO_WEIGHT)).tolist()
    return min((float(sizes[row]) for row in small if len(columns.encoding[row].shape) > 1), default=1)


def _first_underflow(graph: StepGraph, sizes: Array) -> int:
    """The first backward call that turned a tiny gradient into zeros, or else the number of calls."""
    columns, table = graph.columns, graph.table
    zeros = (columns.role == "gradient") & table.is_output & (sizes == 0)
    halves = zeros & np.array([encoding.dtype == "float16" for encoding in columns.encoding], bool)
    read = table.is_input & (sizes > 0)
    found = table.holding(zeros) & table.holding(read & (sizes < _NEAR_UNDERFLOW))
    found |= table.holding(halves) & table.holding(read & (sizes < _NEAR_HALF_UNDERFLOW))
    return int(found.argmax()) if found.any() else len(table)

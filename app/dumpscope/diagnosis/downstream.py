"""Finds the calls that only pass on a NaN which is already known to be unexpected.

They are most of a step that has gone bad, and can be neither an origin nor expected, so they need no trace.
"""

from collections.abc import Collection

import numpy as np

from dumpscope.formats.operations.shared_names import OUT_SLOT
from dumpscope.formats.operations.traits import Traits
from dumpscope.graph.call_table import Phase
from dumpscope.graph.equal_values import NONE
from dumpscope.graph.flaws import flawed
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array
from dumpscope.tensors.tensor_columns import among

# Each round follows views and modules one further. What is left after them is traced like any other call.
_ROUNDS = 16
# A stretch has gone bad when half of these many calls in a row hold NaN or Inf.
_STRETCH = 128


def untraced_calls(graph: StepGraph, set_aside: Collection[int]) -> Array:
    """For each call, whether it is downstream in a long stretch that went bad up to a scalar or a gradient.

    What feeds those did harm. Shorter stretches are traced, since their NaN may yet be selected away.
    """
    table = graph.table
    bad = np.cumsum(table.holding(flawed(graph.columns)))
    if not len(bad) or bad[-1] < _STRETCH // 2:
        return np.zeros(len(table), bool)
    dense = bad - np.concatenate([np.zeros(_STRETCH, int), bad])[: len(bad)] >= _STRETCH // 2
    found: Array = downstream_calls(graph, set_aside) & dense
    ends = table.holding(flawed(graph.columns) & (graph.columns.size == 1)) | (table.phases != Phase.FORWARD)
    return found if (found & ends).any() else np.zeros(len(table), bool)


def downstream_calls(graph: StepGraph, set_aside: Collection[int]) -> Array:
    """A truth value for each call."""
    columns, table = graph.columns, graph.table
    found = np.zeros(len(table), bool)
    bad, nan = flawed(columns), columns.stats["has_nan"] == 1
    if graph.has_edges or not (nan & table.is_input).any() or among(columns.node_id[bad], set_aside).any():
        return found
    equal = graph.edges.values.equal
    reads = bad & (~table.is_output | (equal != NONE))
    # An operation that computes with a NaN gives a result that nothing excuses, even if the NaN was expected.
    operands = reads & nan & (equal != NONE) & table.is_input
    operands[operands] = [slot.partition(".")[0] != OUT_SLOT for slot in columns.slot[operands]]
    computes = table.holding(operands) & ~table.having(_may_hand_on)
    # Whether an addition updates a weight shows only in its arguments.
    may_update = table.having(lambda traits: traits.is_addition) & (table.phases == Phase.UPDATE)
    eligible = table.holding(reads) & ~table.holding(bad & ~nan) & ~may_update
    for _ in range(_ROUNDS):
        unexpected = nan & table.is_output & (computes | found)[table.call_of_row]
        before, found = found, eligible & ~table.holding(reads & ((equal == NONE) | ~unexpected[equal]))
        if np.array_equal(before, found):
            break
    return found


def _may_hand_on(traits: Traits) -> bool:
    return traits.is_view or traits.is_cast or traits.is_module or traits.is_collective or traits.writes_into_first

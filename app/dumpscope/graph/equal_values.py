"""Infers where a call's input came from by matching statistics, for dumps that record no edge there."""

from functools import cached_property

import numpy as np

from dumpscope.graph.call_table import CallTable
from dumpscope.model.arrays import Array
from dumpscope.model.tensors import GRAPH_PARAMETER
from dumpscope.tensors import stats_columns
from dumpscope.tensors.stats import FLAGS
from dumpscope.tensors.tensor_columns import TensorColumns

NONE = -1
#: What tells a value again. It leaves out the shape and the sums, which a transposed copy does not share.
_SIGNATURE = ("size", *FLAGS, "nan_count", "pos_inf_count", "neg_inf_count", "zero_count", "min", "max")
_ONLY_NEG_INF = 1 << FLAGS.index("has_neg_inf")


class EqualValues:
    """The matches by statistics within one step. All answers are rows of its columns, or `NONE`."""

    def __init__(self, columns: TensorColumns, table: CallTable) -> None:
        stats, calls = columns.stats, table.call_of_row
        self._calls = calls
        self._sizes = stats["size"]
        self._flaws: Array = np.sum(
            [(stats[name] == 1).astype(np.int8) << bit for bit, name in enumerate(FLAGS)], axis=0
        )
        self._values = np.unique(stats_columns.hashes(*(stats[name] for name in _SIGNATURE)), return_inverse=True)[1]
        self._holders: dict[tuple[int, int | None, bool], tuple[Array, Array]] = {}
        known, non_finite = self._sizes != stats_columns.UNKNOWN, self._flaws > 0
        in_module = table.having(lambda traits: traits.is_module)[calls]
        results = table.rows[(known & table.is_output)[table.rows]]
        # A module's result counts only if no operation had it first.
        counts = ~in_module[results]
        counts[np.unique(self._values[results], return_index=True)[1]] = True
        self._results = results[counts]
        offered = non_finite & ~table.is_output & ~table.is_input  # a module's bad parameters
        offered[self._results] = True
        # What a module returns, or a graph is given, is usually what some operation made.
        echoes = non_finite & table.is_output & (in_module | (table.op_types == GRAPH_PARAMETER)[calls])
        asked = np.flatnonzero(known & table.is_input | echoes)
        self.equal = np.full(len(calls), NONE)
        """For each input and each echo: the latest tensor of an earlier call with the same statistics."""
        self.equal[asked] = self._latest_equal(table.rows[offered[table.rows]], asked, len(table))
        self.unmatched = non_finite & table.is_input & (self.equal == NONE)
        self._rows_by_call = table.rows

    def source(self, row: int) -> int:
        """Views and casts go unrecorded, so an input with NaN or Inf that has no equal may match more loosely."""
        if self.equal[row] != NONE or not self._flaws[row]:
            return int(self.equal[row])
        first = self._first_unmatched.get(int(self._values[row]))
        if first is not None and self._calls[first] < self._calls[row] and self._similar(first) == NONE:
            return first
        return self._similar(row) if self.unmatched[row] else NONE

    def latest_mask(self, before_call: int, size: int | None) -> int:
        """The latest result whose only flaw is -Inf."""
        return self._latest_holding(_ONLY_NEG_INF, size, before_call, exactly=True)

    def _latest_equal(self, offered: Array, asked: Array, call_count: int) -> Array:
        if not len(offered):
            return np.full(len(asked), NONE)
        offered = offered[np.argsort(self._values[offered], kind="stable")]
        order = self._values * call_count + self._calls
        before = np.searchsorted(order[offered], order[asked]) - 1
        return np.where((before >= 0) & (self._values[offered[before]] == self._values[asked]), offered[before], NONE)

    @cached_property
    def _first_unmatched(self) -> dict[int, int]:
        """By value: the input as which it arrived."""
        rows = self._rows_by_call[self.unmatched[self._rows_by_call]][::-1]
        return dict(zip(self._values[rows].tolist(), rows.tolist(), strict=True))

    def _similar(self, row: int) -> int:
        flaws, call = int(self._flaws[row]), int(self._calls[row])
        found = self._latest_holding(flaws, int(self._sizes[row]), call)
        return self._latest_holding(flaws, None, call) if found == NONE else found

    def _latest_holding(self, flaws: int, size: int | None, before_call: int, exactly: bool = False) -> int:
        if (key := (flaws, size, exactly)) not in self._holders:
            held = self._flaws[self._results]
            rows = self._results[held == flaws if exactly else held & flaws == flaws]
            rows = rows if size is None else rows[self._sizes[rows] == size]
            self._holders[key] = rows, self._calls[rows]
        rows, calls = self._holders[key]
        earlier = int(np.searchsorted(calls, before_call))
        return int(rows[earlier - 1]) if earlier else NONE

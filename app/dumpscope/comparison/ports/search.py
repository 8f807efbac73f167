"""Finds for values of the left side their nearest on the right: first by statistics, then by measuring a few."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from heapq import nsmallest
from typing import NamedTuple

import numpy as np

from dumpscope.comparison.alignment import AS_THEY_ARE, Alignment, alignments
from dumpscope.comparison.compared_step import ComparedStep
from dumpscope.comparison.error_growth import MeasuredPair
from dumpscope.comparison.pair_measurement import PairMeasurer
from dumpscope.comparison.pairing import Matches
from dumpscope.comparison.ports.dataflow import Value, figure_distance
from dumpscope.graph.step_graph import StepGraph

_NEIGHBOURS = 24
_MOST_GROUPS = 3
_MOST_PER_GROUP = 3


class Candidate(NamedTuple):
    """Two values that may be the same, and how to lay one over the other."""

    left: Value
    right: Value
    alignment: Alignment


class Match(NamedTuple):
    """A candidate that was measured."""

    candidate: Candidate
    pair: MeasuredPair

    @property
    def right(self) -> Value:
        return self.candidate.right

    @property
    def error(self) -> float:
        return self.pair.error


def candidates(left: Value, right: Value) -> list[Candidate]:
    return [Candidate(left, right, each) for each in alignments(left.tensor.encoding, right.tensor.encoding)]


class ValueIndex:
    """The right side's values by size, with the rearranged copies of each in one group."""

    def __init__(self, values: Iterable[Value]) -> None:
        groups: defaultdict[Hashable, list[Value]] = defaultdict(list)
        for value in values:
            groups[value.key].append(value)
        self._by_size: defaultdict[int, list[list[Value]]] = defaultdict(list)
        for group in sorted(groups.values(), key=lambda group: _spread(group[0])):
            self._by_size[group[0].size].append(group)

    def nearest(self, value: Value) -> list[list[Value]]:
        groups = self._by_size.get(value.size, [])
        middle = bisect_left(groups, _spread(value), key=lambda group: _spread(group[0]))
        near = groups[max(middle - _NEIGHBOURS, 0) : middle + _NEIGHBOURS]
        return nsmallest(_MOST_GROUPS, near, key=lambda group: figure_distance(value, group[0]))

    def candidates(self, value: Value, farthest: float) -> list[Candidate]:
        found = []
        for group in self.nearest(value):
            if figure_distance(value, group[0]) <= farthest:
                by_shape = {each.tensor.encoding.shape: each for each in reversed(group)}
                ways = [way for each in (*by_shape.values(), group[-1]) for way in candidates(value, each)]
                found += sorted(dict.fromkeys(ways), key=_plainness)[:_MOST_PER_GROUP]
        return found


def _spread(value: Value) -> float:
    low, high, _, magnitude = value.figures
    return high - low + magnitude


def _plainness(candidate: Candidate) -> tuple[bool, bool]:
    shapes = {value.tensor.encoding.shape for value in (candidate.left, candidate.right)}
    return len(shapes) > 1, candidate.alignment != AS_THEY_ARE


class Search:
    """Measures candidates of one step."""

    def __init__(self, left: StepGraph, right: StepGraph, measurer: PairMeasurer) -> None:
        self._left, self._right, self._measurer = left, right, measurer

    def best(self, listed: Sequence[Sequence[Candidate]], enough: float) -> dict[Value, Match]:
        """Takes each left value's candidates, and tries them in turn until one's error is small enough."""
        found: dict[Value, Match] = {}
        for turn in range(max(map(len, listed), default=0)):
            tried = [each[turn] for each in listed if turn < len(each)]
            tried = [each for each in tried if each.left not in found or found[each.left].error > enough]
            for match in self._measured(tried):
                value = match.candidate.left
                if value not in found or match.error < found[value].error:
                    found[value] = match
        return found

    def _measured(self, tried: Sequence[Candidate]) -> list[Match]:
        rows = np.array([(each.left.row, each.right.row) for each in tried], np.int64).reshape(-1, 2)
        matches = Matches(rows[:, 0], rows[:, 1], np.full(len(tried), "value", object))
        step = ComparedStep(self._left, self._right, matches, {each.left.row: each.alignment for each in tried})
        return [Match(tried[pair.place], pair) for pair in step.measure(self._measurer).pairs(self._left)]

"""Decides which values of the left side's forward pass have an equal on the right, within the drift around them."""

import math
from collections.abc import Hashable

from dumpscope.comparison.divergence import Limits
from dumpscope.comparison.operations import differing_arguments
from dumpscope.comparison.ports.dataflow import Dataflow, Value, figure_distance
from dumpscope.comparison.ports.search import Match, Search, ValueIndex
from dumpscope.comparison.tolerances import of_dtype

#: Figures that are this near belong to the same values in another order.
_SAME_FIGURES = 1e-5
# Two values with a smaller error have their elements in the same order.
_SAME_ORDER = 0.1
FARTHEST = 0.25
# A typical error is far below the tolerance, which must allow for the worst.
_TYPICAL_SHARE = 0.25
# The tolerance of float32 and wider is far above their rounding.
_WIDE, _TYPICAL_SHARE_IF_WIDE = 1e-4, 0.02


class Agreement:
    """Walks the left values in execution order. One that has no equal passes on the error that it probably has."""

    def __init__(self, left: Dataflow, right: Dataflow, search: Search, limits: Limits, drift: float | None) -> None:
        """`drift` is the error that earlier steps ended with, and None in the first."""
        floats = {each.tensor.encoding.dtype for side in (left, right) for each in side.values if each.is_float}
        self.rounding = max((of_dtype(dtype).error for dtype in floats), default=0.0)
        self.tolerance = self.rounding if limits.tolerance is None else limits.tolerance
        self.jump = limits.jump
        self._typical = self.rounding * (_TYPICAL_SHARE if self.rounding > _WIDE else _TYPICAL_SHARE_IF_WIDE)
        self.equal: dict[Value, Match] = {}
        self.rearranged: dict[Value, Value] = {}
        """Those whose equal has its elements in an order that is not known."""
        self.carried: dict[Value, float] = {}
        """The error that a value's inputs explain."""
        self.suspects: set[Value] = set()
        """Those that differ since a constant such as an epsilon does. They get little benefit of the doubt."""
        self._reordered: set[Value] = set()
        """Those computed from a rearranged one, which are probably rearranged too."""
        self._structures = left.graph.structure, right.graph.structure
        self._errors: dict[Value, float] = {}
        # Scores that are too large, as without their scale, must not excuse their own effect.
        self._largest_gain = max(map(_gain, right.values), default=1.0)
        self._indexes = {
            weights: ValueIndex(each for each in right.values if _is_sought(each) and _is_weight(each) == weights)
            for weights in (False, True)
        }
        sought = [each for each in left.values if _is_sought(each)]
        listed = [self._indexes[_is_weight(each)].candidates(each, FARTHEST) for each in sought]
        self._nearest = search.best(listed, self.rounding)
        self.drift = 0.0 if drift is None else max(drift, self._error_of_weights())
        for value in left.values:
            self._judge(value)
        partners = [*(match.right for match in self.equal.values()), *self.rearranged.values()]
        self._met: set[Hashable] = {each.key for each in partners}

    def excess(self, value: Value, error: float, carried: float) -> float:
        """The tolerance that this error needs."""
        if value in self.suspects:
            return max(error - carried, 0.0) / _TYPICAL_SHARE
        return max(error - self.jump * carried, 0.0) if error < math.inf else math.inf

    def allows(self, match: Match, carried: float) -> bool:
        return self.excess(match.candidate.left, match.error, carried) <= self.tolerance

    def agrees(self, left: Value) -> bool:
        return left in self.equal or left in self.rearranged

    def is_met(self, right: Value) -> bool:
        """Whether some left value equals it."""
        return right.key in self._met

    def _error_of_weights(self) -> float:
        near = [m for value, m in self._nearest.items() if _is_weight(value) and m.error < FARTHEST]
        distance, norm = (math.hypot(*(getattr(m.pair.difference, f) for m in near)) for f in ("distance", "norm"))
        return distance / norm if norm else 0.0

    def _epsilons_differ(self, match: Match) -> bool:
        """Of two operations of one type that read the same."""
        ours, theirs = match.candidate.left, match.right
        read = [self.equal[each].right.key for each in ours.inputs[:1] if each in self.equal]
        if not ours.runs_as(theirs) or not read or read != [e.key for e in theirs.inputs[:1]]:
            return False
        left, right = self._structures
        differing = differing_arguments(left.arguments(ours.call.record), right.arguments(theirs.call.record))
        return any(ours.call.traits.is_addition or slot == "eps" for slot, _, _ in differing)

    def _judge(self, value: Value) -> None:
        carried = max([self.drift, *(self._errors.get(each, 0.0) for each in value.inputs)])
        self.carried[value] = carried = min(carried * min(_gain(value), self._largest_gain), FARTHEST)
        self._errors[value] = max(carried, self._typical if value.is_computed else 0.0)
        match = self._nearest.get(value)
        if any(each in self.suspects for each in value.inputs) or (match and self._epsilons_differ(match)):
            self.suspects.add(value)
        if any(each in self.rearranged or each in self._reordered for each in value.inputs):
            self._reordered.add(value)
        if match and self.allows(match, carried):
            self._reordered.discard(value)
            self.equal[value], self._errors[value] = match, match.error
            self.suspects.discard(value)
        elif _is_sought(value) and any(value.figures) and not (match and match.error < _SAME_ORDER):
            # A wrong reshape keeps every figure, so a mere copy needs its elements to agree.
            is_copy = not value.is_computed and any(each.size == value.size for each in value.inputs)
            nearness = max(_SAME_FIGURES, self._typical * (value in self._reordered))
            for group in () if is_copy else self._indexes[_is_weight(value)].nearest(value)[:1]:
                if figure_distance(value, group[0]) <= nearness:
                    self.rearranged[value] = group[0]


def _is_weight(value: Value) -> bool:
    return value.weight is value


def _is_sought(value: Value) -> bool:
    """A weight counts as it is stored, and an input where it was made."""
    return _is_weight(value) if value.kind == "weight" else value.tensor.io == "output" or not value.inputs


def _gain(value: Value) -> float:
    """A softmax turns the absolute error of its scores into a relative one."""
    traits, inputs = value.call.traits, value.inputs
    if value.tensor.io != "output" or not inputs:
        return 1.0
    if traits.is_attention and len(inputs) > 1:
        return max(1.0, 2 * inputs[0].figures[3] * inputs[1].figures[3])
    return max(1.0, abs(inputs[0].figures[1]) / 3) if traits.is_softmax else 1.0

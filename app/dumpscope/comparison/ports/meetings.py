"""Finds the tensors that must agree in any two implementations of a model.

They are what is multiplied with the same weight matrix, the model's results, and each parameter's gradient and value.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal, NamedTuple

from dumpscope.comparison.alignment import Alignment
from dumpscope.comparison.ports.agreement import FARTHEST, Agreement
from dumpscope.comparison.ports.dataflow import Dataflow, Value, figure_distance, norm
from dumpscope.comparison.ports.search import Candidate, Match, Search, ValueIndex, candidates

#: By a left parameter's name: the right one's, and how to lay it over.
Partners = dict[str, tuple[str, Alignment]]


class Meeting(NamedTuple):
    """Two tensors that must agree."""

    kind: Literal["product", "result", "gradient", "weight"]
    match: Match
    carried: float
    weight: str | None = None

    @property
    def left(self) -> Value:
        return self.match.candidate.left


class Meetings:
    """Those of one step, causes before their effects."""

    def __init__(self, left: Dataflow, right: Dataflow, search: Search, agreement: Agreement, known: Partners) -> None:
        """Adds to the `known` partners, which a step that has no operations could not find."""
        self._left, self._right, self._search, self._agreement = left, right, search, agreement
        self.found: list[Meeting] = []
        self.lone_results: tuple[list[Value], list[Value]] = [], []
        self.lone_gradients: tuple[list[Value], list[Value]] = [], []
        """Only if their norms do not add up to the same, as those of a joined weight and of its parts do."""
        self.drift = agreement.drift
        for value, match in agreement.equal.items():
            if value.weight and value.is_matrix and value.name and match.right.name:
                known.setdefault(value.name, (match.right.name, match.candidate.alignment))
        order = {value: place for place, value in enumerate(left.values)}
        for each in sorted([*self._products(), *self._results()], key=lambda each: order[each.left]):
            self.found.append(each._replace(carried=max(each.carried, self.drift)))
            self.drift = max(self.drift, min(each.match.error, 1.0))
        self._weights(self._gradients(known))

    def _products(self) -> Iterator[Meeting]:
        agreement, theirs = self._agreement, self._right.products()
        pairs: dict[Value, tuple[list[Candidate], Value, Value]] = {}
        for weight, uses in self._left.products().items():
            partner = agreement.equal[weight].right if weight in agreement.equal else agreement.rearranged.get(weight)
            others = theirs.get(partner, []) if partner else []
            for (operand, result), (other, _) in zip(uses, others, strict=True) if len(uses) == len(others) else ():
                pairs.setdefault(operand, (candidates(operand, other), result, weight))
        for value, match in self._search.best([each[0] for each in pairs.values()], agreement.rounding).items():
            _, result, weight = pairs[value]
            carried = agreement.carried[value]
            # Its rows may be in another order, or one side may apply a factor after the product instead.
            is_harmless = agreement.agrees(result) or _is_multiple(match, agreement.tolerance)
            if agreement.allows(match, carried) or not is_harmless or value in agreement.suspects:
                yield Meeting("product", match, carried, weight.name)

    def _results(self) -> Iterator[Meeting]:
        ours, theirs = self._left.results, self._right.results
        index, agreement = ValueIndex(theirs), self._agreement
        nearest = self._search.best([index.candidates(each, FARTHEST) for each in ours], agreement.rounding)
        met = {v: m for v, m in nearest.items() if agreement.allows(m, max(agreement.carried[v], self.drift))}
        taken = {match.right.key for match in met.values()}
        free = defaultdict(list)
        for value in (value for value in theirs if value.key not in taken):
            free[value.size].append(value)
        forced = [candidates(v, free[v.size].pop()) for v in reversed(ours) if v not in met and free[v.size]]
        met |= self._search.best(forced, agreement.rounding)
        taken |= {match.right.key for match in met.values()}
        own = {value.key for value in met}
        self.lone_results = [v for v in ours if v.key not in own], [v for v in theirs if v.key not in taken]
        return (Meeting("result", match, agreement.carried[value]) for value, match in met.items())

    def _gradients(self, known: Partners) -> dict[str, tuple[str, Match]]:
        """Gives each parameter's partner, and how far apart their gradients are."""
        ours, theirs, agreement = self._left.gradients, self._right.gradients, self._agreement
        index, names = ValueIndex(theirs.values()), {value: name for name, value in theirs.items()}
        sure = {name: (theirs[known[name][0]], known[name][1]) for name in ours if known.get(name, ("",))[0] in theirs}
        listed = [
            [Candidate(value, *sure[name])] if name in sure else index.candidates(value, FARTHEST)
            for name, value in ours.items()
        ]
        nearest = self._search.best(listed, agreement.rounding)
        first_use = {value.name: place for place, value in enumerate(self._left.values) if value.name}
        typical = norm(ours.values()) / math.sqrt(max(sum(each.size for each in ours.values()), 1))
        # Drift takes some values across the kink of an activation, which changes their gradients outright.
        carried, found = math.sqrt(self.drift) / 2, {}
        for name in sorted(ours, key=lambda name: -first_use.get(name, 0)):
            value = ours[name]
            cancelled = agreement.rounding * typical / value.figures[3] / agreement.jump if value.figures[3] else 0.0
            own = max(carried, cancelled)
            if (match := nearest.get(value)) and (name in sure or agreement.allows(match, carried)):
                self.found.append(Meeting("gradient", match, own, name))
                found[name] = names[match.right], match
                carried = carried if cancelled > carried else max(carried, min(match.error, 1.0))
        met = {match.right.key for _, match in found.values()}  # a tied weight may be listed twice
        lone = [v for name, v in ours.items() if name not in found], [v for v in theirs.values() if v.key not in met]
        scale = max(norm(lone[1]), norm(theirs.values()) * max(math.sqrt(agreement.rounding), carried))
        if abs(norm(lone[0]) - norm(lone[1])) > (agreement.tolerance + agreement.jump * carried) * scale:
            self.lone_gradients = lone
        return found

    def _weights(self, gradients: dict[str, tuple[str, Match]]) -> None:
        ours, theirs, agreement = self._left.updated, self._right.updated, self._agreement
        before = {value.name: match.error for value, match in agreement.equal.items() if value.name}
        names = [name for name in gradients if name in ours and gradients[name][0] in theirs]
        listed = [[Candidate(ours[n], theirs[gradients[n][0]], gradients[n][1].candidate.alignment)] for n in names]
        nearest = self._search.best(listed, 0.0)
        for name in (name for name in names if ours[name] in nearest and ours[name].is_matrix):
            value, change = ours[name], self._left.changes.get(name)
            share = change.figures[3] / value.figures[3] if change and value.figures[3] else 1.0
            # Adam gives a full step in either direction to each element whose gradient is within the error of zero.
            flipped = share * math.sqrt(min(max(gradients[name][1].error, self.drift), 1.0))
            carried = max(agreement.drift, before.get(name, 0.0), flipped)
            self.found.append(Meeting("weight", nearest[value], carried, name))


def _is_multiple(match: Match, tolerance: float) -> bool:
    left, right = match.candidate.left, match.right
    if errors := match.pair.difference.errors:
        return math.sqrt(max(1 - errors.cosine**2, 0.0)) <= tolerance
    factor = left.figures[3] / right.figures[3] if right.figures[3] else 0.0
    low, high, mean, magnitude = (each * factor for each in right.figures)
    return figure_distance(left, replace(right, figures=(low, high, mean, magnitude))) <= tolerance

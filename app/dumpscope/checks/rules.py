"""A rule: a condition bound to a watchpoint's parameters, which judges one tensor at a time."""

import math
from collections.abc import Callable, Mapping

from dumpscope.catalog.screens import Screen
from dumpscope.checks import conditions, criteria
from dumpscope.checks.conditions import COMPARISONS
from dumpscope.checks.evidence import Evidence, Undecidable
from dumpscope.checks.statistics import OF_SUMMARY, OF_VALUES, statistic
from dumpscope.model.tensors import INIT_ITERATION
from dumpscope.model.tuples import from_values
from dumpscope.model.watchpoints import ConditionResult, Obstacle

# Conditions whose own criterion is never met by a summary that is known and all finite.
_MET_BY_NON_FINITE_ONLY = (None, criteria.has_nan, criteria.has_inf, criteria.non_finite, criteria.device_overflow)
_NEVER_NEGATIVE = ("abs_", "l2_norm", "sd", "max_min")


class Rule:
    """A condition with its parameters, ready to judge tensors."""

    def __init__(self, condition: str, parameters: Mapping[str, float]) -> None:
        self.condition = conditions.find(condition)
        self._given = parameters
        defaults = {name: s.default for name, s in self.condition.settings.items() if s.default is not None}
        self._parameters = defaults | dict(parameters)
        self._tests = {name: test for name in parameters if (test := self.condition.test(name))}
        if not parameters.keys() & OF_VALUES["range_percentage"].settings:
            self._tests = {name: test for name, test in self._tests.items() if test.statistic != "range_percentage"}
        self._thresholds = [
            (name, test.statistic, COMPARISONS[test.comparison], parameters[name]) for name, test in self._tests.items()
        ]
        self._untested: dict[str, tuple[str, float, float | None, bool]] = {
            name: (name, value, None, False) for name, value in parameters.items()
        }
        changes = any(test.statistic == "abs_mean_update_ratio" for test in self._tests.values())
        self._needs_previous = changes or self.condition.needs == "previous"
        self.lookback = (
            int(self._parameters["window"]) if self.condition.needs == "history" else int(self._needs_previous)
        )
        """How many earlier iterations it looks at."""
        self.needs_peers = self.condition.needs == "peers"
        self.reads_values = self.condition.criterion is not criteria.device_overflow or bool(self._tests)

    @property
    def inert(self) -> bool:
        """Whether nothing can meet it."""
        return not (self.condition.criterion or any(self._can_pass(*each[1:]) for each in self._thresholds))

    def _can_pass(self, tested: str, passes: Callable[[float, float], bool], threshold: float) -> bool:
        low = 0.0 if tested.endswith("percentage") or tested.startswith(_NEVER_NEGATIVE) else -math.inf
        high = 100.0 if tested.endswith("percentage") else math.inf
        start, end = (self._parameters.get(f"range_{each}_inclusive") for each in ("start", "end"))
        if tested == "range_percentage" and start is not None and end is not None and start > end:
            high = 0.0
        return passes(low, threshold) or passes(high, threshold)

    @property
    def first_iteration(self) -> int | None:
        """Constants and `init` have no earlier self to compare with."""
        if self.condition.only_at_init:
            return INIT_ITERATION
        return 0 if self.lookback else None

    @property
    def screen(self) -> Screen:
        """Passes every tensor that can give a hit."""
        by_summary = all(test.statistic in OF_SUMMARY for test in self._tests.values())
        if self.lookback or self.condition.criterion not in _MET_BY_NON_FINITE_ONLY or not by_summary:
            return Screen(thresholds=None)
        thresholds = tuple((*test, self._given[name]) for name, test in self._tests.items())
        return Screen(thresholds, self.reads_values, self.condition.criterion is criteria.device_overflow)

    def judge(self, evidence: Evidence) -> ConditionResult | None:
        """None when the tensor is clean. The criterion and the thresholds combine by OR. May raise `Unmeasured`."""
        obstacles = [] if self.condition.judges_anything else self._blockers(evidence)
        results = self._untested.copy()
        met, note = False, None
        if not obstacles:
            if self.condition.criterion:
                try:
                    met, note, found = self.condition.criterion(evidence, self._parameters)
                    for name, actual, hit in found:
                        if name in results:
                            results[name] = name, self._given[name], actual, hit
                except Undecidable as reason:
                    obstacles, note = [reason.obstacle], reason.note
            note = note if met or obstacles else None
            for name, tested, passes, threshold in self._thresholds:
                try:
                    value = statistic(tested, evidence, self._parameters) if evidence.stats.size else None
                    if value is None:
                        raise Undecidable((_unusable(evidence) or ["no_values"])[0])
                    hit = passes(value, threshold)
                    results[name], met = (name, threshold, value, hit), met or hit
                except Undecidable as reason:
                    if reason.obstacle not in obstacles:
                        obstacles.append(reason.obstacle)
                    note = note or reason.note
        if not met and not obstacles:
            return None
        return from_values(ConditionResult, (met, [*results.values()], [] if met else obstacles, note))

    def _blockers(self, evidence: Evidence) -> list[Obstacle]:
        """What keeps anything from being evaluated."""
        found = _unusable(evidence)
        if self.condition.needs == "previous" and not (evidence.earlier and evidence.earlier[0]):
            found.append("no_previous")
        return found


def _unusable(evidence: Evidence) -> list[Obstacle]:
    stats = evidence.stats
    found: list[Obstacle] = []
    if stats.has_nan:
        found.append("nan")
    if stats.has_pos_inf or stats.has_neg_inf:
        found.append("inf")
    if not stats.size:
        found.append("empty")
    return found

"""Screens: cheap tests on summaries that pass over the tensors in which a job can find nothing."""

import operator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, func, or_

from dumpscope.catalog import schema
from dumpscope.tensors.stats import FLOATS

_t, _s = schema.tensors.c, schema.summaries.c

ABS_MAX = func.max(_s.max, -_s.min)
_STATISTICS: dict[str, ColumnElement[Any]] = {name: _s[name] for name in FLOATS} | {
    "abs_max": ABS_MAX,
    "max_min": _s.max - _s.min,
    "zero_percentage": (100.0 * _s.zero_count).op("/")(_s.size),
}


class Screen(NamedTuple):
    """Which tensors are worth a closer look. The conditions alone decide about those."""

    thresholds: tuple[tuple[str, str, float], ...] = ()
    """Statistic, operator name and threshold. A tensor passes if one holds or cannot be decided."""
    unusual: bool = True
    """Passes a tensor that is unread, empty, or not known to be finite."""
    overflowed: bool = False
    """Passes a tensor whose operation the device reported."""

    def condition(self) -> ColumnElement[bool]:
        """For a query on tensors with their summaries."""
        tests = [getattr(operator, name)(_STATISTICS[each], value) for (each, name), value in self._loosest().items()]
        if self.unusual:
            tests += [_s.has_nan + _s.has_pos_inf + _s.has_neg_inf > 0, _s.size == 0]
        if self.overflowed:
            tests.append(_t.overflowed == 1)
        return or_(*tests).is_not(False)

    def _loosest(self) -> dict[tuple[str, str], float]:
        found: dict[tuple[str, str], float] = {}
        for statistic, comparison, threshold in self.thresholds:
            looser = min if comparison in ("gt", "ge") else max
            found[statistic, comparison] = looser(threshold, found.get((statistic, comparison), threshold))
        return found

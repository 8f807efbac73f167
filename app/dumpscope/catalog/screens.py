"""Screens: cheap filters on statistics, which skip the tensors in which a job can find nothing."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import ColumnElement, false, func, or_, true

from dumpscope.catalog import schema
from dumpscope.catalog.tensor_filters import TensorSet
from dumpscope.model.arrays import Array
from dumpscope.tensors import stats_columns
from dumpscope.tensors.stats import FLOATS
from dumpscope.tensors.tensor_columns import TensorColumns

#: A statistic, the name of an operator, and a number.
Threshold = tuple[str, str, float]

_t, _s = schema.tensors.c, schema.summaries.c

ABS_MAX = func.max(_s.max, -_s.min)
_IN_SQL: dict[str, ColumnElement[Any]] = {name: _s[name] for name in FLOATS} | {
    "abs_max": ABS_MAX,
    "max_min": _s.max - _s.min,
    "zero_percentage": (100.0 * _s.zero_count).op("/")(_s.size),
}
_IN_NUMPY: dict[str, Callable[[Array], Array]] = {
    **{name: operator.itemgetter(name) for name in FLOATS},
    "abs_max": stats_columns.abs_max,
    "max_min": lambda stats: stats["max"] - stats["min"],
    "zero_percentage": lambda s: np.where(s["zero_count"] < 0, np.nan, 100.0 * s["zero_count"] / s["size"]),
}


class Screen(NamedTuple):
    """Which tensors are worth a closer look. It may pass more than it must; the conditions alone decide."""

    thresholds: tuple[Threshold, ...] | None = ()
    """A tensor passes if one of them holds or cannot be decided. None passes every tensor."""
    unusual: bool = True
    """Passes a tensor that is unread, empty, or not known to be finite."""
    overflowed: bool = False
    """Passes a tensor whose operation the device reported."""
    members: TensorSet | None = None
    """No other tensor needs to pass."""


def condition(screens: Sequence[Screen] | None) -> ColumnElement[bool]:
    """For a query on rows with their summaries."""
    if screens is None or any(screen.thresholds is None for screen in screens):
        return true()
    thresholds = _loosest(threshold for screen in screens for threshold in screen.thresholds or ())
    tests = [getattr(operator, name)(_IN_SQL[statistic], number) for statistic, name, number in thresholds]
    if any(screen.unusual for screen in screens):
        tests += [_s.has_nan + _s.has_pos_inf + _s.has_neg_inf > 0, _s.size == 0]
    if any(screen.overflowed for screen in screens):
        tests.append(_t.overflowed == 1)
    return or_(false(), *tests).is_not(False)


def mask(screens: Sequence[Screen] | None, columns: TensorColumns) -> Array:
    """Which of the tensors pass some screen."""
    found = np.full(len(columns), screens is None)
    unusual = ~stats_columns.finite(columns.stats) | (columns.stats["size"] == 0)
    for screen in screens or ():
        passed = (unusual & screen.unusual) | (columns.overflowed & screen.overflowed) | (screen.thresholds is None)
        for statistic, name, number in _loosest(screen.thresholds or ()):
            with np.errstate(all="ignore"):
                values = _IN_NUMPY[statistic](columns.stats)
            passed |= np.isnan(values) | getattr(operator, name)(values, number)
        if screen.members and passed.any():
            passed &= screen.members.mask(columns)
        found |= passed
    return found


def _loosest(thresholds: Iterable[Threshold]) -> list[Threshold]:
    found: dict[tuple[str, str], float] = {}
    for statistic, name, number in thresholds:
        looser = min if name in ("gt", "ge") else max
        found[statistic, name] = looser(number, found.get((statistic, name), number))
    return [(*key, number) for key, number in found.items()]

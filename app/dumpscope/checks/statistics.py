"""The statistics that a threshold can test. Each is None where the dump did not record what it needs."""

import math
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import NamedTuple

from dumpscope.checks.evidence import Evidence, Undecidable
from dumpscope.tensors.measurements import Measure
from dumpscope.tensors.stats import TensorStats

Parameters = Mapping[str, float]

_EPSILON = 1e-9


class Setting(NamedTuple):
    """A parameter of a condition that is no threshold."""

    default: float | None
    meaning: str
    least: float = -math.inf


SETTINGS = {
    "epsilon": Setting(_EPSILON, "Added to the ratio's denominator.", least=0),
    "range_start_inclusive": Setting(None, "The low end of the range; unbounded if left out."),
    "range_end_inclusive": Setting(None, "The high end of the range; unbounded if left out."),
}


def _max_min(stats: TensorStats) -> float | None:
    return None if stats.max is None or stats.min is None else stats.max - stats.min


def _zero_percentage(stats: TensorStats) -> float | None:
    return None if stats.zero_count is None or not stats.size else 100.0 * stats.zero_count / stats.size


#: Those that a summary alone gives. They cover the finite values, and percentages are of all elements.
OF_SUMMARY: dict[str, Callable[[TensorStats], float | None]] = {
    **{name: attrgetter(name) for name in ("max", "min", "mean", "abs_mean", "abs_max", "sd", "l2_norm")},
    "max_min": _max_min,
    "zero_percentage": _zero_percentage,
}


def _range_percentage(evidence: Evidence, parameters: Parameters) -> float | None:
    low = parameters.get("range_start_inclusive", -math.inf)
    high = parameters.get("range_end_inclusive", math.inf)
    stats = evidence.stats
    if stats.min is not None and stats.max is not None and stats.non_finite is False:
        if low <= stats.min and stats.max <= high:
            return 100.0
        if low > high or stats.max < low or high < stats.min:
            return 0.0
    (inside,) = evidence.measure(Measure("count_in_range", (evidence.tensor,), (low, high)))
    return float(100.0 * inside / stats.size)


def _update_ratio(evidence: Evidence, parameters: Parameters) -> float | None:
    previous, before = evidence.previous()
    if before.size != evidence.stats.size:
        raise Undecidable("no_previous", f"The tensor had {before.size:,} elements at iteration {previous.iteration}.")
    if before.non_finite:
        raise Undecidable("no_previous", f"The tensor held NaN or Inf at iteration {previous.iteration}.")
    ((change, _),) = evidence.measure(Measure("difference", (evidence.tensor, previous)))
    scale = (before.abs_mean or 0.0) + parameters.get("epsilon", _EPSILON)
    if scale:
        return float(change / scale)
    return math.inf if change else 0.0


class Measured(NamedTuple):
    """A statistic that may have to read values, with the settings that it takes."""

    compute: Callable[[Evidence, Parameters], float | None]
    settings: tuple[str, ...]


#: Those that may have to read values again.
OF_VALUES = {
    "range_percentage": Measured(_range_percentage, ("range_start_inclusive", "range_end_inclusive")),
    "abs_mean_update_ratio": Measured(_update_ratio, ("epsilon",)),
}

MEANINGS = {
    "max": "the largest value",
    "min": "the smallest value",
    "mean": "the mean",
    "abs_mean": "the mean magnitude",
    "abs_max": "the largest magnitude",
    "sd": "the sample deviation",
    "l2_norm": "the L2 norm",
    "max_min": "the largest minus the smallest value",
    "zero_percentage": "the percentage of zeros",
    "range_percentage": "the percentage of values in the range",
    "abs_mean_update_ratio": "the mean change since the previous iteration, over the previous mean magnitude",
}


def statistic(name: str, evidence: Evidence, parameters: Parameters) -> float | None:
    return OF_SUMMARY[name](evidence.stats) if name in OF_SUMMARY else OF_VALUES[name].compute(evidence, parameters)

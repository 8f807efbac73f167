"""Computes the error of a pair of tensors, from their measured values or from their recorded statistics."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.model.comparison import Metrics
from dumpscope.model.tuples import from_columns
from dumpscope.tensors import stats_columns
from dumpscope.tensors.pair_errors import PairErrors
from dumpscope.tensors.stats_columns import UNKNOWN

COMPARED = ("min", "max", "mean", "l2_norm")
#: For pairs without values: left minus right for each statistic, and what else their errors follow from. A float
#: that is unknown is NaN, and a count -1.
STATISTICS_DIFFERENCE = np.dtype(
    [(f"{name}_difference", "<f8") for name in COMPARED]
    + [("right_norm", "<f8"), ("size", "<i8"), ("non_finite_mismatches", "<i8")]
)
#: A `Difference` without its `errors`.
DIFFERENCE = np.dtype(
    [(name, float) for name in ("error", "distance", "norm")]
    + [(name, np.int64) for name in ("size", "mismatches", "value")]
)
_NON_FINITE = (("has_nan", "nan_count"), ("has_pos_inf", "pos_inf_count"), ("has_neg_inf", "neg_inf_count"))


class Difference(NamedTuple):
    """What the search for a divergence needs to know of one pair."""

    error: float
    """Relative L2; infinite where non-finite values disagree."""
    distance: float
    norm: float
    """Of the right side."""
    size: int
    mismatches: int
    """How many non-finite values are known to disagree."""
    value: Hashable
    """Tells the right side's value again where another operation reads it, even transposed or reshaped."""
    errors: PairErrors | None
    """None for a pair without values."""


class LeastErrors(NamedTuple):
    """The least errors that statistics prove, as columns."""

    max_abs_error: Array
    l2_error: Array
    rel_l2_error: Array


def ratio(part: float, total: float) -> float:
    """0 of 0 is 0, and anything else of 0 is infinite."""
    if part == 0:
        return 0.0
    return part / total if 0 < total < math.inf else math.inf


def from_values(errors: PairErrors) -> Difference:
    error = math.inf if errors.mismatches else ratio(errors.distance, errors.right_norm)
    value = (errors.size, errors.non_finite, f"{errors.right_norm:.10g} {errors.right_sum:.10g}")
    return Difference(error, errors.distance, errors.right_norm, errors.size, errors.mismatches, value, errors)


def metrics_of(errors: PairErrors, shape: tuple[int, ...]) -> Metrics:
    metrics = Metrics(
        basis="values",
        differences={},
        within_tolerance=1 - ratio(errors.outside + errors.mismatches, errors.size),
        bitwise_equal=errors.same_bits,
        non_finite_mismatches=errors.mismatches,
    )
    if not errors.mismatches or errors.non_finite < errors.size:
        metrics.max_abs_error, metrics.max_abs_error_at = errors.max_abs, _index(errors.max_abs_at, shape)
        metrics.max_rel_error, metrics.max_rel_error_at = errors.max_rel, _index(errors.max_rel_at, shape)
        metrics.l2_error, metrics.rel_l2_error = errors.distance, ratio(errors.distance, errors.right_norm)
        if not errors.distance:
            metrics.cosine = 1.0
        elif 0 < errors.left_norm < math.inf and 0 < errors.right_norm < math.inf:
            metrics.cosine = max(-1.0, min(errors.cosine, 1.0))
    return metrics


def _index(place: int, shape: tuple[int, ...]) -> list[int] | None:
    return None if place < 0 else [int(each) for each in np.unravel_index(place, shape)]


@np.errstate(all="ignore")
def of_statistics(left: Array, right: Array) -> tuple[Array, Array]:
    """Takes `stats_columns`. Gives each pair's `STATISTICS_DIFFERENCE`, and whether that proves anything either way."""
    found = np.zeros(len(left), STATISTICS_DIFFERENCE)
    shared = np.zeros(len(left), bool)
    for name in COMPARED:
        found[f"{name}_difference"] = left[name] - right[name]
        shared |= ~np.isnan(found[f"{name}_difference"])
    mismatches = sum(_disagreement(left, right, *names) for names in _NON_FINITE)
    known = (mismatches > 0) | (stats_columns.finite(left) & stats_columns.finite(right))
    found["non_finite_mismatches"] = np.where(known, mismatches, UNKNOWN)
    found["size"] = right["size"]
    largest = np.fmax.reduce([np.abs(right[name]) for name in ("min", "max", "mean")], initial=0.0)
    found["right_norm"] = np.where(np.isnan(right["l2_norm"]), np.sqrt(right["size"]) * largest, right["l2_norm"])
    return found, shared | (mismatches > 0) | (right["size"] == 0)


def _disagreement(left: Array, right: Array, flag: str, count: str) -> Array:
    counted = (left[count] != UNKNOWN) & (right[count] != UNKNOWN)
    flags_differ = (left[flag] != UNKNOWN) & (right[flag] != UNKNOWN) & (left[flag] != right[flag])
    found: Array = np.where(counted, np.abs(left[count] - right[count]), flags_differ)
    return found


@np.errstate(all="ignore")
def least_errors(found: Array) -> LeastErrors:
    """Takes `STATISTICS_DIFFERENCE`. They hold only where no non-finite values disagree."""
    root, norm = np.sqrt(found["size"]), found["right_norm"]
    low, high, mean, l2_norm = (np.abs(found[f"{name}_difference"]) for name in COMPARED)
    distance = np.fmax.reduce([low, high, mean * root, l2_norm], initial=0.0)
    relative = np.where((norm > 0) & (norm < np.inf), distance / norm, np.inf)
    largest = np.fmax.reduce([low, high, mean, l2_norm / root], initial=0.0)
    return LeastErrors(largest, distance, np.where(distance == 0, 0.0, relative))


def from_statistics(found: Array, right: Array) -> Array:
    """Takes `STATISTICS_DIFFERENCE` and the right side's statistics. Gives `DIFFERENCE`."""
    least, rows = least_errors(found), np.empty(len(found), DIFFERENCE)
    rows["mismatches"] = np.maximum(found["non_finite_mismatches"], 0)
    rows["error"] = np.where(rows["mismatches"] > 0, np.inf, least.rel_l2_error)
    rows["distance"], rows["norm"], rows["size"] = least.l2_error, found["right_norm"], found["size"]
    rows["value"] = stats_columns.hashes(*(right[name] for name in ("size", "min", "max", "l2_norm")))
    return rows


def as_row(each: Difference) -> tuple[float | int, ...]:
    return each.error, each.distance, each.norm, each.size, each.mismatches, 0


def as_tuples(rows: Array) -> list[Difference]:
    return from_columns(Difference, *(rows[name].tolist() for name in DIFFERENCE.names or ()), [None] * len(rows))

"""What is known of the difference within a pair, from its values or from its statistics."""

import math
from collections.abc import Hashable
from typing import NamedTuple

import numpy as np

from dumpscope.model.comparison import Metrics
from dumpscope.tensors.pair_errors import PairErrors
from dumpscope.tensors.stats import TensorStats

_FIGURES = ("min", "max", "mean", "l2_norm")
_NON_FINITE = (("has_nan", "nan_count"), ("has_pos_inf", "pos_inf_count"), ("has_neg_inf", "neg_inf_count"))


class Difference(NamedTuple):
    metrics: Metrics
    error: float
    """Relative L2; infinite where non-finite values disagree."""
    distance: float
    norm: float
    """Of the right side."""
    size: int
    value: Hashable
    """Tells the right side's value again where another operation reads it, even transposed or reshaped."""
    errors: PairErrors | None = None


def ratio(part: float, total: float) -> float:
    """0 of 0 is 0, and anything else of 0 is infinite."""
    return 0.0 if part == 0 else part / total if 0 < total < math.inf else math.inf


def from_values(errors: PairErrors, shape: tuple[int, ...]) -> Difference:
    metrics = Metrics(
        basis="values",
        differences={},
        within_tolerance=1 - ratio(errors.outside + errors.mismatches, errors.size),
        bitwise_equal=errors.same_bits,
        non_finite_mismatches=errors.mismatches,
    )
    error = ratio(errors.distance, errors.right_norm)
    if not errors.mismatches or errors.non_finite < errors.size:
        metrics.max_abs_error, metrics.max_abs_error_at = errors.max_abs, _index(errors.max_abs_at, shape)
        metrics.max_rel_error, metrics.max_rel_error_at = errors.max_rel, _index(errors.max_rel_at, shape)
        metrics.l2_error, metrics.rel_l2_error = errors.distance, error
        if not errors.distance:
            metrics.cosine = 1.0
        elif 0 < errors.left_norm < math.inf and 0 < errors.right_norm < math.inf:
            metrics.cosine = max(-1.0, min(errors.cosine, 1.0))
    value = (errors.size, errors.non_finite, f"{errors.right_norm:.10g} {errors.right_sum:.10g}")
    return Difference(
        metrics,
        math.inf if errors.mismatches else error,
        errors.distance,
        errors.right_norm,
        errors.size,
        value,
        errors,
    )


def _index(place: int, shape: tuple[int, ...]) -> list[int] | None:
    return None if place < 0 else [int(each) for each in np.unravel_index(place, shape)]


def from_statistics(left: TensorStats, right: TensorStats) -> Difference | None:
    """The least errors that the figures prove; None when they prove nothing either way."""
    both = {name: (getattr(left, name), getattr(right, name)) for name in _FIGURES}
    differences = {name: ours - theirs for name, (ours, theirs) in both.items() if None not in (ours, theirs)}
    mismatches = sum(_disagreement(left, right, *names) for names in _NON_FINITE)
    if not differences and not mismatches and right.size:
        return None
    known = mismatches or (left.non_finite is False and right.non_finite is False)
    metrics = Metrics(basis="statistics", differences=differences, non_finite_mismatches=mismatches if known else None)
    root = math.sqrt(right.size)
    apart = {name: abs(difference) for name, difference in differences.items()}
    distance = max((errors * root if name == "mean" else errors for name, errors in apart.items()), default=0.0)
    norm = right.l2_norm
    if norm is None:
        norm = root * max(abs(figure or 0.0) for figure in (right.min, right.max, right.mean))
    if not mismatches:  # otherwise the figures cover different elements
        metrics.max_abs_error = max(
            (errors / root if name == "l2_norm" else errors for name, errors in apart.items()), default=0
        )
        metrics.l2_error, metrics.rel_l2_error = distance, ratio(distance, norm)
    value = (right.size, right.min, right.max, right.l2_norm)
    return Difference(metrics, math.inf if mismatches else ratio(distance, norm), distance, norm, right.size, value)


def _disagreement(left: TensorStats, right: TensorStats, flag: str, count: str) -> int:
    ours, theirs = getattr(left, count), getattr(right, count)
    if ours is not None and theirs is not None:
        return int(abs(ours - theirs))
    return int({getattr(left, flag), getattr(right, flag)} == {True, False})

"""One function for each condition that is no plain threshold, such as `has_nan`, `spike` and `rank_mismatch`."""

import math
from collections.abc import Callable, Sequence
from statistics import median_high, median_low
from typing import NamedTuple

from dumpscope.checks.evidence import Copy, Evidence, Undecidable
from dumpscope.checks.statistics import OF_SUMMARY, Parameters
from dumpscope.model.wording import numbered
from dumpscope.tensors.dtypes import DTYPES, is_float, largest_finite
from dumpscope.tensors.measurements import Measure
from dumpscope.tensors.stats import TensorStats

_FLOAT16_ROUNDS_TO_INF = 65520.0
_FLOAT16_ROUNDS_TO_ZERO = 2.0**-25
# Recorded statistics may be printed to six digits.
_PRINTED = 1e-5
_LEAST_HISTORY = 2
FACTORS = {f"{name}_factor": name for name in ("l2_norm", "abs_max", "abs_mean", "sd")}
DEFAULT_FACTOR = {"l2_norm_factor": 10.0}


class Answer(NamedTuple):
    """A criterion's answer about one tensor."""

    met: bool
    note: str | None = None
    actuals: tuple[tuple[str, float, bool], ...] = ()
    """For parameters that the test used: name, what was found, and whether that hit."""


#: Its parameters include the condition's default settings.
Criterion = Callable[[Evidence, Parameters], Answer]
_YES, _NO = Answer(True), Answer(False)


def _known(answer: bool | None) -> Answer:
    if answer is None:
        raise Undecidable("no_values")
    return _YES if answer else _NO


def has_nan(evidence: Evidence, _: Parameters) -> Answer:
    return _known(evidence.stats.has_nan)


def has_inf(evidence: Evidence, _: Parameters) -> Answer:
    return _known(evidence.stats.has_inf)


def non_finite(evidence: Evidence, _: Parameters) -> Answer:
    return _known(evidence.stats.non_finite)


def device_overflow(evidence: Evidence, _: Parameters) -> Answer:
    return Answer(evidence.tensor.overflowed)


def saturated(evidence: Evidence, _: Parameters) -> Answer:
    dtype, stats = evidence.tensor.encoding.dtype, evidence.stats
    if not is_float(dtype) or not stats.size:
        return _NO
    if stats.abs_max is None or dtype not in DTYPES:
        return _known(False if evidence.tensor.has_values else None)
    limit = largest_finite(dtype)
    slack = 0.0 if evidence.tensor.has_values else _PRINTED
    return Answer(stats.abs_max >= limit * (1 - slack), f"Values reach {limit:g}, the largest finite {dtype}.")


def outside_float16(evidence: Evidence, parameters: Parameters) -> Answer:
    tensor, stats = evidence.tensor, evidence.stats
    if not is_float(tensor.encoding.dtype) or not stats.size:
        return _NO
    if stats.min is None or stats.max is None or stats.abs_max is None:
        return _known(False if tensor.has_values else None)
    if stats.abs_max >= _FLOAT16_ROUNDS_TO_INF:
        return Answer(True, f"A magnitude of {stats.abs_max:g} would overflow float16, whose limit is 65504.")
    clear_of_zero = stats.min > _FLOAT16_ROUNDS_TO_ZERO or stats.max < -_FLOAT16_ROUNDS_TO_ZERO
    if clear_of_zero or not stats.abs_max or tensor.encoding.dtype == "float16":
        return _NO
    tolerated = parameters["flushed_percentage"]
    if not tensor.has_values and not tolerated and stats.abs_max <= _FLOAT16_ROUNDS_TO_ZERO:
        return Answer(True, "Every value would flush to zero in float16.")
    (flushed,) = evidence.measure(Measure("count_flushed_in_float16", (tensor,)))
    share = 100.0 * flushed / stats.size
    note = f"{flushed:,} of {stats.size:,} values would flush to zero in float16."
    return Answer(share > tolerated, note, (("flushed_percentage", share, share > tolerated),))


def _stats_differ(ours: TensorStats, theirs: TensorStats, rtol: float, atol: float) -> bool:
    """Whether the summaries alone prove that some pair of elements is further apart than the tolerance."""
    flags = (
        (ours.has_nan, theirs.has_nan),
        (ours.has_pos_inf, theirs.has_pos_inf),
        (ours.has_neg_inf, theirs.has_neg_inf),
    )
    if ours.size != theirs.size or any(None not in pair and pair[0] != pair[1] for pair in flags):
        return True
    if theirs.abs_max is None:
        return False
    bound = atol + rtol * theirs.abs_max
    # Sums depend on the order of adding, so they prove a difference only beyond their rounding.
    rounded = bound + _PRINTED * theirs.abs_max
    gaps = (
        (ours.min, theirs.min, bound),
        (ours.max, theirs.max, bound),
        (ours.mean, theirs.mean, rounded),
        (ours.l2_norm, theirs.l2_norm, rounded * math.sqrt(ours.size)),
    )
    return any(a is not None and b is not None and abs(a - b) > most for a, b, most in gaps)


def not_changed(evidence: Evidence, parameters: Parameters) -> Answer:
    previous, before = evidence.previous()
    rtol, atol = parameters["rtol"], parameters["atol"]
    if _stats_differ(evidence.stats, before, rtol, atol):
        return _NO
    # The largest change settles most tolerances, so a later check with others need not read again.
    pair = (evidence.tensor, previous)
    ((_, largest),) = evidence.measure(Measure("difference", pair))
    if largest <= atol or largest > atol + rtol * (before.abs_max or 0.0):
        return Answer(largest <= atol)
    return Answer(evidence.measure(Measure("count_apart", pair, (rtol, atol))) == [0])


def _read_peers(evidence: Evidence) -> list[Copy]:
    peers = [(peer, peer.stats) for peer in evidence.peers.tensors if peer.stats]
    if len(peers) < 2:
        raise Undecidable("no_peers")
    return peers


def _largest_groups(evidence: Evidence, rest: list[Copy], tolerance: tuple[float, float]) -> list[list[Copy]]:
    """Groups of equal copies, until the rest are too few to form a larger one."""
    groups: list[list[Copy]] = []
    while len(rest) >= max(map(len, groups), default=1):
        (first, stats), *others = rest
        alike = [peer for peer, theirs in others if not _stats_differ(theirs, stats, *tolerance)]
        readable = [peer for peer in alike if peer.has_values and first.has_values]
        counts = evidence.measure(*(Measure("count_apart", (peer, first), tolerance) for peer in readable))
        apart = {peer.id for peer, count in zip(readable, counts, strict=True) if count}
        members = {first.id, *(peer.id for peer in alike)} - apart
        groups.append([pair for pair in rest if pair[0].id in members])
        rest = [pair for pair in rest if pair[0].id not in members]
    return groups


def _majority(evidence: Evidence, tolerance: tuple[float, float]) -> list[Copy]:
    """The largest group of equal copies; among groups of one size, a finite one, then the lowest rank's."""
    # Exact copies have the same extremes, which sorts shards of a weight apart without comparing each pair.
    by_extremes: dict[object, list[Copy]] = {}
    for peer, stats in _read_peers(evidence):
        by_extremes.setdefault(None if any(tolerance) else (stats.min, stats.max), []).append((peer, stats))
    groups = [group for copies in by_extremes.values() for group in _largest_groups(evidence, copies, tolerance)]
    return max(groups, key=lambda group: (len(group), not group[0][1].non_finite, -group[0][0].rank))


def rank_mismatch(evidence: Evidence, parameters: Parameters) -> Answer:
    tolerance, majorities = (parameters["rtol"], parameters["atol"]), evidence.peers.majorities
    if tolerance not in majorities:
        majorities[tolerance] = _majority(evidence, tolerance)
    right = majorities[tolerance]
    if all(tensor.id != evidence.tensor.id for tensor, _ in right):
        ranks = numbered("rank", (tensor.rank for tensor, _ in right))
        return Answer(True, f"Rank {evidence.tensor.rank} differs from {ranks}.")
    if len(right) > 1 and not (evidence.tensor.has_values and right[0][0].has_values):
        raise Undecidable("no_values", "The recorded statistics agree, which does not prove that the values do.")
    return _NO


def _ratio(high: float, low: float) -> float:
    if high == low:
        return 1.0
    return high / low if low else math.inf


def _far(
    evidence: Evidence,
    parameters: Parameters,
    others: Sequence[TensorStats],
    upper: Callable[[list[float]], float],
    whose: str,
) -> Answer:
    """Whether a statistic is more than its factor above `upper` of the others', or that far below their median."""
    actuals, notes = [], []
    factors = {name: value for name, value in parameters.items() if name in FACTORS} or DEFAULT_FACTOR
    for name, factor in factors.items():
        ours = OF_SUMMARY[FACTORS[name]](evidence.stats)
        theirs = [value for stats in others if (value := OF_SUMMARY[FACTORS[name]](stats)) is not None]
        if ours is None or len(theirs) < 2:
            continue
        usual = min(max(ours, median_low(theirs)), upper(theirs))
        low, high = sorted((ours, usual))
        ratio = _ratio(high, low)
        actuals.append((name, ratio, ratio > factor))
        if ratio > factor:
            notes.append(f"{FACTORS[name]} is {ours:.4g}, against {usual:.4g} {whose}.")
    if not notes and len(actuals) < len(factors):
        raise Undecidable("no_values")
    return Answer(bool(notes), " ".join(notes), tuple(actuals))


def rank_outlier(evidence: Evidence, parameters: Parameters) -> Answer:
    finite = [stats for _, stats in _read_peers(evidence) if not stats.non_finite]
    if len(finite) < 2:
        raise Undecidable("no_peers", "The other ranks hold NaN or Inf.")
    if len(finite) == 2:  # neither can be singled out, so each is held against the other
        other = [stats for stats in finite if stats != evidence.stats] or finite[:1]
        return _far(evidence, parameters, other * 2, median_low, "on the only other rank")
    return _far(evidence, parameters, finite, median_low, "as the ranks' median")


def spike(evidence: Evidence, parameters: Parameters) -> Answer:
    recent = evidence.earlier[: int(parameters["window"])]
    history = [tensor.stats for tensor in recent if tensor and tensor.stats and not tensor.stats.non_finite]
    if len(history) < _LEAST_HISTORY:
        raise Undecidable("no_previous")
    return _far(evidence, parameters, history, median_high, f"as the median of {len(history)} earlier iterations")

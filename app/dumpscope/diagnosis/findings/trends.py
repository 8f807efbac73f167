"""Rules for trouble that is coming: a spike, a jump in a layer's weights, and growth toward a type's limit."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from dumpscope.diagnosis.findings.history import History, Series
from dumpscope.diagnosis.findings.run import Run
from dumpscope.diagnosis.findings.sighting import Sighting
from dumpscope.diagnosis.findings.subjects import Kind
from dumpscope.model.arrays import Array
from dumpscope.model.wording import counted
from dumpscope.tensors.dtypes import largest_finite, resolution

_LEAST_BEFORE, _WINDOW = 3, 32
_SPIKE, _CERTAIN_SPIKE = 10, 30
# A loss of centred rewards is only rounding noise.
_LEAST_LOSS = 1e-3
_JUMP, _FIRST_JUMP, _CALM = 3, 10, 1.2
# Smaller weights have only just left zero.
_LEAST_WEIGHT = 1e-3
_LARGE_WEIGHT = 0.5
_LEAST_GROWING, _MOST_GROWING = 6, 16
_LEAST_GROWN = 100
_HORIZON = 1000
_AFTER_A_JUMP = "Check the learning rate and the gradients there, and whatever else writes to these weights."


def _excess(values: Array, groups: Array, floor: float) -> Array:
    """How many times each value is the largest of the recent ones in its group."""
    found = np.zeros(len(values))
    for group in np.unique(groups):
        places = np.flatnonzero((groups == group) & (values > 0))
        if len(places) > _LEAST_BEFORE:
            own = values[places]
            recent = sliding_window_view(np.concatenate([np.zeros(_WINDOW), own[:-1]]), _WINDOW).max(1)
            # A loss that has all but vanished may jump, and still be small.
            usual = np.maximum(recent, np.maximum.accumulate(np.append(0, own[:-1])) / _SPIKE).clip(floor)
            found[places[_LEAST_BEFORE:]] = own[_LEAST_BEFORE:] / usual[_LEAST_BEFORE:]
    return found


class _Onset(NamedTuple):
    """Where a spike first shows on one rank. The least is the earliest."""

    stage: int
    place: int
    minus_ratio: float
    rank: int
    kind: Kind
    name: str


class _Spikes(NamedTuple):
    """Those of one rank, with the ratios of the first."""

    is_doubtful: bool
    iterations: list[int]
    loss: float
    gradient: float
    history: History


def _spikes(history: History) -> Iterator[_Spikes]:
    totals = history.totals
    loss = _excess(totals["loss"], totals["gradient_count"], _LEAST_LOSS)
    gradient = _excess(totals["gradient_norm"], totals["gradient_count"], 0)
    is_certain = (np.maximum(loss, gradient) >= _CERTAIN_SPIKE) | (np.minimum(loss, gradient) >= _SPIKE)
    places = np.flatnonzero(is_certain if is_certain.any() else np.maximum(loss, gradient) >= _SPIKE)
    for place in places[:1]:
        iterations = history.iterations[places].tolist()
        yield _Spikes(not is_certain.any(), iterations, float(loss[place]), float(gradient[place]), history)


def spike(run: Run) -> Iterator[Sighting]:
    found = [each for history in run.histories for each in _spikes(history)]
    if not found:
        return
    is_doubtful, iteration = min((each.is_doubtful, each.iterations[0]) for each in found)
    now = {each.history.rank: each for each in found if each.iterations[0] == iteration}
    onset = min(_onset(run, each.history, iteration, each.loss) for each in now.values())
    own = now[onset.rank]
    ratios = {"the loss": own.loss, "the gradient norm": own.gradient}
    what = " and ".join(f"{name} is {ratio:,.0f} times" for name, ratio in ratios.items() if ratio >= _SPIKE)
    where = {"batch": "the model's argument ", "gradient": "the gradient of ", "output": "the module "}.get(
        onset.kind, "the "
    )
    is_data = onset.kind in ("batch", "loss")
    yield Sighting(
        [onset.name.removeprefix("batch/")],
        own.iterations,
        own.history.stack(onset.kind, onset.name),
        {"loss_ratio": own.loss, "gradient_norm_ratio": own.gradient, "first_ratio": -onset.minus_ratio},
        f"At iteration {iteration:,}, {what} its recent peak. It first shows on rank {onset.rank}, in "
        f"{where}{{subjects}}.",
        "Look at that iteration's data." if is_data else "Look at its input there. Clip gradients, or lower the rate.",
        not is_doubtful,
        [onset.rank],
    )


def _onset(run: Run, history: History, iteration: int, loss_ratio: float) -> _Onset:
    recent = history.iterations[history.iterations <= iteration][-_LEAST_BEFORE - 1 :].tolist()
    kinds: tuple[Kind, ...] = "batch", "output", "loss", "gradient"
    for stage, kind in enumerate(kinds):
        sizes = (series := run.series(history.rank, recent, kind)).abs_max
        with np.errstate(all="ignore"):
            ratios = (
                np.nan_to_num(sizes[-1] / np.fmax.reduce(sizes[:-1], 0), posinf=0) if len(sizes) > 1 else np.zeros(0)
            )
        for place in np.flatnonzero(ratios >= max(_JUMP, math.sqrt(ratios.max(initial=0))))[:1].tolist():
            return _Onset(stage, place, -float(ratios[place]), history.rank, kind, series.names[place])
    return _Onset(len(kinds), 0, -loss_ratio, history.rank, "loss", "loss")


def weights_jump(history: History) -> Iterator[Sighting]:
    weights = history.weights
    sizes = np.vstack([history.initial[:, 3], weights.rms], dtype=np.float32)
    with np.errstate(all="ignore"):
        ratios = sizes[1:] / sizes[:-1]
        factors = np.maximum(ratios, 1 / ratios)
    # A small weight may grow manyfold in its first update, which warm-up or freezing can put off.
    is_large = sizes[1:] >= _LARGE_WEIGHT
    was_calm = (factors[:-1] <= _CALM) & ((factors[:-1] > 1) | is_large[1:])
    was_calm = np.vstack([(ratios[0] >= _FIRST_JUMP) & is_large[0], was_calm])
    is_table = np.array(
        [len(each.shape) > 1 or size >= _LARGE_WEIGHT for each, size in zip(weights.encodings, sizes[1], strict=True)],
        bool,
    )
    jumps = (factors >= _JUMP) & was_calm & (sizes[:-1] >= _LEAST_WEIGHT) & is_table & (weights.sizes >= 16)
    for place in np.flatnonzero(jumps.any(1))[:1]:
        column = int(np.where(jumps[place], factors[place], 0).argmax())
        before, after, name = float(sizes[place, column]), float(sizes[place + 1, column]), weights.names[column]
        yield Sighting(
            [name, *(each for each in weights.where(jumps[place]) if each != name)],
            [weights.iterations[place]],
            history.stack("weight", name),
            {"size_before": before, "size_after": after},
            f"At iteration {weights.iterations[place]:,}, {name} jumps from a root mean square of {before:.3g} to "
            f"{after:.3g}.",
            _AFTER_A_JUMP,
        )
    if not jumps.any():
        yield from _jump_in_unnumbered(history, is_table & (weights.sizes >= 16) & (factors[-1] <= _CALM))


def _jump_in_unnumbered(history: History, judged: Array) -> Iterator[Sighting]:
    """Such a checkpoint may be from any iteration, so its weight must be far from that of every other."""
    weights, found = history.weights, []
    for name, size in history.unnumbered.items():
        column = weights.columns.get(name, weights.columns.get(name.partition("/")[2]))
        if column is not None and judged[column] and weights.rms[-1, column] >= _LEAST_WEIGHT:
            known = weights.rms[:, column]
            factor = max(size / np.nanmax(known), np.nanmin(known) / np.float32(size))
            found += [(factor, name, float(known[-1]), size)] if factor >= _JUMP else []
    if found := sorted(found, reverse=True):
        _, name, before, after = found[0]
        yield Sighting(
            [each[1] for each in found],
            weights.iterations[-1:],
            (),
            {"size_before": before, "size_after": after},
            f"In the checkpoint that has no iteration, {name} has a root mean square of {after:.3g}, against "
            f"{before:.3g} at iteration {weights.iterations[-1]:,}.",
            _AFTER_A_JUMP,
        )


class _Growth(NamedTuple):
    """Of one subject."""

    iterations_left: int
    kind: Kind
    name: str
    dtype: str
    iterations: list[int]
    first: float
    last: float


def steady_growth(history: History) -> Iterator[Sighting]:
    kinds: tuple[Kind, ...] = "weight", "output", "gradient"
    found = [each for kind in kinds for each in _growing(kind, history.series[kind])]
    if not found:
        return
    left, kind, name, dtype, iterations, first, last = min(found)
    # The first that grows is nearer the cause than the one that will overflow.
    yield Sighting(
        list(dict.fromkeys([found[0].name, name])),
        iterations,
        history.stack(found[0].kind, found[0].name),
        {"first": first, "last": last, "iterations_left": left, "dtype": dtype},
        f"The {kind} of {name} grew steadily from {first:.3g} to {last:.3g}. At that pace it passes the range of "
        f"{dtype} in about {counted(left, 'iteration')}.",
        "Lower the learning rate, or bound these values with a norm, weight decay or clipping.",
    )


def _growing(kind: Kind, series: Series) -> Iterator[_Growth]:
    """Looks at the last half of the run, and at two shorter ends."""
    count = len(series.iterations)
    for start in sorted({count // 2, max(count - _MOST_GROWING, 0), max(count - _LEAST_GROWING, 0)}):
        sizes, times = series.abs_max[start:].astype(float), series.iterations[start:]
        if len(times) < _LEAST_GROWING:
            continue
        rises = ((np.diff(sizes, axis=0) > 0).mean(0) >= 0.75) & (sizes > 0).all(0)
        for column in np.flatnonzero(rises & (sizes[-1] >= np.maximum(_LEAST_GROWN, 2 * sizes[0]))).tolist():
            own, dtype = sizes[:, column].tolist(), series.encodings[column].dtype
            if resolution(dtype) and (left := _iterations_left(own, times, largest_finite(dtype))) is not None:
                yield _Growth(math.ceil(max(left, 1)), kind, series.names[column], dtype, times, own[0], own[-1])


def _iterations_left(sizes: list[float], times: list[int], limit: float) -> float | None:
    """None if it is not soon. A spike is not steady, and growth that slows is taken as a straight line."""
    middle = len(sizes) // 2
    early, late = (math.log(sizes[b] / sizes[a]) / (times[b] - times[a]) for a, b in ((0, middle), (middle, -1)))
    if 0 < 0.6 * early <= late <= 4 * early and sizes[-1] >= 4 * sizes[0]:
        left = math.log(limit / sizes[-1]) / late
        return left if left <= max(_HORIZON, times[-1]) else None
    if early > 0 and late > 0 and sizes[-1] >= limit / 8:
        left = (limit - sizes[-1]) * (times[-1] - times[middle]) / (sizes[-1] - sizes[middle])
        return left if left <= 10 * (times[-1] + 1) else None
    return None

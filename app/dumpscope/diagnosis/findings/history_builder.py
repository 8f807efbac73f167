"""Collects a rank's steps into a `History` of bounded size."""

import math
from collections.abc import Container, Hashable, Mapping, Sequence
from copy import copy
from itertools import count, takewhile

import numpy as np

from dumpscope.diagnosis.findings.history import History, Loop, Reading, Series
from dumpscope.diagnosis.findings.subjects import Kind, Subjects
from dumpscope.formats.recording.light_steps import Event
from dumpscope.model.arrays import Array
from dumpscope.tensors.encoding import Encoding

_SERIES: tuple[Kind, ...] = ("weight", "gradient", "update", "output", "batch")
_FIRST_SAMPLES, _LAST_SAMPLES = 8, 16
_MOST_LOOPS = 128
#: `loss` is the largest magnitude. `batch` and `fetched` are equal for equal batches: the model's, and the loader's.
_TOTALS = ("loss", "gradient_norm", "gradient_count", "scale", "skipped", "batch", "fetched", "mean_loss")


def is_nonzero(figures: Sequence[float]) -> bool:
    return any(figures[:2])


def training_call(events: Sequence[Event]) -> Event | None:
    """The first call of a model with gradients. One in eval mode may be a validation that forgot `no_grad`."""
    return max((each for each in events if each.kind == "call" and each.grad), key=lambda e: e.training, default=None)


def training_fetch(events: Sequence[Event]) -> Event | None:
    """The batch that a loader gave just before that."""
    call = training_call(events)
    before = [
        each for each in takewhile(lambda each: each is not call, events) if each.kind in ("fetch", "call", "backward")
    ]
    return before[-1] if call and before and before[-1].kind == "fetch" else None


def _identity(event: Event | None) -> float:
    if event is None or not event.fingerprints:
        return math.nan
    return hash(tuple(each[0] for each in event.fingerprints.values() if each)) % 2**52


def _shape(event: Event) -> Hashable:
    carried = event.carried and frozenset(name for name, each in event.carried.items() if is_nonzero(each))
    return event.kind, event.subject, event.stack, event.grad, event.training, carried or None, event.rows


class SeriesBuilder:
    """Subjects may come and go."""

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._columns: Mapping[str, int] = {}
        self._encodings: list[Encoding] = []
        self._last: tuple[Subjects | None, Array] = None, np.zeros(0, int)
        self._rows: dict[int, tuple[Array, Array]] = {}

    def add(self, reading: Reading) -> None:
        subjects = reading.subjects
        if self._last[0] is not subjects:
            own = subjects.columns(self._kind)
            if new := [name for name in own if name not in self._columns]:
                # Ranks mostly have the same subjects, and then share one table of them.
                self._columns = dict(zip([*self._columns, *new], count())) if self._columns else own
                rows = subjects.rows(self._kind)[[own[name] for name in new]]
                self._encodings = [*self._encodings, *reading.encodings[rows]]
            self._last = subjects, np.array([self._columns[name] for name in own], int)
        with np.errstate(over="ignore"):
            self._rows[reading.iteration] = self._last[1], reading.figures(self._kind).astype(np.float32)

    def keeping(self, iterations: Container[int]) -> "SeriesBuilder":
        other = copy(self)
        other._rows = {iteration: row for iteration, row in self._rows.items() if iteration in iterations}
        return other

    def series(self) -> Series:
        values = np.full((len(self._rows), len(self._columns), 5), np.nan, np.float32)
        present = np.zeros(values.shape[:2], bool)
        for place, (columns, figures) in enumerate(self._rows.values()):
            values[place, columns], present[place, columns] = figures, True
        values[np.isinf(values)] = np.nan
        return Series(list(self._rows), self._columns, self._encodings, values, present)


def sample(iterations: Sequence[int], stride: int) -> set[int]:
    """The first and the last few, and every `stride`th between."""
    return {*iterations[:_FIRST_SAMPLES], *iterations[-_LAST_SAMPLES:], *(e for e in iterations if not e % stride)}


class HistoryBuilder:
    """Takes a rank's steps in order."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.iterations: list[int] = []
        self._builders = {kind: SeriesBuilder(kind) for kind in _SERIES}
        self._totals: list[tuple[float, ...]] = []
        self._rates: dict[str, dict[int, float]] = {}
        self._loops: dict[Hashable, Loop] = {}
        self._initial: dict[str, list[float]] = {}

    def add(self, reading: Reading, is_sampled: bool) -> None:
        subjects, loops = reading.subjects, self._loops
        for name, rate in zip(subjects.names("rate"), reading.stats["max"][subjects.rows("rate")], strict=True):
            self._rates.setdefault(name, {})[len(self.iterations)] = rate
        self.iterations.append(reading.iteration)
        self._totals.append(_totals(reading))
        for builder in self._builders.values() if is_sampled else ():
            builder.add(reading)
        key = subjects, *map(_shape, reading.events)
        if key not in loops:
            self._initial = self._initial or next((each.weights for each in reading.events if each.weights), {})
            events = [each.model_copy(update={"weights": {}}) if each.weights else each for each in reading.events]
            loops[key] = Loop(subjects, events, reading.stacks, [])
        loops[key].iterations.append(reading.iteration)
        if len(loops) > _MOST_LOOPS:  # a model whose calls vary with its data
            del loops[min(list(loops)[_MOST_LOOPS // 2 : -1], key=lambda each: len(loops[each].iterations))]

    def keeping(self, sampled: Container[int]) -> "HistoryBuilder":
        """A copy to go on with, whose series have only these iterations."""
        other = copy(self)
        other.iterations, other._totals = list(self.iterations), list(self._totals)
        other._builders = {kind: builder.keeping(sampled) for kind, builder in self._builders.items()}
        other._rates = {name: dict(rates) for name, rates in self._rates.items()}
        other._loops = {key: loop._replace(iterations=list(loop.iterations)) for key, loop in self._loops.items()}
        return other

    def history(self) -> History:
        rates = {name: np.full(len(self.iterations), np.nan) for name in self._rates}
        for name, by_place in self._rates.items():
            rates[name][list(by_place)] = list(by_place.values())
        series = {kind: builder.series() for kind, builder in self._builders.items()}
        initial = [[*self._initial.get(name, ()), *[math.nan] * 4][:4] for name in series["weight"].columns]
        return History(
            self.rank,
            np.array(self.iterations, int),
            dict(zip(_TOTALS, np.array(self._totals, float).reshape(-1, len(_TOTALS)).T, strict=True)),
            rates,
            series,
            list(self._loops.values()),
            np.array(initial, np.float32).reshape(-1, 4),
        )


def _totals(reading: Reading) -> tuple[float, ...]:
    stats, rows, events = reading.stats, reading.subjects.rows, reading.events
    losses, scales, gradients = stats["max"][rows("loss")], stats["max"][rows("scale")], rows("gradient")
    norms = np.where(stats["has_nan"][gradients] == 0, stats["l2_norm"][gradients], np.nan)
    return (
        np.abs(losses).max() if len(losses) else math.nan,
        math.hypot(*norms.tolist()) if len(norms) else math.nan,
        len(norms),
        scales[0] if len(scales) else math.nan,
        any(is_nonzero(each) for event in events for each in event.overflows),
        _identity(training_call(events)),
        _identity(training_fetch(events)),
        sum(stats["mean"][rows("loss")].tolist()) / len(losses) if len(losses) else math.nan,
    )

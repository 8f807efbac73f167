"""Reduces a run's histories to curves and maps of bounded size, for people to look at."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np

from dumpscope.diagnosis.findings.history import History, Reading
from dumpscope.diagnosis.findings.run import Run
from dumpscope.model.arrays import Array
from dumpscope.model.diagnosis import Diagnosis
from dumpscope.model.findings import Finding
from dumpscope.model.trends import Curve, LayerMap, Plot, Trends
from dumpscope.tensors import stats_columns

_Layers = Literal["output", "gradient", "weight"]
#: Iterations, and a figure for each.
_Points = tuple[Array, Array]

_MOST_POINTS = 400
_MOST_CURVES = 8
_MOST_ROWS, _MOST_COLUMNS = 96, 120
_LAYERS: tuple[_Layers, ...] = "output", "gradient", "weight"
_TOTALS = {"mean_loss": "Loss", "gradient_norm": "Gradient norm", "scale": "Loss scale"}
#: What shows each kind of finding: totals, `rates`, or a kind of series of its subjects. The rest show in the loss.
EVIDENCE: Mapping[str, Sequence[str]] = {
    **dict.fromkeys(("optimizer_never_steps", "not_in_optimizer", "never_changed"), ("weight", "gradient")),
    **dict.fromkeys(("learning_rate_zero", "learning_rate_collapses"), ("rates", "mean_loss")),
    **dict.fromkeys(("loss_scale_collapses", "gradients_left_scaled"), ("scale", "gradient_norm")),
    **dict.fromkeys(("gradients_never_zeroed", "clipped_before_unscaling"), ("gradient_norm",)),
    **dict.fromkeys(("clipping_without_effect", "spike"), ("mean_loss", "gradient_norm")),
    **dict.fromkeys(("updates_rounded_away", "weights_jump", "replicas_drift"), ("weight",)),
    "dead_layer": ("output", "mean_loss"),
    "no_gradient": ("weight", "mean_loss"),
    "steady_growth": ("weight", "output", "gradient"),
}


def trends_of(run: Run, result: Diagnosis, job: int) -> Trends:
    histories, faults = run.histories, [*result.findings, *result.remarks]
    if not histories:
        return Trends(job=job)
    ranks = [result.origin.rank] if result.origin else [rank for each in faults for rank in each.ranks]
    shown = next((each for each in histories if [each.rank] == ranks[:1]), histories[0])
    first = result.origin.iteration if result.origin else None
    # A history ends before the weights go bad, and says nothing of where a NaN or Inf is.
    harmed = run.readings_from(shown.rank, first) if first is not None and first >= 0 else []
    return Trends(
        job=job,
        training=[plot for each in ("mean_loss", "gradient_norm", "rates") for plot in _plots(histories, each, ())],
        layers=[found for kind in _LAYERS if (found := _layer_map(shown, kind, harmed))],
        evidence=[_evidence(histories, each) for each in faults],
    )


def _evidence(histories: Sequence[History], finding: Finding) -> list[Plot]:
    if finding.kind == "rank_far_from_peers":
        groups = {"those ranks": True, "the others": False}
        losses = {
            name: [
                (each.iterations, each.totals["mean_loss"]) for each in histories if (each.rank in finding.ranks) == own
            ]
            for name, own in groups.items()
        }
        return list(_plot("Loss", losses))
    wanted = EVIDENCE.get(finding.kind, ("mean_loss",))
    return [plot for each in wanted for plot in _plots(histories, each, finding.subjects[:_MOST_CURVES])]


def _plots(histories: Sequence[History], figure: str, subjects: Sequence[str]) -> Iterator[Plot]:
    points: dict[str, list[_Points]] = {}
    for history in histories:
        for name, own in _points(history, figure, subjects):
            points.setdefault(name, []).append(own)
    title = "Learning rate" if figure == "rates" else _TOTALS.get(figure, f"Root mean square of the {figure}")
    return _plot(title, points)


def _points(history: History, figure: str, subjects: Sequence[str]) -> Iterator[tuple[str, _Points]]:
    if figure in _TOTALS:
        yield _TOTALS[figure].lower(), (history.iterations, history.totals[figure])
    elif figure == "rates":
        yield from ((name, (history.iterations, rates)) for name, rates in history.rates.items())
    for series in (history.series[kind] for kind in _LAYERS if kind == figure):
        scopes = tuple(f"{each}." for each in subjects)
        for name, column in series.columns.items():
            if name in subjects or name.startswith(scopes):
                yield name, (np.array(series.iterations), series.rms[:, column])


def _plot(title: str, points: Mapping[str, Sequence[_Points]]) -> Iterator[Plot]:
    curves = (_curve(name, own) for name, own in list(points.items())[:_MOST_CURVES] if own)
    if drawable := [each for each in curves if sum(value is not None for value in each.mean) > 1]:
        yield Plot(title=title, curves=drawable)


def _starts(count: int, most: int) -> Array:
    """Where each of at most `most` nearly equal parts begins."""
    return np.unique(np.arange(most) * count // most) if count else np.zeros(0, int)


def _curve(name: str, of_ranks: Sequence[_Points]) -> Curve:
    iterations, values = (np.concatenate(each) for each in zip(*of_ranks, strict=True))
    order = np.argsort(iterations, kind="stable")
    iterations, values = iterations[order], np.where(np.isfinite(values), values, np.nan).astype(float)[order]
    distinct, places = np.unique(iterations, return_index=True)
    starts = places[_starts(len(distinct), _MOST_POINTS)]
    with np.errstate(all="ignore"):
        mean = np.add.reduceat(np.nan_to_num(values), starts) / np.add.reduceat(~np.isnan(values), starts, dtype=int)
    low, high = (_listed(each.reduceat(values, starts)) for each in (np.fmin, np.fmax))
    return Curve(name=name, iterations=iterations[starts].tolist(), mean=_listed(mean), low=low, high=high)


def _listed(values: Array) -> list[float | None]:
    return [float(f"{each:.6g}") if np.isfinite(each) else None for each in values.tolist()]


def _layer_map(history: History, kind: _Layers, harmed: Sequence[Reading]) -> LayerMap | None:
    series = history.series[kind]
    earlier = [each for each in series.iterations if not harmed or each < harmed[0].iteration]
    if not series.names or len(earlier) + len(harmed) < 2:
        return None
    columns, rows = _starts(len(earlier), _MOST_COLUMNS), _starts(len(series.names), _MOST_ROWS)
    last = np.full((len(harmed), len(series.names)), np.nan)
    for place, reading in enumerate(harmed):
        stats = reading.stats[reading.subjects.rows(kind)]
        sizes = np.where(stats_columns.non_finite(stats), np.inf, stats_columns.abs_max(stats))
        for name, size in zip(reading.subjects.names(kind), sizes, strict=True):
            if name in series.columns:
                last[place, series.columns[name]] = size
    cells = np.fmax.reduceat(np.vstack([np.fmax.reduceat(series.abs_max[: len(earlier)], columns), last]), rows, 1).T
    return LayerMap(
        kind=kind,
        rank=history.rank,
        layers=[series.names[row] for row in rows],
        iterations=[*(earlier[column] for column in columns), *(each.iteration for each in harmed)],
        values=list(map(_listed, cells)),
        non_finite=list(map(tuple, np.argwhere(np.isinf(cells)).tolist())),
    )

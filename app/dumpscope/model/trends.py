"""The records of a run's trends: its curves, the magnitudes of its layers, and the evidence of its findings."""

from typing import Literal

from dumpscope.model.base import Record


class Curve(Record):
    """A figure over iterations. A point covers all ranks and, in a long run, the iterations up to the next point."""

    name: str
    iterations: list[int]
    mean: list[float | None]
    """Null where there is no finite figure."""
    low: list[float | None]
    high: list[float | None]


class Plot(Record):
    """Curves that share an axis."""

    title: str
    curves: list[Curve]


class LayerMap(Record):
    """The largest magnitude of each layer's output, gradient or weight, over the iterations of one rank."""

    kind: Literal["output", "gradient", "weight"]
    rank: int
    layers: list[str]
    """In execution order. In a large model a row stands for several, and has the name of the first."""
    iterations: list[int]
    """The first of each column."""
    values: list[list[float | None]]
    """By layer and column."""
    non_finite: list[tuple[int, int]]
    """The row and column of each cell with NaN or Inf, from the origin's iteration on."""


class Trends(Record):
    """What the latest diagnosis of the whole dump has read. Each list is empty where the dump lacks its figures."""

    job: int | None = None
    """That diagnosis."""
    training: list[Plot] = []
    """The loss, the gradient norm and the learning rates."""
    layers: list[LayerMap] = []
    evidence: list[list[Plot]] = []
    """For each of that diagnosis's findings, and then each of its remarks."""

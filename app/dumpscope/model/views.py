"""The records of a tensor's or a slice's statistics, histogram, preview and values. Indices count within the slice."""

from typing import Any, Literal

from dumpscope.model.base import Number, Record
from dumpscope.model.tensors import Summary

Sought = Literal["min", "max", "non_finite"]


class Element(Record):
    """One value, with its index."""

    index: list[int]
    value: Number


class Found(Record):
    """The answer to a search among a tensor's values."""

    element: Element | None


class Stats(Summary):
    """The summary of a tensor or a slice, and where its first non-finite values are."""

    dtype: str
    shape: list[int]
    first_non_finite: list[Element]
    """Up to ten, in C order."""


class Histogram(Record):
    """A histogram of the finite values. A bin holds its lower edge, and the last one its upper edge too."""

    edges: list[float]
    counts: list[int]
    below_count: int
    """Finite values under the first edge."""
    above_count: int
    """Finite values over the last edge."""
    nan_count: int
    pos_inf_count: int
    neg_inf_count: int


class Preview(Record):
    """The values as a matrix, reduced to a grid in which no NaN, Inf or outlier is lost.

    The element at row `r` and column `c` of the matrix is number `r * width + c` of the values in C order.
    """

    shape: list[int]
    width: int
    """The length of the last axis, leaving out axes of length 1; for a vector, the length at which it was wrapped."""
    row_edges: list[int]
    """Cell `[i][j]` covers rows from `row_edges[i]` up to, but not including, `row_edges[i + 1]`."""
    column_edges: list[int]
    values: list[list[float | None]]
    """Each cell's finite value of largest magnitude, or null if it has none."""
    nan_counts: list[list[int]]
    pos_inf_counts: list[list[int]]
    neg_inf_counts: list[list[int]]


class Values(Record):
    """The values of a tensor or a slice, as JSON."""

    dtype: str
    shape: list[int]
    values: Any
    """Nested lists, or one value for a scalar. A complex value is `[real, imaginary]`, and a non-finite number
    is `"NaN"`, `"Infinity"` or `"-Infinity"`."""

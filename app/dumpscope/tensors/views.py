"""Statistics, a histogram and a preview of any selection, in bounded memory.

Values are seen as float64: bool as 0 and 1, and complex values by magnitude.
"""

import math
import operator
from collections.abc import Iterator, Sequence

import numpy as np

from dumpscope.errors import Invalid
from dumpscope.model.arrays import Array
from dumpscope.model.views import Element, Histogram, Preview, Sought, Stats
from dumpscope.tensors.accumulators import CHUNK, accumulate_chunks, finish, merge
from dumpscope.tensors.dtypes import as_float64
from dumpscope.tensors.reader import Reader
from dumpscope.tensors.slices import Selection
from dumpscope.tensors.stats import TensorStats

_MOST_NON_FINITE = 10
_LARGEST = float(np.finfo(np.float64).max)


def slice_stats(reader: Reader, selection: Selection) -> Stats:
    stats = _stats(reader, selection)
    fields = stats._asdict()
    non_finite = (stats.nan_count or 0) + (stats.pos_inf_count or 0) + (stats.neg_inf_count or 0)
    return Stats(
        count=fields.pop("size"),
        dtype=reader.encoding.dtype,
        shape=list(selection.shape),
        first_non_finite=_first_non_finite(reader, selection, min(non_finite, _MOST_NON_FINITE)),
        **fields,
    )


def histogram(reader: Reader, selection: Selection, bins: int, low: float | None, high: float | None) -> Histogram:
    """Equal bins from `low` to `high`, which default to the least and greatest finite value.

    A range with no room for the bins, such as a constant tensor's, is widened; with no finite value it is 0 to 1.
    """
    if bins < 1:
        raise Invalid(f"a histogram cannot have {bins} bins; ask for one or more")
    if any(end is not None and not math.isfinite(end) for end in (low, high)):
        raise Invalid("the ends of a histogram must be finite; leave one out to take it from the values")
    if low is not None and high is not None and low > high:
        raise Invalid(f"the histogram's low end {low} is above its high end {high}; swap them")
    if low is None or high is None:
        stats = _stats(reader, selection)
        minimum, maximum = (0.0, 1.0) if stats.min is None or stats.max is None else (stats.min, stats.max)
        if low is None:
            low = minimum if high is None else min(minimum, high)
        if high is None:
            high = max(maximum, low)

    edges = _edges(low, high, bins)
    # In sorted values, -Inf, those below, each bin, those above, +Inf and NaN lie between these marks.
    marks = np.array([-_LARGEST, *edges[:-1], math.nextafter(edges[-1], math.inf), math.inf, math.nan])
    before = np.zeros(len(marks), np.int64)
    for values in _floats(reader.unordered(selection.box)):
        before += np.searchsorted(np.sort(values), marks)
    neg_inf, below, *counts, above, pos_inf, nan = np.diff([0, *before.tolist(), math.prod(selection.shape)]).tolist()
    return Histogram(
        edges=edges.tolist(),
        counts=counts,
        below_count=below,
        above_count=above,
        nan_count=nan,
        pos_inf_count=pos_inf,
        neg_inf_count=neg_inf,
    )


def preview(reader: Reader, selection: Selection, rows: int, columns: int) -> Preview:
    """At most `rows` by `columns` cells. The last axis gives the columns, and a lone row or column is wrapped."""
    if rows < 1 or columns < 1:
        raise Invalid(f"a preview cannot have {rows} by {columns} cells; ask for one or more each way")
    width, row_edges, column_edges = _grid(selection, rows, columns)
    grid = len(row_edges) - 1, len(column_edges) - 1
    minimum, maximum = np.full(grid, np.nan), np.full(grid, np.nan)
    counts = np.zeros((3, *grid), np.int64)

    for row, column, tile in _tiles(_floats(reader.chunks(selection.box)), width):
        down, row_starts = _cells(row_edges, row, tile.shape[0])
        across, column_starts = _cells(column_edges, column, tile.shape[1])
        starts = row_starts, column_starts
        if not (finite := np.isfinite(tile)).all():
            for total, found in zip(counts, (np.isnan(tile), tile == np.inf, tile == -np.inf), strict=True):
                total[down, across] += _per_cell(np.add, found, starts)
            tile = np.where(finite, tile, np.nan)
        minimum[down, across] = np.fmin(minimum[down, across], _per_cell(np.fmin, tile, starts))
        maximum[down, across] = np.fmax(maximum[down, across], _per_cell(np.fmax, tile, starts))

    values = np.where(maximum >= -minimum, maximum, minimum).astype(object)
    values[np.isnan(maximum)] = None
    return Preview(
        shape=list(selection.shape),
        width=width,
        row_edges=row_edges.tolist(),
        column_edges=column_edges.tolist(),
        values=values.tolist(),
        nan_counts=counts[0].tolist(),
        pos_inf_counts=counts[1].tolist(),
        neg_inf_counts=counts[2].tolist(),
    )


def find(reader: Reader, selection: Selection, sought: Sought, after: Sequence[int] | None) -> Element | None:
    """The first least or greatest finite value; or the next NaN or Inf after an index, going on from the start."""
    if after and (len(after) != len(selection.shape) or any(map(operator.ge, after, selection.shape))):
        raise Invalid(f"the index {list(after)} is outside the shape {list(selection.shape)}; give one within it")
    start = int(np.ravel_multi_index(tuple(after), selection.shape)) + 1 if after else 0
    best: tuple[int, float] | None = None
    position, sign = 0, -1 if sought == "min" else 1
    for values in _floats(reader.chunks(selection.box)):
        finite = np.isfinite(values)
        if sought == "non_finite" and len(bad := np.flatnonzero(~finite)):
            best = best or (position + int(bad[0]), values[bad[0]])
            for at in bad[bad + position >= start][:1].tolist():
                return _element(selection, position + at, values[at])
        elif sought != "non_finite" and finite.any():
            at = int(np.where(finite, sign * values, -np.inf).argmax())
            if best is None or sign * values[at] > sign * best[1]:
                best = position + at, values[at]
        position += len(values)
    return _element(selection, *best) if best else None


def find_in_cell(reader: Reader, selection: Selection, rows: int, columns: int, cell: Sequence[int]) -> Element | None:
    """What a cell of the preview shows: its first NaN or Inf, or else its value of largest magnitude."""
    width, row_edges, column_edges = _grid(selection, rows, columns)
    if len(cell) != 2 or cell[0] >= len(row_edges) - 1 or cell[1] >= len(column_edges) - 1:
        raise Invalid(f"the preview has no cell {list(cell)}; give one of its rows and one of its columns")
    (top, bottom), (left, right) = row_edges[cell[0] : cell[0] + 2], column_edges[cell[1] : cell[1] + 2]
    best: tuple[int, float] | None = None
    for row, column, tile in _tiles(_floats(reader.chunks(selection.box)), width):
        if row >= bottom:
            break
        down, across = max(top - row, 0), max(left - column, 0)
        if (part := tile[down : bottom - row, across : max(right - column, 0)]).size:
            sizes = np.where(np.isfinite(part), np.abs(part), np.inf)
            i, j = np.unravel_index(sizes.argmax(), part.shape)
            if best is None or sizes[i, j] > abs(best[1]):
                best = int((row + down + i) * width + column + across + j), float(part[i, j])
            if math.isinf(sizes[i, j]):
                break
    return _element(selection, *best) if best else None


def _element(selection: Selection, position: int, value: float) -> Element:
    return Element(index=[int(each) for each in np.unravel_index(position, selection.shape)], value=float(value))


def _grid(selection: Selection, rows: int, columns: int) -> tuple[int, Array, Array]:
    """A preview's width, and the edges of its rows and columns."""
    size, width = math.prod(selection.shape), _width(selection.shape, rows, columns)
    return width, _even_edges(-(-size // width) if size else 0, rows), _even_edges(width, columns)


def _stats(reader: Reader, selection: Selection) -> TensorStats:
    return finish(merge([accumulate_chunks(reader.unordered(selection.box))]))[0]


def _floats(chunks: Iterator[Array]) -> Iterator[Array]:
    for chunk in chunks:
        for start in range(0, len(chunk), CHUNK):
            yield as_float64(chunk[start : start + CHUNK])


def _first_non_finite(reader: Reader, selection: Selection, wanted: int) -> list[Element]:
    found: list[Element] = []
    chunks = _floats(reader.chunks(selection.box))
    position = 0
    while len(found) < wanted:
        values = next(chunks)
        for at in np.flatnonzero(~np.isfinite(values))[: wanted - len(found)]:
            found.append(_element(selection, position + at, values[at]))
        position += len(values)
    return found


def _edges(low: float, high: float, bins: int) -> Array:
    room = 2 * bins * math.ulp(max(abs(low), abs(high)))
    if high - low < room:
        margin = max(room, 0.5) if low == high else room
        low, high = max(low - margin, -_LARGEST), min(high + margin, _LARGEST)
    scale = 4 if high - low > _LARGEST / 2 else 1  # the span itself may overflow
    with np.errstate(over="ignore"):
        edges = np.minimum(np.linspace(low / scale, high / scale, bins + 1) * scale, high)
    edges[0], edges[-1] = low, high
    return edges


def _width(shape: tuple[int, ...], rows: int, columns: int) -> int:
    size = math.prod(shape)
    if size == 0 or sum(length > 1 for length in shape) < 2:
        # Whole multiples of the columns keep the cells equal, and near the grid's proportions.
        return size if size <= columns else columns * math.ceil(math.sqrt(size / (rows * columns)))
    return next(length for length in reversed(shape) if length > 1)


def _even_edges(length: int, most_cells: int) -> Array:
    cells = min(length, most_cells)
    return np.array([length * cell // max(cells, 1) for cell in range(cells + 1)])


def _tiles(chunks: Iterator[Array], width: int) -> Iterator[tuple[int, int, Array]]:
    """Flat chunks as rectangles of the matrix, each with its first row and column."""
    position = 0
    for values in chunks:
        while len(values):
            row, column = divmod(position, width)
            across = min(width - column, len(values))
            length = len(values) // width * width if across == width else across
            yield row, column, values[:length].reshape(-1, across)
            values = values[length:]
            position += length


def _cells(edges: Array, start: int, length: int) -> tuple[slice, Array]:
    """The cells that `length` indices from `start` fall in, and where each cell begins among those indices."""
    cells = slice(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, start + length))
    return cells, np.maximum(edges[cells] - start, 0)


def _per_cell(reduction: np.ufunc, tile: Array, starts: tuple[Array, Array]) -> Array:
    rows = [reduction.reduce(band) for band in np.split(tile, starts[0][1:])]
    return reduction.reduceat(np.array(rows), starts[1], axis=1)

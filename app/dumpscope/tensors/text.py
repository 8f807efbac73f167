"""Renders a tensor as text for a person. Only what is shown is read, and the text is short whatever the shape."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dumpscope.errors import Invalid
from dumpscope.model.arrays import Array
from dumpscope.tensors.reader import Reader
from dumpscope.tensors.sequence_offsets import group_bounds
from dumpscope.tensors.slices import Selection

EDGE_ITEMS = 4
_MOST_EDGE_ITEMS = 50
_MOST_VALUES = 20_000
_GAP = "..."


class _Row(NamedTuple):
    indent: str
    label: str
    cells: list[str]


def render(
    reader: Reader,
    selection: Selection,
    sequences: Array | None = None,
    subsequences: Array | None = None,
    edge_items: int = EDGE_ITEMS,
) -> str:
    """A line with dtype and shape, then the values: `edge_items` at each end of a long axis, and `*NaN*` for a NaN.

    Rows are labelled with their indices in the selection. Start offsets group the first axis.
    """
    if not 1 <= edge_items <= _MOST_EDGE_ITEMS:
        raise Invalid(f"cannot show {edge_items} items at each edge; ask for 1 to {_MOST_EDGE_ITEMS}")
    if sequences is None and subsequences is not None:
        raise Invalid("sub-sequence offsets need the sequence offsets too; give both, or give these as the sequences")
    if sequences is not None and not selection.shape:
        raise Invalid("a scalar has no rows for offsets to group; leave them out, or slice less")
    levels = [] if sequences is None else group_bounds(selection.shape[0], sequences, subsequences)
    printer = _Printer(reader, selection, edge_items, len(levels))
    if levels:
        lines = list(printer.groups(levels, range(len(levels[0]) - 1), ""))
    else:
        lines = list(printer.rows(range(selection.shape[0] if selection.shape else 1), ""))
    return "\n".join([f"{reader.encoding.dtype} {list(selection.shape)}", *_aligned(lines)]) + "\n"


class _Printer:
    def __init__(self, reader: Reader, selection: Selection, edge_items: int, levels: int) -> None:
        self._reader = reader
        self._box = selection.box
        self._shape = shape = selection.shape or (1,)
        self._edge = edge_items
        # A vector or a column of integers is a list of ids, and is read best on one line.
        self._inline = len(shape) == 1 or (reader.dtype.kind in "iu" and math.prod(shape[1:]) == 1)
        # Each level of grouping multiplies what is shown, as an axis does.
        axes = levels + (1 if self._inline else 2)
        while (2 * self._edge + 1) ** axes * (1 if self._inline else 2) > _MOST_VALUES:
            self._edge -= 1

    def groups(self, levels: list[Array], groups: range, indent: str) -> Iterator[str | _Row]:
        bounds, *inner = levels
        kind = "sub-sequence" if indent else "sequence"
        if not groups and not indent:
            yield "(empty)"
        for part, shown in enumerate(_ends(groups, self._edge)):
            if part:
                yield f"{indent}{_GAP} {len(groups) - 2 * self._edge:,} more {kind}s"
            for group in shown:
                members = range(bounds[group], bounds[group + 1])
                start, stop = (inner[0][members.start], inner[0][members.stop]) if inner else bounds[group : group + 2]
                yield f"{indent}{kind} {group - groups.start}: rows {start}:{stop}"
                if inner:
                    yield from self.groups(inner, members, indent + "  ")
                else:
                    yield from self.rows(members, indent + "  ")

    def rows(self, first_axis: range, indent: str) -> Iterator[str | _Row]:
        """All but the last axis are folded into rows, so that many axes cannot multiply the text."""
        if not first_axis or 0 in self._shape:
            yield f"{indent}(empty)"
            return
        if self._inline:
            yield indent + " ".join(self._cells(first_axis, 2 * self._edge))
            return
        *leading, width = self._shape
        between = math.prod(leading[1:])
        rows = range(first_axis.start * between, first_axis.stop * between)
        for part, shown in enumerate(_ends(rows, self._edge * min(len(leading), 2))):
            if part:
                yield f"{indent}{_GAP} {len(rows) - 2 * len(shown):,} more rows"
            for row in shown:
                cells = self._cells(range(row * width, (row + 1) * width), self._edge)
                yield _Row(indent, str(_unravel(row, tuple(leading))), cells)

    def _cells(self, positions: range, edge: int) -> list[str]:
        cells = []
        for part, shown in enumerate(_ends(positions, edge)):
            if part:
                cells.append(_GAP)
            cells += [self._cell(position) for position in shown]
        return cells

    def _cell(self, position: int) -> str:
        """The text of the element at this position in C order. Axes of length 1 do not affect the position."""
        index = _unravel(position, tuple(map(len, self._box)))
        value = self._reader.read(tuple(axis[i : i + 1] for axis, i in zip(self._box, index, strict=True))).item()
        if isinstance(value, complex):
            imaginary = _number(value.imag)
            return f"{_number(value.real)}{'' if imaginary[0] == '-' else '+'}{imaginary}j"
        return _number(value) if isinstance(value, float) else str(value)


def _number(value: float) -> str:
    if math.isfinite(value):
        return f"{value:.6g}"
    if math.isnan(value):
        return "*NaN*"
    return "*+Inf*" if value > 0 else "*-Inf*"


def _ends(indices: range, edge: int) -> list[range]:
    """All the indices, or those at both ends when a gap would hide more than one."""
    return [indices] if len(indices) <= 2 * edge + 1 else [indices[:edge], indices[-edge:]]


def _unravel(position: int, shape: tuple[int, ...]) -> list[int]:
    return [int(index) for index in np.unravel_index(position, shape)]


def _aligned(lines: list[str | _Row]) -> Iterator[str]:
    rows = [line for line in lines if isinstance(line, _Row)]
    label_width = max((len(row.label) for row in rows), default=0)
    widths = [max(map(len, column)) for column in zip(*(row.cells for row in rows), strict=True)]
    for line in lines:
        if isinstance(line, _Row):
            yield line.indent + "  ".join([line.label.ljust(label_width), *map(str.rjust, line.cells, widths)])
        else:
            yield line

"""Reads `statistic.csv` and CANN's file for each operator: one row of recorded figures for each tensor."""

import math
import re
import zlib
from typing import NamedTuple

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.mindspore.csv_files import read_text, rows_of
from dumpscope.formats.mindspore.file_names import (
    IO,
    NO_TYPE,
    OP_TYPES,
    FileName,
    dtype_named,
    is_number,
    layout_named,
    storable,
)
from dumpscope.formats.shapes import checked_shape
from dumpscope.formats.signs import proven_signs
from dumpscope.model.wording import counted
from dumpscope.storage.files import Files
from dumpscope.tensors.encoding import Encoding
from dumpscope.tensors.stats import TensorStats

STATISTICS = "statistic.csv"

_OF_OPERATOR = ("op type", "op name", "timestamp")
_OF_TENSOR = ("io", "slot", "data type", "shape")
_SYNONYMS = {"input/output": "io", "index": "slot", "l2norm": "l2norm value"}
_UNKNOWN = ("", "null", "none", "n/a", "na")
# CANN writes `2x3`, and `-` where it has no axes.
_SHAPE = re.compile(r"[(\[][0-9, ]*[)\]]|[0-9]+(?:x[0-9]+)*|-")
_LENGTH = re.compile(r"[0-9]+")
_EXACT_TYPES = ("bool", "int", "uint")
# A fixed number of decimals prints 1e-9 so too.
_ROUNDED_ZERO = re.compile(r"[-+]?0\.00+")

# A row's checksum is the version of its hits, so this text must not follow a rename: they would be stored twice.
_SPELLING = (
    "(Encoding(dtype={!r}, shape={}, layout={!r}, big_endian={}, axes={}, inflate_skip={}), Figures(size={}, "
    "has_nan={}, has_pos_inf={}, has_neg_inf={}, nan_count={}, pos_inf_count={}, neg_inf_count={}, zero_count={}, "
    "negative_count={}, positive_count={}, min={}, max={}, mean={}, abs_mean={}, sd={}, l2_norm={}))"
)

Cells = dict[str, str]


class Row(NamedTuple):
    """One tensor's row of statistics."""

    name: FileName
    encoding: Encoding
    stats: TensorStats
    checksum: int


def read_statistics(files: Files, path: str, operator: FileName | None = None) -> tuple[list[Row], Unreadable | None]:
    """The rows that can be used, and what is wrong with the others.

    `operator` is the file's name where that gives the operator, in place of each row.
    """
    required, marker = (_OF_TENSOR, "Data Type") if operator else (_OF_OPERATOR + _OF_TENSOR, "Op Name")
    rows: list[Row] = []
    faults: list[str] = []
    header: list[str] = []
    try:
        text = read_text(files, path)
        finished = text[: max(text.rfind("\n"), text.rfind("\r")) + 1]
        for line, cells in rows_of(finished):
            # A second run into the same folder can repeat the header, with other columns.
            if marker.lower() in (lowered := [cell.lower() for cell in cells]):
                header = _checked_header(lowered, required)
            elif header:
                try:
                    rows.append(_row(_by_column(header, cells), operator))
                except Unreadable as error:
                    faults.append(f"line {line}: {error}")
            elif len(cells) >= len(required) and all(cells[: len(required)]):
                break
        if not header and finished.strip():
            raise Unreadable(f"it does not start with a header that has the column `{marker}`; restore the original")
    except Unreadable as error:
        return _given(rows), error
    is_empty, rows = not rows, _given(rows)
    if faults:
        return rows, Unreadable(f"{len(faults):,} of its rows cannot be used; the first is {faults[0]}")
    if not header or text[len(finished) :].strip():
        return rows, Incomplete(
            "its last line has no line end, so it may be half written and was left out; if it is whole, add one"
        )
    if operator and is_empty:
        return rows, Incomplete("it has a header and no row; its writer was probably stopped")
    return rows, None


def _given(rows: list[Row]) -> list[Row]:
    """Leaves out the optional inputs that were not given."""
    return [row for row in rows if row.encoding.dtype != NO_TYPE or row.stats.size]


def _checked_header(cells: list[str], required: tuple[str, ...]) -> list[str]:
    header = [cell if _SYNONYMS.get(cell) in cells else _SYNONYMS.get(cell, cell) for cell in cells]
    while not header[-1]:
        header.pop()
    if missing := [column for column in required if column not in header]:
        raise Unreadable(f"its header lacks the column `{missing[0]}`; restore the original")
    if len(set(header) - {""}) < len(header) - header.count(""):
        raise Unreadable("its header names a column twice; restore the original")
    return header


def _by_column(header: list[str], values: list[str]) -> Cells:
    # With checksums, msprobe writes `(2,3)` and no quotes.
    start = header.index("shape")
    if len(values) > len(header) and values[start].startswith("(") and not values[start].endswith(")"):
        end = next((at for at in range(start, len(values)) if values[at].endswith(")")), start) + 1
        values[start:end] = [",".join(values[start:end])]
    if len(values) < len(header) or any(values[len(header) :]):
        raise Unreadable(f"it has {counted(len(values), 'cell')} for {len(header)} columns; restore the original")
    return dict(zip(header, values, strict=False))


def _row(cells: Cells, operator: FileName | None) -> Row:
    io, slot = IO.get(cells["io"].lower()), _count(cells, "slot")
    if io is None:
        raise _unexpected(cells, "io", "input or output")
    if slot is None:
        raise Unreadable("its slot is empty; restore the original")
    name = FileName(*(operator[:5] if operator else _operator(cells)), io, str(slot))
    encoding = Encoding(dtype_named(cells["data type"]), _shape(cells), layout_named(cells.get("format") or "ND"))
    stats = _with_proven_signs(_figures(cells, encoding), cells, encoding.dtype)
    return Row(name, encoding, stats, zlib.crc32(_SPELLING.format(*encoding[:6], *stats).encode()))


def _operator(cells: Cells) -> tuple[str, str, int, int, int]:
    """The first fields of a `FileName`."""
    op_type, timestamp = cells["op type"], _count(cells, "timestamp")
    if timestamp is None or not cells["op name"]:
        raise Unreadable("its name or timestamp is empty; restore the original")
    task, stream = _count(cells, "task id") or 0, _count(cells, "stream id") or 0
    return OP_TYPES.get(op_type, op_type), cells["op name"], task, stream, timestamp


def _shape(cells: Cells) -> tuple[int, ...]:
    if not _SHAPE.fullmatch(cells["shape"]):
        raise _unexpected(cells, "shape", "a shape like (2,3) or 2x3")
    lengths = tuple(map(storable, _LENGTH.findall(cells["shape"])))
    if not lengths and cells.get("data size") == "0":  # not a scalar, which has one value
        return (0,)
    return checked_shape(lengths)


def _figures(cells: Cells, encoding: Encoding) -> TensorStats:
    size = encoding.size and (_count(cells, "count") or encoding.size)
    counts = [_count(cells, f"{kind} count") for kind in ("nan", "positive inf", "negative inf")]
    signs = [_count(cells, f"{kind} count") for kind in ("zero", "negative zero", "positive zero")]
    # For an empty tensor, CANN prints whatever lies at its address.
    recorded = [_number(cells, f"{kind} value") if size else None for kind in ("min", "max", "avg", "l2norm")]
    if size == 0 or encoding.dtype.startswith(_EXACT_TYPES):
        counts = [count or 0 for count in counts]
    has_nan, has_pos_inf, has_neg_inf = (
        proven if count is None else count > 0 or bool(proven)
        for count, proven in zip(counts, _proven(*recorded), strict=True)
    )
    nan_count, pos_inf_count, neg_inf_count = counts
    zero_count, negative_count, positive_count = signs
    any_finite = sum(count or 0 for count in counts) < size
    low, high, mean, norm = (
        figure if any_finite and figure is not None and math.isfinite(figure) else None for figure in recorded
    )
    return TensorStats(
        size,
        has_nan,
        has_pos_inf,
        has_neg_inf,
        nan_count,
        pos_inf_count,
        neg_inf_count,
        zero_count,
        negative_count,
        positive_count,
        min=low,
        max=high,
        mean=mean,
        l2_norm=norm,
    )


def _with_proven_signs(stats: TensorStats, cells: Cells, dtype: str) -> TensorStats:
    if dtype.startswith("complex"):
        return stats
    nan_count = 0 if stats.has_nan is False else stats.nan_count
    count = stats.size - nan_count if stats.has_inf is False and nan_count is not None else None
    rounded = any(_ROUNDED_ZERO.fullmatch(cells.get(column, "")) for column in ("min value", "max value"))
    proven = proven_signs(
        count,
        None if stats.has_neg_inf else stats.min,
        None if stats.has_pos_inf else stats.max,
        zero_is_exact=dtype.startswith(_EXACT_TYPES) or not rounded,
    )
    recorded = stats.zero_count, stats.negative_count, stats.positive_count
    zeros, negatives, positives = (
        derived if given is None else given for given, derived in zip(recorded, proven, strict=True)
    )
    return stats._replace(zero_count=zeros, negative_count=negatives, positive_count=positives)


def _proven(
    low: float | None, high: float | None, mean: float | None, norm: float | None
) -> tuple[bool | None, bool | None, bool | None]:
    """What figures that were taken over all values prove about NaN, +Inf and -Inf."""
    extremes = [figure for figure in (low, high) if figure is not None]
    sums = [figure for figure in (mean, norm) if figure is not None]
    infinities = [figure for figure in extremes if math.isinf(figure)]
    if any(map(math.isnan, extremes)):
        return True, math.inf in infinities or None, -math.inf in infinities or None
    has_nan = None
    if sums and not any(map(math.isnan, sums)):
        has_nan = False
    elif norm is not None and math.isnan(norm) and len(extremes) == 2 and not infinities:
        has_nan = True
    # An infinite sum proves nothing, since finite values can overflow it.
    all_finite = not infinities and any(map(math.isfinite, sums))

    def holds(infinity: float, extreme: float | None) -> bool | None:
        if infinity in infinities:
            return True
        return False if extreme is not None or all_finite else None

    return has_nan, holds(math.inf, high), holds(-math.inf, low)


def _count(cells: Cells, column: str) -> int | None:
    text = cells.get(column, "")
    if text.lower() in _UNKNOWN:
        return None
    if not is_number(digits := text.removesuffix(".0")):
        raise _unexpected(cells, column, "a whole number with all its digits")
    return storable(digits)


def _number(cells: Cells, column: str) -> float | None:
    text = cells.get(column, "").lower()
    try:
        return None if text in _UNKNOWN else float({"true": "1", "false": "0"}.get(text, text))
    except ValueError:
        raise _unexpected(cells, column, "a number like -1.5e3") from None


def _unexpected(cells: Cells, column: str, expected: str) -> Unreadable:
    return Unreadable(
        f"`{column}` is {cells[column][:40]!r} and not {expected}; if a spreadsheet saved it, restore the original"
    )

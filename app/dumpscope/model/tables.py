"""Lays records out as the rows of a table, for CSV files and data frames."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

from pydantic import BaseModel

#: Excel reads a CSV file as UTF-8 only after it.
BYTE_ORDER_MARK = "\ufeff"

_FORMULA_STARTS = ("=", "+", "-", "@")
# Their fields are what a table is made for, so they keep their own names.
_UNPREFIXED = ("summary", "metrics")


class Column(NamedTuple):
    """One field of a record, or of a record within it."""

    name: str
    path: tuple[str, ...]
    kind: Any
    """The field's type, without its None."""

    def cell(self, record: BaseModel) -> Any:
        value: Any = record
        for name in self.path:
            if (value := getattr(value, name)) is None:
                break
        return value


def columns_of(kind: type[BaseModel]) -> list[Column]:
    """A record within the record gives a column for each of its own fields, such as `tensor_node`."""
    return list(_columns(kind, (), ""))


def _columns(record: type[BaseModel], path: tuple[str, ...], prefix: str) -> Iterator[Column]:
    for name, field in record.model_fields.items():
        kind = _plain_type(field.annotation)
        if isinstance(kind, type) and issubclass(kind, BaseModel):
            yield from _columns(kind, (*path, name), prefix if name in _UNPREFIXED else f"{prefix}{name}_")
        else:
            yield Column(prefix + name, (*path, name), kind)


def _plain_type(annotation: Any) -> Any:
    origin, members = get_origin(annotation), [each for each in get_args(annotation) if each is not NoneType]
    is_wrapper = origin is Annotated or (origin in (Union, UnionType) and len(members) == 1)
    return _plain_type(members[0]) if is_wrapper else annotation


def csv_lines(rows: Iterable[Sequence[object]]) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([_as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue()


def csv_heading(kind: type[BaseModel]) -> str:
    return csv_lines([[column.name for column in columns_of(kind)]])


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running a name as a formula."""
    runs = cell.lstrip().startswith(_FORMULA_STARTS) or cell.startswith(("\t", "\r", "\n"))
    return f"'{cell}" if runs else cell

"""Statements over many rows at once.

The sqlite3 module gives up the interpreter lock at every row and must then win it back from busy threads,
so these do as much as they can in one step.
"""

import json
import sqlite3
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any, cast

from pydantic_core import from_json, to_json
from sqlalchemy import ColumnElement, Connection, Table, exists, func, literal_column, or_, select, true

from dumpscope.model.select import Spans

# Few sizes, so that SQLite keeps each statement prepared.
_ROWS_PER_STATEMENT = (512, 256, 128, 32, 8, 1)
_MOST_INLINE_SPANS = 16

# It changes no result, but spares sqlite3 a slow search for an adapter at each flag of each summary.
sqlite3.register_adapter(bool, int)


def driver(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def insert_rows(connection: Connection, table: Table, columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    # OR FAIL spares SQLite a journal for undoing the one statement; a failure undoes the whole write anyway.
    head = f"INSERT OR FAIL INTO {table.name} ({', '.join(columns)}) VALUES "
    marks = f"({', '.join('?' * len(columns))})"
    start = 0
    for count in _ROWS_PER_STATEMENT:
        while start + count <= len(rows):
            values = tuple(chain.from_iterable(rows[start : start + count]))
            connection.exec_driver_sql(head + ", ".join([marks] * count), values)
            start += count


def last_id(connection: Connection, table: Table) -> int:
    """The highest id ever given out, whether or not its row is left."""
    row = driver(connection).execute("SELECT seq FROM sqlite_sequence WHERE name = ?", (table.name,)).fetchone()
    return int(row[0]) if row else 0


def among(column: ColumnElement[Any], values: Iterable[int | str]) -> ColumnElement[bool]:
    """`IN`, for any number of values."""
    return column.in_(select(literal_column("value")).select_from(func.json_each(to_json(list(values)).decode())))


def in_spans(column: ColumnElement[Any], spans: Spans | None) -> ColumnElement[bool]:
    if spans is None:
        return true()
    if 0 < len(spans) <= _MOST_INLINE_SPANS:
        return or_(*(column == low if low == high else column.between(low, high) for low, high in spans))
    each = func.json_each(json.dumps([span for span in spans if span[0] < span[1]])).table_valued("value")
    ranges = exists().where(
        column.between(func.json_extract(each.c.value, "$[0]"), func.json_extract(each.c.value, "$[1]"))
    )
    return among(column, (low for low, high in spans if low == high)) | ranges.correlate_except(each)


def as_json_rows(connection: Connection, query: Any) -> list[Any]:
    """A query's rows, in no certain order. For integers and text only: SQLite's JSON rounds floats."""
    rows = query.subquery()
    return cast(list[Any], from_json(connection.scalar(select(func.json_group_array(func.json_array(*rows.c))))))

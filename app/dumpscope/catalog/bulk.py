"""Helpers for SQL statements that insert or fetch many rows at once.

The sqlite3 module gives up the interpreter lock at every row and must then win it back from busy threads,
so these do as much as they can in one step. Building a statement takes longer than running it for a few hundred rows,
so those that every batch runs are built once, with a `bindparam` for each value.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, Literal, cast

from pydantic_core import from_json, to_json
from sqlalchemy import (
    BindParameter,
    ColumnElement,
    Connection,
    Table,
    Text,
    TypeDecorator,
    exists,
    func,
    insert,
    literal_column,
    or_,
    select,
    true,
    type_coerce,
)

from dumpscope.model.select import Spans

#: FAIL spares SQLite a journal for undoing the one statement; a failure undoes the whole write anyway.
Conflict = Literal["FAIL", "IGNORE"]
#: Takes a connection, and the values of its query's parameters by name.
Fetch = Callable[..., list[Any]]

# Few sizes, so that SQLite keeps each statement prepared.
_ROWS_PER_STATEMENT = (512, 256, 128, 32, 8, 1)
_MOST_INLINE_SPANS = 16


def driver(connection: Connection) -> sqlite3.Connection:
    return cast(sqlite3.Connection, connection.connection.driver_connection)


def insert_one(connection: Connection, table: Table, row: Mapping[str, Any]) -> int:
    """Returns the new row's id."""
    return connection.execute(insert(table), row).lastrowid


def insert_rows(
    connection: Connection,
    table: Table,
    columns: Sequence[str],
    rows: Sequence[Sequence[Any]],
    on_conflict: Conflict = "FAIL",
    **shared: Any,
) -> None:
    """`shared` are further columns, each with its value in all the rows."""
    _insert(connection, table, columns, list(chain.from_iterable(rows)), shared, on_conflict)


def insert_columns(
    connection: Connection,
    table: Table,
    columns: Mapping[str, Sequence[Any]],
    usual: Mapping[str, Any] | None = None,
    **shared: Any,
) -> None:
    """If every row has all the `usual` values, those are bound once: seeing that costs less than binding each."""
    if usual and all(columns[name].count(value) == len(columns[name]) for name, value in usual.items()):
        shared |= usual
        columns = {name: column for name, column in columns.items() if name not in usual}
    values: list[Any] = [None] * sum(map(len, columns.values()))
    for place, column in enumerate(columns.values()):
        values[place :: len(columns)] = column
    _insert(connection, table, list(columns), values, shared, "FAIL")


def _insert(
    connection: Connection,
    table: Table,
    columns: Sequence[str],
    values: list[Any],
    shared: dict[str, Any],
    on_conflict: Conflict,
) -> None:
    head = f"INSERT OR {on_conflict} INTO {table.name} ({', '.join((*shared, *columns))}) SELECT {'?, ' * len(shared)}*"
    marks = f"({', '.join('?' * len(columns))})"
    # Before 3.32, SQLite takes only 999 values in a statement.
    room = driver(connection).getlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER) - len(shared)
    start = 0
    for count in (count for count in _ROWS_PER_STATEMENT if count * len(columns) <= room):
        while (stop := start + count * len(columns)) <= len(values):
            statement = f"{head} FROM (VALUES {', '.join([marks] * count)})"
            connection.exec_driver_sql(statement, (*shared.values(), *values[start:stop]))
            start = stop


def last_id(connection: Connection, table: Table) -> int:
    """The highest id ever given out, whether or not its row is left."""
    row = connection.exec_driver_sql("SELECT seq FROM sqlite_sequence WHERE name = ?", (table.name,)).first()
    return int(row[0]) if row else 0


def reserve_ids(connection: Connection, table: Table, count: int) -> int:
    """Keeps SQLite from giving out the next `count` ids, and returns the first of them."""
    first = last_id(connection, table) + 1
    connection.exec_driver_sql("DELETE FROM sqlite_sequence WHERE name = ?", (table.name,))
    connection.exec_driver_sql("INSERT INTO sqlite_sequence VALUES (?, ?)", (table.name, first + count - 1))
    return first


class _JsonList(TypeDecorator[Any]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: object) -> str:
        return to_json(list(value)).decode()


def among(column: ColumnElement[Any], values: Iterable[int | str] | BindParameter[Any]) -> ColumnElement[bool]:
    """`IN`, for any number of values."""
    listed = type_coerce(values if isinstance(values, BindParameter) else list(values), _JsonList)
    return column.in_(select(literal_column("value")).select_from(func.json_each(listed)))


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


def json_rows(query: Any) -> Fetch:
    """Fetches a query's rows, in no certain order. SQLite's JSON rounds floats, so pass those through `exact`."""
    statement = select(func.json_group_array(func.json_array(*query.subquery().c)))
    return lambda connection, **parameters: from_json(connection.scalar(statement, parameters))


def exact(*columns: ColumnElement[Any]) -> ColumnElement[str]:
    """The columns' floats as the text of one JSON list, with all their digits."""
    return func.exact_floats(*columns)


def add_functions(connection: sqlite3.Connection, _: object) -> None:
    connection.create_function("exact_floats", -1, lambda *floats: to_json(floats).decode(), deterministic=True)

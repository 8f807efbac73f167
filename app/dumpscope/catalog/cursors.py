"""Keyset paging: a cursor is the sort key of a page's last row."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Connection, Row, Select, tuple_

from dumpscope.catalog import schema
from dumpscope.catalog.bulk import last_id
from dumpscope.errors import Invalid
from dumpscope.model.base import Page

Item = TypeVar("Item")


class Paging(NamedTuple):
    """Which page of a list is asked for."""

    limit: int
    cursor: str | None = None

    def after(self, length: int) -> tuple[int, ...] | None:
        """The cursor's numbers, of which this list's cursors have `length`."""
        if not self.cursor:
            return None
        try:
            numbers = tuple(int(part) for part in self.cursor.split("_"))
        except ValueError:
            numbers = ()
        if len(numbers) != length or any(abs(number) >= 2**63 for number in numbers):
            raise Invalid("That cursor is not from this list. Pass a page's `next`, or leave it out to start over.")
        return numbers


def page(
    connection: Connection,
    query: Select[*tuple[Any, ...]],
    order: Sequence[ColumnElement[Any]],
    paging: Paging,
    convert: Callable[[Sequence[Row[*tuple[Any, ...]]]], list[Item]],
    positioned: bool = False,
) -> Page[Item]:
    """One page of `query` by the integer columns `order`, which are added at the end of each row.

    A query that is `positioned` starts after the cursor already, in a way that suits its index.
    """
    if not positioned and (after := paging.after(len(order))):
        query = query.where(tuple_(*order) > after)
    keyed = query.add_columns(*(column.label(f"key_{index}") for index, column in enumerate(order)))
    rows = connection.execute(keyed.order_by(*order).limit(paging.limit + 1)).all()
    more = len(rows) > paging.limit
    cursor = "_".join(map(str, rows[paging.limit - 1][-len(order) :])) if more else None
    items = convert(rows[: paging.limit])
    return Page.model_construct(items=items, next=cursor, seq=last_id(connection, schema.events))

"""The rows of a comparison. Each keeps the ids of its tensors, whose records are looked up when it is read."""

import json
from array import array
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, and_, delete, func, or_, select

from dumpscope.catalog import schema, tensors
from dumpscope.catalog.bulk import among, in_spans, insert_rows, last_id
from dumpscope.catalog.cursors import Paging
from dumpscope.errors import Invalid
from dumpscope.model.base import Page
from dumpscope.model.comparison import Pair, PairSort, PairStatus
from dumpscope.model.select import Spans

_c = schema.pairs.c
_METRICS = ("max_abs_error", "max_rel_error", "rel_l2_error", "cosine", "within_tolerance")
_ROWS = select(_c.id, _c.left_tensor, _c.right_tensor, _c.detail)


class NewPair(NamedTuple):
    left: int | None
    right: int | None
    pair: Pair
    """Its id and its tensors are not kept."""


class PairFilter(NamedTuple):
    job: int
    statuses: Collection[PairStatus]
    """Empty for all."""
    sort: PairSort
    descending: bool
    iterations: Spans | None
    ranks: Spans | None


def add(connection: Connection, job: int, found: Sequence[NewPair]) -> int:
    """Returns an id that none of the job's rows so far exceeds."""
    rows = [
        (
            *(job, left, right, pair.status),
            pair.model_dump_json(exclude={"id", "left", "right"}, exclude_none=True),
            *(getattr(pair.metrics, name, None) for name in _METRICS),
        )
        for left, right, pair in found
    ]
    insert_rows(connection, schema.pairs, ("job", "left_tensor", "right_tensor", "status", "detail", *_METRICS), rows)
    return last_id(connection, schema.pairs)


def drop_after(connection: Connection, job: int, last: int) -> None:
    connection.execute(delete(schema.pairs).where(_c.job == job, _c.id > last))


def listing(connection: Connection, wanted: PairFilter, paging: Paging) -> Page[Pair]:
    """The cursor is the id of a page's last row, so no float has to survive the trip through text."""
    query = _ordered(_ROWS, wanted)
    if after := paging.after(1):
        query = query.where(_beyond(connection, wanted, after[0]))
    rows = connection.execute(query.limit(paging.limit + 1)).all()
    cursor = str(rows[paging.limit - 1][0]) if len(rows) > paging.limit else None
    items = _records(connection, rows[: paging.limit])
    return Page.model_construct(items=items, next=cursor, seq=last_id(connection, schema.events))


def ids(connection: Connection, wanted: PairFilter) -> Sequence[int]:
    """All that pass, sorted once, at eight bytes each."""
    return array("q", connection.scalars(_ordered(select(_c.id), wanted)))


def by_id(connection: Connection, wanted: Sequence[int]) -> list[Pair]:
    """In the order given, less any that have expired."""
    rows = {row[0]: row for row in connection.execute(_ROWS.where(among(_c.id, wanted))).all()}
    return _records(connection, [rows[pair] for pair in wanted if pair in rows])


def _ordered(query: Select[*tuple[Any, ...]], wanted: PairFilter) -> Select[*tuple[Any, ...]]:
    query = query.where(_c.job == wanted.job, *([_c.status.in_(set(wanted.statuses))] if wanted.statuses else []))
    query = query.where(in_spans(func.json_extract(_c.detail, "$.iteration"), wanted.iterations))
    query = query.where(in_spans(func.json_extract(_c.detail, "$.rank"), wanted.ranks))
    if wanted.sort == "execution":
        return query.order_by(_c.id.desc() if wanted.descending else _c.id)
    metric = _c[wanted.sort]
    return query.order_by((metric.desc() if wanted.descending else metric.asc()).nulls_last(), _c.id)


def _beyond(connection: Connection, wanted: PairFilter, last: int) -> ColumnElement[bool]:
    if wanted.sort == "execution":
        return _c.id < last if wanted.descending else _c.id > last
    metric = _c[wanted.sort]
    row = connection.execute(select(metric).where(_c.id == last, _c.job == wanted.job)).first()
    if row is None:
        raise Invalid("That cursor is not from this list. Pass a page's `next`, or leave it out to start over.")
    if row[0] is None:
        return and_(metric.is_(None), _c.id > last)
    further = metric < row[0] if wanted.descending else metric > row[0]
    return or_(further, metric.is_(None), and_(metric == row[0], _c.id > last))


def _records(connection: Connection, rows: Sequence[Sequence[Any]]) -> list[Pair]:
    known = tensors.by_id(connection, {tensor for row in rows for tensor in row[1:3] if tensor is not None})
    records = {tensor: found.record() for tensor, found in known.items()}
    return [
        Pair(id=pair, left=records.get(left), right=records.get(right), **{"iteration": None} | json.loads(detail))
        for pair, left, right, detail in rows
    ]

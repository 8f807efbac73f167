"""Queries on the event log that clients follow. An event commits together with the change that it reports."""

import json
import time
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from sqlalchemy import Connection, Select, bindparam, delete, func, insert, select

from dumpscope.catalog import schema
from dumpscope.catalog.bulk import insert_columns, last_id
from dumpscope.errors import CursorExpired
from dumpscope.model.base import Record
from dumpscope.model.events import EventType

_events = schema.events
# How much of the log one read looks through, so that a narrow filter cannot make it long.
_WINDOW = 50_000
_MESSAGE = '{"seq":%d,"type":"%s","dump":%s,"job":%s,"data":%s}'
_FIRST = select(func.min(_events.c.id))


class EventFilter(NamedTuple):
    """Which events a client asks for."""

    dump: int | None
    job: int | None
    types: tuple[EventType, ...] | None
    met: bool | None


def announce(connection: Connection, kind: EventType, dump: int, resource: Record, job: int | None = None) -> None:
    row = {"type": kind, "dump": dump, "job": job, "created": int(time.time()), "data": resource.model_dump_json()}
    connection.execute(insert(_events), row)
    connection.info["events"] = True


def announce_hits(connection: Connection, dump: int, job: int, hits: Sequence[int]) -> None:
    insert_columns(connection, _events, {"hit": hits}, type="hit", dump=dump, job=job, created=int(time.time()))
    connection.info["events"] = True


def newest(connection: Connection) -> int:
    return last_id(connection, _events)


def oldest_cursor(connection: Connection) -> int:
    """The lowest `after` from which nothing is missing."""
    first = connection.scalar(_FIRST)
    return newest(connection) if first is None else int(first) - 1


def ensure_resumable(connection: Connection, after: int) -> None:
    last = newest(connection)
    if not oldest_cursor(connection) <= after <= last:
        cause = f"lies in the future: the newest is {last}" if after > last else "has expired"
        raise CursorExpired(f"Event {after} {cause}. List again, and subscribe after that list's seq.")


def any_after(connection: Connection, after: int, column: str, value: int) -> bool:
    query = select(_events.c.id).where(_events.c.id > after, _events.c[column] == value)
    return connection.scalar(query.limit(1)) is not None


def read(connection: Connection, after: int, wanted: EventFilter, limit: int) -> tuple[list[str], int]:
    """The next wanted events as JSON, and the `seq` up to which the log has been looked through."""
    ensure_resumable(connection, after)
    end = min(newest(connection), after + _WINDOW)
    seqs, lines = connection.execute(_messages(wanted), {"after": after, "end": end, "limit": limit}).one()
    found = sorted(zip(json.loads(seqs), lines.split("\n") if lines else [], strict=True))
    return [message for _, message in found], found[-1][0] if len(found) == limit else end


@lru_cache(maxsize=256)
def _messages(wanted: EventFilter) -> Select[Any, Any]:
    """Building this takes as long as running it for a few hundred events."""
    e, hits = _events.c, schema.hits.c
    data = func.coalesce(e.data, hits.document)
    message = func.printf(_MESSAGE, e.id, e.type, e.dump, func.coalesce(e.job, "null"), data).label("message")
    query = select(e.id, message).select_from(_events.outerjoin(schema.hits, hits.id == e.hit))
    # The hits of a deleted dump go before their events do.
    query = query.where(e.id > bindparam("after"), e.id <= bindparam("end"), e.hit.is_(None) | hits.id.is_not(None))
    query = query.where(
        *(column == value for column, value in ((e.dump, wanted.dump), (e.job, wanted.job)) if value is not None)
    )
    if wanted.types is not None:
        query = query.where(e.type.in_(wanted.types))
    if wanted.met is not None:
        query = query.where(e.hit.is_(None) | (hits.met == int(wanted.met)))
    found = query.order_by(e.id).limit(bindparam("limit")).subquery()
    return select(func.json_group_array(found.c.id), func.group_concat(found.c.message, "\n"))


def heartbeat(seq: int) -> str:
    return _MESSAGE % (seq, "heartbeat", "null", "null", "null")


def expire(connection: Connection, before: float, limit: int) -> int:
    """Drops up to `limit` events from the start of the log, never from its middle."""
    head = select(_events.c.id, _events.c.created).order_by(_events.c.id).limit(limit).subquery()
    last = connection.scalar(select(func.max(head.c.id)).where(head.c.created + 1 < before))
    return 0 if last is None else connection.execute(delete(_events).where(_events.c.id <= last)).rowcount

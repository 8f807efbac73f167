"""Stores and lists watchpoints. Every revision is kept, because hits refer to the one that found them."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import Connection, select, update

from dumpscope.catalog import events, schema
from dumpscope.catalog.bulk import among, insert_one
from dumpscope.catalog.cursors import Paging, page
from dumpscope.errors import NotFound
from dumpscope.model.base import Page
from dumpscope.model.watchpoints import Definition, Watchpoint

_w, _r = schema.watchpoints.c, schema.revisions.c
_any_revision = select(_w.id, _w.dump, _r.number, _w.deleted, _r.definition, _r.id.label("revision_id")).join_from(
    schema.watchpoints, schema.revisions, _r.watchpoint == _w.id
)
_current = _any_revision.where(_r.number == _w.revision, ~_w.deleted)


def _record(row: Any) -> Watchpoint:
    definition = dict(Definition.model_validate_json(row.definition))
    return Watchpoint(id=row.id, dump=row.dump, revision=row.number, deleted=row.deleted, **definition)


def get(connection: Connection, watchpoint: int, revision: int | None = None) -> Watchpoint:
    query = _current if revision is None else _any_revision.where(_r.number == revision)
    query = query.join(schema.dumps, schema.dumps.c.id == _w.dump).where(~schema.dumps.c.deleted)
    row = connection.execute(query.where(_w.id == watchpoint)).first()
    if row is None:
        which = f"watchpoint {watchpoint}" if revision is None else f"revision {revision} of watchpoint {watchpoint}"
        raise NotFound(f"There is no {which}. GET /api/v1/dumps/{{id}}/watchpoints lists them.")
    return _record(row)


def current(connection: Connection, dump: int, ids: Iterable[int] | None = None) -> dict[int, Watchpoint]:
    """A dump's watchpoints, by the id of their latest revision."""
    query = _current.where(_w.dump == dump, *([] if ids is None else [among(_w.id, ids)])).order_by(_w.id)
    return {row.revision_id: _record(row) for row in connection.execute(query)}


def as_they_were(connection: Connection, revision_ids: Iterable[int]) -> dict[int, Watchpoint]:
    query = _any_revision.where(among(_r.id, revision_ids)).order_by(_w.id)
    return {row.revision_id: _record(row) for row in connection.execute(query)}


def recommended(connection: Connection, dump: int) -> dict[str, Watchpoint]:
    query = _current.add_columns(_w.recommendation).where(_w.dump == dump, _w.recommendation.is_not(None))
    return {row.recommendation: _record(row) for row in connection.execute(query)}


def listing(connection: Connection, dump: int, paging: Paging) -> Page[Watchpoint]:
    return page(connection, _current.where(_w.dump == dump), [_w.id], paging, lambda rows: [_record(r) for r in rows])


def add(connection: Connection, dump: int, definition: Definition, recommendation: str | None = None) -> Watchpoint:
    row = {"dump": dump, "revision": 0, "deleted": False, "recommendation": recommendation}
    return revise(connection, insert_one(connection, schema.watchpoints, row), definition)


def unlisted(connection: Connection, dump: int, definition: Definition) -> int:
    """The id of a revision with this definition that is in no list. Using the same one again stores no hit twice."""
    text = definition.model_dump_json(exclude_defaults=True)
    known = select(_r.id).join(schema.watchpoints, _r.watchpoint == _w.id)
    if revision := connection.scalar(known.where(_w.dump == dump, _w.deleted, _r.definition == text).limit(1)):
        return int(revision)
    watchpoint = insert_one(connection, schema.watchpoints, {"dump": dump, "revision": 1, "deleted": True})
    return _add_revision(connection, dump, watchpoint, 1, definition)


def _add_revision(connection: Connection, dump: int, watchpoint: int, number: int, definition: Definition) -> int:
    row = {"dump": dump, "watchpoint": watchpoint, "number": number, "name": definition.name}
    row |= {"condition": definition.condition, "definition": definition.model_dump_json(exclude_defaults=True)}
    return insert_one(connection, schema.revisions, row)


def revise(connection: Connection, watchpoint: int, definition: Definition) -> Watchpoint:
    connection.execute(update(schema.watchpoints).where(_w.id == watchpoint).values(revision=_w.revision + 1))
    dump, number = connection.execute(select(_w.dump, _w.revision).where(_w.id == watchpoint)).one()
    _add_revision(connection, dump, watchpoint, number, definition)
    revised = Watchpoint(id=watchpoint, dump=dump, revision=number, deleted=False, **dict(definition))
    events.announce(connection, "watchpoint", dump, revised)
    return revised


def remove(connection: Connection, watchpoint: int) -> None:
    last = get(connection, watchpoint).model_copy(update={"deleted": True})
    connection.execute(update(schema.watchpoints).where(_w.id == watchpoint).values(deleted=True))
    events.announce(connection, "watchpoint", last.dump, last)

"""Queries on registered dumps: their options, version and counts."""

import time
from typing import Any, NamedTuple

from sqlalchemy import JSON, Connection, Row, bindparam, func, select, update

from dumpscope.catalog import events, health, opt_outs, problems, schema
from dumpscope.catalog.bulk import insert_one, json_rows
from dumpscope.catalog.cursors import Paging, page
from dumpscope.errors import NotFound
from dumpscope.model.base import Page
from dumpscope.model.dumps import Counts, Dump
from dumpscope.model.select import Select
from dumpscope.model.tensors import INIT_ITERATION

_dumps = schema.dumps
_live = select(_dumps).where(~_dumps.c.deleted)
_ONE = _live.where(_dumps.c.id == bindparam("dump"))


class Registration(NamedTuple):
    """A dump's row in the catalog."""

    id: int
    name: str
    path: str
    format: str | None
    follow: bool
    select: Select | None
    opaque_dtype: str | None
    job: int
    indexed: bool
    version: int
    settles: float

    @property
    def is_growing(self) -> bool:
        """Whether it is followed, and changed so lately that its run may have more to write."""
        return self.follow and time.time() < self.settles


def _registration(row: Row[*tuple[Any, ...]]) -> Registration:
    narrowed = Select.model_validate_json(row.selection) if row.selection else None
    stored = {name: getattr(row, name) for name in Registration._fields if name != "select"}
    return Registration(select=narrowed, **stored)


def get(connection: Connection, dump: int) -> Registration:
    row = connection.execute(_ONE, {"dump": dump}).first()
    if row is None:
        raise NotFound(f"There is no dump {dump}. GET /api/v1/dumps lists them.")
    return _registration(row)


def at(connection: Connection, path: str) -> Registration | None:
    row = connection.execute(_live.where(_dumps.c.path == path)).first()
    return _registration(row) if row else None


def registered(connection: Connection) -> list[Registration]:
    return [_registration(row) for row in connection.execute(_live)]


def followed(connection: Connection, only: int | None = None) -> list[Registration]:
    query = _live.where(_dumps.c.follow, *([] if only is None else [_dumps.c.id == only]))
    return [_registration(row) for row in connection.execute(query)]


def add(connection: Connection, path: str, name: str) -> int:
    row = {"path": path, "name": name, "follow": False, "indexed": False, "deleted": False, "job": 0}
    return insert_one(connection, _dumps, row)


def change(connection: Connection, dump: int, **fields: Any) -> None:
    """Sets fields of a `Registration`."""
    if "select" in fields:
        narrowed = fields.pop("select")
        fields["selection"] = narrowed.model_dump_json() if narrowed and narrowed.narrows else None
    if fields:
        connection.execute(update(_dumps).where(_dumps.c.id == dump).values(fields))


def next_version(connection: Connection, dump: int, settle_seconds: float) -> None:
    """In the write that changes its contents."""
    change(connection, dump, version=_dumps.c.version + 1, settles=time.time() + settle_seconds)


def pending_steps(connection: Connection, dump: int) -> set[tuple[int, int | None]]:
    """The iterations and ranks of the folders that indexing has seen and has yet to read."""
    query = select(_folders.iteration, _folders.rank).where(_folders.dump == dump, _folders.pending)
    return set(map(tuple, json_rows(query)(connection)))


def announce(connection: Connection, dump: int) -> Dump:
    described = describe(connection, get(connection, dump))
    events.announce(connection, "dump", dump, described)
    return described


def forget(connection: Connection, dump: int) -> None:
    """Hides the dump at once; `retention` removes its rows little by little."""
    last = describe(connection, get(connection, dump)).model_copy(update={"deleted": True})
    change(connection, dump, deleted=True)
    opt_outs.set_to(connection, last.path, "forgotten", True)
    events.announce(connection, "dump", dump, last)


def listing(connection: Connection, path: str | None, name: str | None, paging: Paging) -> Page[Dump]:
    query = _live.filter_by(**{key: value for key, value in (("path", path), ("name", name)) if value is not None})
    return page(
        connection, query, [_dumps.c.id], paging, lambda rows: [describe(connection, _registration(r)) for r in rows]
    )


_steps, _folders = schema.steps.c, schema.folders.c
_CONTENTS = (
    select(*map(func.total, (_steps.tensors, _steps.statistics_only, _steps.bytes)))
    .add_columns(select(func.count()).where(schema.nodes.c.dump == bindparam("dump")).scalar_subquery())
    .add_columns(
        *(
            func.json_group_array(column.distinct(), type_=JSON)
            for column in (_folders.net, _steps.rank, _folders.graph, _steps.iteration)
        )
    )
    .join_from(schema.steps, schema.folders, _folders.id == _steps.folder)
    .where(_steps.dump == bindparam("dump"), _steps.tensors > 0)
)


def describe(connection: Connection, dump: Registration) -> Dump:
    contents = connection.execute(_CONTENTS, {"dump": dump.id}).one()
    tensors, statistics_only, size, nodes = map(int, contents[:4])
    nets, ranks, graphs, iterations = map(sorted, contents[4:])
    return Dump(
        **dump._asdict(),
        health=health.of_dump(connection, dump.id),
        growing=dump.is_growing,
        nets=nets,
        ranks=ranks,
        graphs=graphs,
        iterations=[iteration for iteration in iterations if iteration >= INIT_ITERATION],
        counts=Counts(
            tensors=tensors,
            statistics_only=statistics_only,
            nodes=nodes,
            problems=problems.count(connection, dump.id, dump.follow),
        ),
        pending_files=problems.count_pending(connection, dump.id) if dump.follow else 0,
        bytes=size,
        deleted=False,
    )

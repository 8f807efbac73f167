"""Stores, lists and groups hits. A dump keeps each once; every check that finds one again lists it again."""

import zlib
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json
from sqlalchemy import ColumnElement, Connection, FromClause, Select, func, select, tuple_

from dumpscope.catalog import events, schema, tensor_rows
from dumpscope.catalog.bulk import among, insert_columns, json_rows, last_id
from dumpscope.catalog.cursors import Paging, page
from dumpscope.catalog.tensor_filters import TensorFilter, hull_of
from dumpscope.formats.records import CONSTANT_ITERATION
from dumpscope.model.base import Page
from dumpscope.model.select import LARGEST
from dumpscope.model.tensors import NO_OPERATION
from dumpscope.model.tuples import from_values
from dumpscope.model.watchpoints import ConditionResult, HitGroup, Watchpoint
from dumpscope.storage.stamps import written_part
from dumpscope.tensors.indexed_tensor import IndexedTensor, public_iteration

_h, _t, _r, _listed = schema.hits.c, schema.tensors.c, schema.revisions.c, schema.job_hits.c

_PARAMETER_FIELDS = ("name", "value", "actual", "hit")

GroupBy = Literal[
    "watchpoint", "condition", "outcome", "node", "op_type", "net", "role", "io", "iteration", "rank", "graph"
]


class HitFilter(NamedTuple):
    """Which hits a list is about. A field that is None narrows nothing."""

    tensors: TensorFilter
    job: int | None
    met: bool | None
    watchpoint: int | None
    condition: str | None


class NewHit(NamedTuple):
    """A hit that has no id yet."""

    tensor: int
    revision: int
    version: int
    met: int
    iteration: int
    """For the order of lists: a plain file that has none, such as a final model, comes after all."""
    rank: int
    position: int
    document: dict[str, Any]
    """The fields of its `Hit`."""


def new_hit(
    tensor: IndexedTensor, revision: int, watchpoint: Watchpoint, result: ConditionResult, location: dict[str, Any]
) -> NewHit:
    met, parameters, errors, note = result
    stamp = written_part(tensor.stamp) if tensor.has_values else tensor.stamp
    # The outcome is part of the version: it can change while the file does not, as when a previous tensor arrives.
    version = stamp if met else stamp ^ zlib.crc32(to_json(errors))
    document = {
        "id": None,
        "watchpoint": watchpoint.id,
        "revision": watchpoint.revision,
        "name": watchpoint.name,
        "condition": watchpoint.condition,
        "outcome": "met" if met else "undecided",
        "tensor": tensor.document(),
        "parameters": [dict(zip(_PARAMETER_FIELDS, each, strict=True)) for each in parameters],
        "errors": errors,
        "note": note,
        **location,
    }
    is_final = tensor.iteration == CONSTANT_ITERATION and tensor.op_type == NO_OPERATION
    fields = (
        tensor.id,
        revision,
        version,
        int(met),
        LARGEST if is_final else tensor.iteration,
        tensor.rank,
        tensor.position,
        document,
    )
    return from_values(NewHit, fields)


def record(connection: Connection, dump: int, job: int, new_hits: list[NewHit], only_new: bool) -> list[NewHit]:
    """Stores, lists and announces a job's hits. Returns the ones that it listed."""
    if not new_hits:
        return []
    known = _stored(connection, new_hits)
    listed = new = [each for each in new_hits if each[:3] not in known] if known else new_hits
    ids = _add(connection, dump, new) if new else []
    if known and not only_new:
        unused = iter(ids)
        listed, ids = new_hits, [known.get(each[:3]) or next(unused) for each in new_hits]
    insert_columns(connection, schema.job_hits, {"hit": ids}, job=job)
    events.announce_hits(connection, dump, job, ids)
    return listed


def _add(connection: Connection, dump: int, new_hits: Sequence[NewHit]) -> list[int]:
    first = last_id(connection, schema.hits) + 1
    ids = list(range(first, first + len(new_hits)))
    columns: dict[str, Sequence[Any]] = dict(zip(NewHit._fields, zip(*new_hits, strict=True), strict=True))
    documents = [
        to_json(document | {"id": hit}, inf_nan_mode="strings").decode()
        for hit, document in zip(ids, columns["document"], strict=True)
    ]
    insert_columns(connection, schema.hits, columns | {"id": ids, "document": documents}, dump=dump)
    return ids


def _stored(connection: Connection, new_hits: Sequence[NewHit]) -> dict[tuple[int, int, int], int]:
    """The ids of the hits that these tensors have, by tensor, revision and version."""
    ids = [each.tensor for each in new_hits]
    query = select(_h.tensor, _h.revision, _h.version, _h.id)
    # One look spares a first check a search for each tensor.
    if connection.scalar(query.where(_h.tensor.between(min(ids), max(ids))).limit(1)) is None:
        return {}
    query = query.where(among(_h.tensor, ids), among(_h.revision + 0, {each.revision for each in new_hits}))
    return {(tensor, revision, version): hit for tensor, revision, version, hit in json_rows(query)(connection)}


def count_up_to(connection: Connection, dump: int, revision: int, met: bool, limit: int) -> int:
    some = select(_h.id).where(_h.dump == dump, _h.met == met, _h.revision == revision).limit(limit).subquery()
    return connection.execute(select(func.count()).select_from(some)).scalar_one()


def _joined(source: FromClause) -> FromClause:
    """SQLite leaves out the outer joins that a query does not use."""
    with_tensors = source.outerjoin(schema.tensors, _t.id == _h.tensor)
    return tensor_rows.described(with_tensors).outerjoin(schema.revisions, _r.id == _h.revision)


def _query(connection: Connection, wanted: HitFilter, *columns: Any) -> Select[*tuple[Any, ...]]:
    if wanted.job is None:
        query = select(*columns).select_from(_joined(schema.hits)).where(_h.dump == wanted.tensors.dump)
    else:
        source = schema.job_hits.outerjoin(schema.hits, _h.id == _listed.hit)
        query = select(*columns).select_from(_joined(source)).where(_listed.job == wanted.job)
    exact = ((_h.met, wanted.met), (_r.watchpoint, wanted.watchpoint), (_r.condition, wanted.condition))
    query = query.where(*(column == value for column, value in exact if value is not None))
    return query.where(*tensor_rows.narrowing(connection, wanted.tensors))


def listing(connection: Connection, wanted: HitFilter, paging: Paging) -> Page[str]:
    """Each hit as JSON."""

    def documents(rows: Sequence[Sequence[Any]]) -> list[str]:
        return [row[0] for row in rows]

    query = _query(connection, wanted, _h.document)
    if wanted.job is not None:
        return page(connection, query, [_listed.id], paging, documents)
    order, hull = (_h.iteration, _h.rank, _h.position, _h.tensor, _h.id), hull_of(wanted.tensors)
    after = max(paging.after(len(order)) or (), (*hull.after, 0))
    query = query.where(tuple_(*order) > after, _h.iteration <= hull.until[0])
    return page(connection, query, order, paging, documents, positioned=True)


def groups(connection: Connection, wanted: HitFilter, by: GroupBy, paging: Paging) -> Page[HitGroup]:
    """Iterations, ranks, graphs and watchpoints come in order; other groups as their first hits were found."""
    nodes = schema.nodes.c
    keys: dict[GroupBy, tuple[ColumnElement[Any], Any]] = {
        "watchpoint": (_r.watchpoint, int),
        "condition": (_r.condition, str),
        "outcome": (_h.met, ("undecided", "met").__getitem__),
        "node": (nodes.name, str),
        "op_type": (nodes.op_type, str),
        "net": (nodes.net, str),
        "role": (_t.role, schema.ROLES.__getitem__),
        "io": (_t.io, schema.IOS.__getitem__),
        "iteration": (_h.iteration, lambda iteration: None if iteration == LARGEST else public_iteration(iteration)),
        "rank": (_h.rank, int),
        "graph": (_t.graph, int),
    }
    column, public = keys[by]
    place = func.min(_h.id) if public is str else column
    found = _query(connection, wanted, column.label("key"), func.count().label("hits"), place.label("place"))
    counted = found.group_by(column).subquery()
    return page(
        connection,
        select(counted),
        [counted.c.place],
        paging,
        lambda rows: [HitGroup(key=public(row.key), count=row.hits) for row in rows],
    )

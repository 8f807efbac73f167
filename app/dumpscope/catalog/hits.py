"""Hits. A dump keeps each once; every check that finds one again lists it again."""

import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from pydantic_core import to_json
from sqlalchemy import ColumnElement, Connection, FromClause, Select, func, select, tuple_

from dumpscope.catalog import events, schema, tensors
from dumpscope.catalog.bulk import among, insert_columns, insert_rows, json_rows, last_id
from dumpscope.catalog.cursors import Paging, page
from dumpscope.catalog.tensors import TensorFilter
from dumpscope.model.base import Page
from dumpscope.model.watchpoints import HitGroup, Verdict, Watchpoint
from dumpscope.tensors.indexed import IndexedTensor, members, public_iteration
from dumpscope.tensors.stamps import written_part

_h, _t, _r, _listed = schema.hits.c, schema.tensors.c, schema.revisions.c, schema.job_hits.c

GroupBy = Literal[
    "watchpoint", "condition", "outcome", "node", "op_type", "net", "role", "io", "iteration", "rank", "graph"
]


class HitFilter(NamedTuple):
    tensors: TensorFilter
    job: int | None
    met: bool | None
    watchpoint: int | None
    condition: str | None


class Finding(NamedTuple):
    tensor: IndexedTensor
    revision_id: int
    watchpoint: Watchpoint
    verdict: Verdict


def record(connection: Connection, dump: int, job: int, findings: Sequence[Finding], only_new: bool) -> list[Finding]:
    """Stores, lists and announces a job's findings. Returns the ones that it listed."""
    if not findings:
        return []
    ids = _stored(connection, findings)
    newest = last_id(connection, schema.hits)
    rows, listed = [], {}
    for finding in findings:
        tensor, revision, _, verdict = finding
        # The outcome is part of the version: it can change while the file does not, as when a previous tensor arrives.
        stamp = written_part(tensor.stamp) if tensor.has_values else tensor.stamp
        version = stamp if verdict.met else stamp ^ zlib.crc32(to_json(verdict.errors))
        hit = ids.get((tensor.id, revision, version))
        if hit is None:
            hit = newest = newest + 1
            rows.append((hit, int(verdict.met), *tensor.key, revision, version, _document(hit, finding)))
        elif only_new:
            continue
        listed[hit] = finding
    columns = ("id", "met", "iteration", "rank", "position", "tensor", "revision", "version", "document")
    insert_rows(connection, schema.hits, columns, rows, dump=dump)
    insert_columns(connection, schema.job_hits, {"hit": list(listed)}, job=job)
    events.announce_hits(connection, dump, job, list(listed))
    return list(listed.values())


def _stored(connection: Connection, findings: Sequence[Finding]) -> dict[tuple[int, int, int], int]:
    """The ids of the hits that these tensors have, by tensor, revision and version."""
    ids = [finding.tensor.id for finding in findings]
    query = select(_h.tensor, _h.revision, _h.version, _h.id)
    # One look spares a first check a search for each tensor.
    if connection.scalar(query.where(_h.tensor.between(min(ids), max(ids))).limit(1)) is None:
        return {}
    query = query.where(among(_h.tensor, ids), among(_h.revision + 0, {finding.revision_id for finding in findings}))
    return {(tensor, revision, version): hit for tensor, revision, version, hit in json_rows(query)(connection)}


def _document(hit: int, finding: Finding) -> str:
    """A `Hit` as JSON. Building the record itself would take longer than all else that a hit costs."""
    tensor, _, watchpoint, (met, parameters, errors, note) = finding
    rule = _rule(watchpoint.id, watchpoint.revision, watchpoint.name, watchpoint.condition, met)
    results = [{"name": name, "value": value, "actual": actual, "hit": hit} for name, value, actual, hit in parameters]
    rest = to_json({"parameters": results, "errors": errors, "note": note}, inf_nan_mode="strings").decode()
    return f'{{"id":{hit},{rule},"tensor":{tensor.json()},{rest[1:]}'


@lru_cache(maxsize=1024)
def _rule(watchpoint: int, revision: int, name: str, condition: str, met: bool) -> str:
    outcome = "met" if met else "undecided"
    return members(watchpoint=watchpoint, revision=revision, name=name, condition=condition, outcome=outcome)


def _joined(source: FromClause) -> FromClause:
    """SQLite leaves out the outer joins that a query does not use."""
    with_tensors = source.outerjoin(schema.tensors, _t.id == _h.tensor)
    return tensors.described(with_tensors).outerjoin(schema.revisions, _r.id == _h.revision)


def _query(connection: Connection, wanted: HitFilter, *columns: Any) -> Select[*tuple[Any, ...]]:
    if wanted.job is None:
        query = select(*columns).select_from(_joined(schema.hits)).where(_h.dump == wanted.tensors.dump)
    else:
        source = schema.job_hits.outerjoin(schema.hits, _h.id == _listed.hit)
        query = select(*columns).select_from(_joined(source)).where(_listed.job == wanted.job)
    exact = ((_h.met, wanted.met), (_r.watchpoint, wanted.watchpoint), (_r.condition, wanted.condition))
    query = query.where(*(column == value for column, value in exact if value is not None))
    return query.where(*tensors.narrowing(connection, wanted.tensors))


def listing(connection: Connection, wanted: HitFilter, paging: Paging) -> Page[str]:
    """Each hit as JSON."""

    def documents(rows: Sequence[Sequence[Any]]) -> list[str]:
        return [row[0] for row in rows]

    query = _query(connection, wanted, _h.document)
    if wanted.job is not None:
        return page(connection, query, [_listed.id], paging, documents)
    order, hull = (_h.iteration, _h.rank, _h.position, _h.tensor, _h.id), tensors.hull_of(wanted.tensors)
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
        "iteration": (_h.iteration, public_iteration),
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

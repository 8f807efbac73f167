"""Queries on the tensors that have a row each: all but those in blocks."""

import json
from collections.abc import Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, FromClause, Select, bindparam, func, select, tuple_

from dumpscope.catalog import schema, screens
from dumpscope.catalog.bulk import among, driver, exact, in_spans, insert_rows, json_rows
from dumpscope.catalog.schema import GONE, IOS, ROLES, STATISTICS_ONLY
from dumpscope.catalog.screens import Screen
from dumpscope.catalog.tensor_filters import EVERYTHING, Span, TensorFilter, hull_of
from dumpscope.model.tuples import from_values
from dumpscope.storage.files import join
from dumpscope.tensors.encoding import Axis, Encoding, Shard
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.stats import COUNTS, FLAGS, FLOATS, TensorStats

_t, _nodes, _summaries = schema.tensors.c, schema.nodes.c, schema.summaries.c
ORDER = (_t.iteration, _t.rank, _t.position, _t.id)
# With a filter on up to this many nodes, their own index beats a walk through the execution order.
_FEW_NODES = 32

LIVE = _t.state < GONE


def narrowing(connection: Connection, wanted: TensorFilter) -> list[ColumnElement[bool]]:
    """The filter's conditions on `tensors`, less the one on the dump.

    Adding 0 keeps SQLite from using an index for a column. Given two lower bounds, it may start at the wrong one.
    """
    found = [
        in_spans(column + 0, spans)
        for column, spans in ((_t.iteration, wanted.iterations), (_t.rank, wanted.ranks), (_t.graph, wanted.graphs))
        if spans is not None
    ]
    if wanted.nodes is not None:
        found.append(among(_t.node + 0, wanted.nodes))
    if wanted.ios is not None:
        found.append(_t.io.in_([IOS.index(io) for io in wanted.ios]))
    if wanted.roles is not None:
        found.append(_t.role.in_([ROLES.index(role) for role in wanted.roles]))
    if wanted.slots is not None:
        found.append(among(_t.slot, wanted.slots))
    if wanted.last_only:
        found.append(_t.superseded == 0)
    if members := wanted.members:

        def decoded(
            node: int, iteration: int, rank: int, graph: int, io: int, slot: str, role: int, *rest: Any
        ) -> bool:
            return members.admits(
                node, iteration, rank, graph, IOS[io], slot, ROLES[role], rest[0], decode(rest[1]).size
            )

        driver(connection).create_function("admits", 9, decoded)
        encodings = schema.encodings.alias()
        spec = select(encodings.c.spec).where(encodings.c.id == _t.encoding).scalar_subquery()
        found.append(
            func.admits(_t.node, _t.iteration, _t.rank, _t.graph, _t.io, _t.slot, _t.role, _t.superseded, spec)
        )
    return found


def matching(connection: Connection, wanted: TensorFilter, span: Span | None = None) -> list[ColumnElement[bool]]:
    """The conditions for live tensors that pass the filter, found by walking the execution order."""
    hull, span = hull_of(wanted), span or EVERYTHING
    within = tuple_(*ORDER) > max(span.after, hull.after), tuple_(*ORDER) <= min(span.until, hull.until)
    return [_t.dump == wanted.dump, LIVE, *within, *narrowing(connection, wanted)]


def _by_node(connection: Connection, wanted: TensorFilter, span: Span = EVERYTHING) -> Select[*tuple[Any, ...]]:
    """The same tensors for a filter that names nodes, found by looking each up at each iteration and rank."""
    steps = schema.steps.c
    spanned = steps.iteration.between(span.after[0], span.until[0])
    here = (steps.dump == wanted.dump, spanned, in_spans(steps.iteration, wanted.iterations))
    iterations = select(steps.iteration).where(*here)
    ranks = select(steps.rank).where(*here, in_spans(steps.rank, wanted.ranks))
    direct = (_t.iteration.in_(iterations), _t.rank.in_(ranks), among(_t.node, wanted.nodes or ()))
    rest = narrowing(connection, wanted._replace(nodes=None, iterations=None, ranks=None))
    return _IDS.where(_t.dump == wanted.dump, LIVE, *direct, *rest)


def encode(encoding: Encoding) -> str:
    """Without its last two fields where they are unused, so that it equals what a released catalog holds."""
    return json.dumps(encoding if encoding.packing or encoding.shards else encoding[:-2], separators=(",", ":"))


@lru_cache(4096)
def decode(spec: str) -> Encoding:
    return _encoding_of(*json.loads(spec))


def _encoding_of(dtype: str, shape: Any, layout: str, big_endian: bool, axes: Any, *rest: Any) -> Encoding:
    axes = None if axes is None else tuple(Axis(*axis) for axis in axes)
    shards = (
        Shard(*each)._replace(starts=tuple(each[3]), encoding=_encoding_of(*each[4]))
        for each in (rest[2] if len(rest) > 2 else ())
    )
    return Encoding(dtype, tuple(shape), layout, big_endian, axes, *rest[:2])._replace(shards=tuple(shards))


_DESCRIPTION = (
    *(_t.id, _t.dump, _t.folder, _t.node, _nodes.net, _nodes.name, _nodes.op_type, _t.role, _t.io, _t.slot),
    *(_t.iteration, _t.rank, _t.graph, _t.position, _t.occurrence, _t.superseded, _t.timestamp, _t.overflowed),
    *(_t.state, schema.folders.c.path, _t.file, _t.source, _t.start, _t.stamp, schema.encodings.c.spec),
    *(_summaries[name] for name in ("size", *FLAGS, *COUNTS)),
    exact(*(_summaries[name] for name in FLOATS)).label("floats"),
)
_TRUTH = {None: None, 0: False, 1: True}


def described(source: FromClause) -> FromClause:
    """Joins nodes, folders and encodings. Outer joins, though each always matches, fix the order of SQLite's loops."""
    return (
        source.outerjoin(schema.nodes, _nodes.id == _t.node)
        .outerjoin(schema.folders, schema.folders.c.id == _t.folder)
        .outerjoin(schema.encodings, schema.encodings.c.id == _t.encoding)
    )


WITH_SUMMARIES = schema.tensors.outerjoin(schema.summaries, _summaries.tensor == _t.id)
_IDS = select(_t.id).select_from(WITH_SUMMARIES)


def _from_row(row: Sequence[Any]) -> IndexedTensor:
    (
        tensor, dump, folder, node_id, net, node, op_type, role, io, slot,
        iteration, rank, graph, position, occurrence, superseded, timestamp, overflowed,
        state, path, file, source, start, stamp, spec,
        size, has_nan, has_pos_inf, has_neg_inf, nan, pos_inf, neg_inf, zero, negative, positive, floats,
    ) = row  # fmt: skip
    stats = None if size is None else from_values(TensorStats, (
        size, _TRUTH[has_nan], _TRUTH[has_pos_inf], _TRUTH[has_neg_inf], nan, pos_inf, neg_inf, zero, negative,
        positive, *from_json(floats),
    ))  # fmt: skip
    return from_values(IndexedTensor, (
        tensor, dump, folder, node_id, net, node, op_type, ROLES[role], IOS[io], slot,
        iteration, rank, graph, position, occurrence, superseded != 0, timestamp, overflowed != 0,
        state == GONE, join(path, file or source), start, stamp, decode(spec), stats,
    ))  # fmt: skip


_load = json_rows(
    select(*_DESCRIPTION)
    .select_from(described(WITH_SUMMARIES))
    .where(among(_t.id, bindparam("ids")), _t.state != schema.IN_BLOCK)
)


def by_id(connection: Connection, ids: Iterable[int]) -> dict[int, IndexedTensor]:
    return {tensor.id: tensor for tensor in map(_from_row, _load(connection, ids=ids))}


def find(
    connection: Connection, wanted: TensorFilter, span: Span, limit: int, passing: Sequence[Screen] | None
) -> list[IndexedTensor]:
    """The first `limit`, in no certain order."""
    if wanted.nodes is not None and len(wanted.nodes) <= _FEW_NODES:
        key = tuple_(_t.iteration + 0, *ORDER[1:])
        query = _by_node(connection, wanted, span).where(key > span.after, key <= span.until)
        query = query.order_by(_t.iteration, _t.rank, _t.position + 0, _t.id)
    else:
        query = _IDS.where(*matching(connection, wanted, span)).order_by(*ORDER)
    return _loaded(connection, query.where(screens.condition(passing)).limit(limit))


def of_nodes(connection: Connection, wanted: TensorFilter) -> list[IndexedTensor]:
    return _loaded(connection, _by_node(connection, wanted))


def _loaded(connection: Connection, query: Select[*tuple[Any, ...]]) -> list[IndexedTensor]:
    ids = [tensor for (tensor,) in json_rows(query)(connection)]
    return list(by_id(connection, ids).values()) if ids else []


def count(connection: Connection, wanted: TensorFilter, span: Span) -> tuple[int, int]:
    """How many tensors, and how many of those have statistics only."""
    query = select(func.count(), func.count().filter(_t.state == STATISTICS_ONLY))
    number, statistics_only = connection.execute(query.where(*matching(connection, wanted, span))).one()
    return number, int(statistics_only)


def count_up_to(connection: Connection, wanted: TensorFilter, limit: int) -> int:
    some = select(_t.id).where(*matching(connection, wanted)).limit(limit).subquery()
    return connection.execute(select(func.count()).select_from(some)).scalar_one()


def add_copies(connection: Connection, found: Sequence[IndexedTensor]) -> None:
    """Gives each tensor that has no row one that is `IN_BLOCK`."""
    names = ("id", "dump", "folder", "iteration", "rank", "graph", "position", "slot", "occurrence")
    own = attrgetter(*names)
    rows = [(*own(t), t.node_id, IOS.index(t.io), ROLES.index(t.role), int(t.superseded)) for t in found]
    unused = dict.fromkeys(("stamp", "encoding", "overflowed"), 0) | dict.fromkeys(("source", "part", "file"), "")
    insert_rows(
        connection,
        schema.tensors,
        (*names, "node", "io", "role", "superseded"),
        rows,
        "IGNORE",
        state=schema.IN_BLOCK,
        **unused,
    )

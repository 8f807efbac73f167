"""Finding tensors, always in execution order."""

import json
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple, cast

from pydantic_core import from_json
from sqlalchemy import ColumnElement, Connection, FromClause, Select, bindparam, func, select, tuple_

from dumpscope.catalog import schema
from dumpscope.catalog.bulk import among, driver, exact, in_spans, json_rows
from dumpscope.catalog.cursors import Item, Paging, page
from dumpscope.catalog.schema import GONE, IOS, ROLES, STATISTICS_ONLY
from dumpscope.catalog.screens import Screen
from dumpscope.errors import NotFound
from dumpscope.model.base import Page
from dumpscope.model.select import LARGEST, Spans
from dumpscope.model.tensors import Io, Role
from dumpscope.model.tuples import from_values
from dumpscope.storage.files import join
from dumpscope.tensors.encoding import Axis, Encoding
from dumpscope.tensors.indexed_tensor import IndexedTensor, Key
from dumpscope.tensors.stats import COUNTS, FLAGS, FLOATS, TensorStats

_t, _nodes, _summaries = schema.tensors.c, schema.nodes.c, schema.summaries.c
ORDER = (_t.iteration, _t.rank, _t.position, _t.id)
# With a filter on up to this many nodes, their own index beats a walk through the execution order.
_FEW_NODES = 32

#: Node id, iteration, rank, graph, io, slot, role, whether superseded, and element count.
Admits = Callable[[int, int, int, int, Io, str, Role, bool, int], bool]


class TensorFilter(NamedTuple):
    """A field that is None narrows nothing."""

    dump: int
    nodes: Collection[int] | None = None
    iterations: Spans | None = None
    ranks: Spans | None = None
    graphs: Spans | None = None
    ios: Collection[Io] | None = None
    slots: Collection[str] | None = None
    roles: Collection[Role] | None = None
    last_only: bool = False
    admits: Admits | None = None
    """For what the other fields cannot say. SQLite calls it for each row."""


class Span(NamedTuple):
    """A stretch of the execution order."""

    after: Key
    until: Key


EVERYTHING = Span((-LARGEST,) * 4, (LARGEST,) * 4)


def step_span(iteration: int, rank: int) -> Span:
    return Span((iteration, rank, -LARGEST, 0), (iteration, rank, LARGEST, LARGEST))


def hull_of(wanted: TensorFilter) -> Span:
    """The shortest span that holds the filter's iterations and ranks."""
    iterations, ranks = (spans or ((-LARGEST, LARGEST),) for spans in (wanted.iterations, wanted.ranks))
    first, last = min(iterations)[0], max(iterations)[1]
    return Span(step_span(first, min(ranks)[0]).after, step_span(last, max(ranks)[1]).until)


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
    if admits := wanted.admits:

        def decoded(
            node: int, iteration: int, rank: int, graph: int, io: int, slot: str, role: int, *rest: Any
        ) -> bool:
            return admits(node, iteration, rank, graph, IOS[io], slot, ROLES[role], rest[0], decode(rest[1]).size)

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
    return [_t.dump == wanted.dump, _t.state != GONE, *within, *narrowing(connection, wanted)]


def _by_node(connection: Connection, wanted: TensorFilter, first_iteration: int = -LARGEST) -> Select[*tuple[Any, ...]]:
    """The same tensors for a filter that names nodes, found by looking each up at each iteration and rank."""
    steps = schema.steps.c
    here = (steps.dump == wanted.dump, steps.iteration >= first_iteration, in_spans(steps.iteration, wanted.iterations))
    iterations = select(steps.iteration).where(*here)
    ranks = select(steps.rank).where(*here, in_spans(steps.rank, wanted.ranks))
    direct = (_t.iteration.in_(iterations), _t.rank.in_(ranks), among(_t.node, wanted.nodes or ()))
    rest = narrowing(connection, wanted._replace(nodes=None, iterations=None, ranks=None))
    return _IDS.where(_t.dump == wanted.dump, _t.state != GONE, *direct, *rest)


def encode(encoding: Encoding) -> str:
    return json.dumps(encoding, separators=(",", ":"))


@lru_cache(4096)
def decode(spec: str) -> Encoding:
    dtype, shape, layout, big_endian, axes, inflate_skip = json.loads(spec)
    axes = None if axes is None else tuple(Axis(*axis) for axis in axes)
    return Encoding(dtype, tuple(shape), layout, big_endian, axes, inflate_skip)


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


_FULL = select(*_DESCRIPTION).select_from(described(WITH_SUMMARIES)).where(among(_t.id, bindparam("ids")))
_VISIBLE = _FULL.join(schema.dumps, schema.dumps.c.id == _t.dump).where(~schema.dumps.c.deleted)
_load, _load_visible = json_rows(_FULL), json_rows(_VISIBLE)


def get(connection: Connection, tensor: int) -> IndexedTensor:
    """Also one whose file is gone."""
    found = _load_visible(connection, ids=[tensor])
    if not found:
        raise NotFound(f"There is no tensor {tensor}. GET /api/v1/dumps/{{id}}/tensors lists them.")
    return _from_row(found[0])


def by_id(connection: Connection, ids: Iterable[int]) -> dict[int, IndexedTensor]:
    return {tensor.id: tensor for tensor in map(_from_row, _load(connection, ids=ids))}


def _loaded(connection: Connection, ids: Sequence[int]) -> list[IndexedTensor]:
    return list(map(by_id(connection, ids).__getitem__, ids)) if ids else []


def find(
    connection: Connection,
    wanted: TensorFilter,
    span: Span | None = None,
    limit: int = LARGEST,
    screen: Screen | None = None,
) -> list[IndexedTensor]:
    query = _IDS.where(*matching(connection, wanted, span), *([screen.condition()] if screen else []))
    return _in_order(connection, query.order_by(*ORDER).limit(limit))


def _in_order(connection: Connection, ids: Select[*tuple[Any, ...]]) -> list[IndexedTensor]:
    found = by_id(connection, [tensor for (tensor,) in json_rows(ids)(connection)])
    return sorted(found.values(), key=attrgetter("iteration", "rank", "position", "id"))


def count(connection: Connection, wanted: TensorFilter, span: Span | None = None) -> tuple[int, int]:
    """How many tensors, and how many of those have statistics only."""
    query = select(func.count(), func.count().filter(_t.state == STATISTICS_ONLY)).where(
        *matching(connection, wanted, span)
    )
    number, statistics_only = connection.execute(query).one()
    return number, int(statistics_only)


def exceed(connection: Connection, wanted: TensorFilter, number: int) -> bool:
    """Whether more than this many tensors match. It stops looking once they do."""
    return connection.scalar(select(_t.id).where(*matching(connection, wanted)).offset(number).limit(1)) is not None


def listing(
    connection: Connection, wanted: TensorFilter, paging: Paging, convert: Callable[[IndexedTensor], Item]
) -> Page[Item]:
    after = cast(Key, paging.after(len(ORDER)) or EVERYTHING.after)
    order: Sequence[ColumnElement[Any]] = ORDER
    if wanted.nodes is not None and len(wanted.nodes) <= _FEW_NODES:
        query = _by_node(connection, wanted, after[0]).where(tuple_(_t.iteration + 0, *ORDER[1:]) > after)
        order = (_t.iteration, _t.rank, _t.position + 0, _t.id)
    else:
        query = _IDS.where(*matching(connection, wanted, EVERYTHING._replace(after=after)))

    def items(rows: Sequence[Sequence[Any]]) -> list[Item]:
        return list(map(convert, _loaded(connection, [row[0] for row in rows])))

    return page(connection, query, order, paging, items, positioned=True)


def of_nodes(connection: Connection, wanted: TensorFilter) -> list[IndexedTensor]:
    """Like `find`, for a filter that names nodes; its cost follows their number, not the size of the steps."""
    return _in_order(connection, _by_node(connection, wanted))

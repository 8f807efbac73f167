"""Queries on the table of nodes, which gives each full name an id."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from sqlalchemy import Connection, bindparam, select, update

from dumpscope.catalog import schema
from dumpscope.catalog.bulk import among, insert_rows, json_rows, last_id
from dumpscope.errors import NotFound

_c = schema.nodes.c


class NodeName(NamedTuple):
    """A node's row in the catalog."""

    id: int
    dump: int
    net: str
    name: str
    op_type: str


_names = select(_c.id, _c.dump, _c.net, _c.name, _c.op_type)
_ids = json_rows(
    select(_c.name, _c.id).where(
        _c.dump == bindparam("dump"), _c.net == bindparam("net"), among(_c.name, bindparam("names"))
    )
)


def get(connection: Connection, node: int) -> NodeName:
    live = _names.join(schema.dumps, schema.dumps.c.id == _c.dump).where(~schema.dumps.c.deleted)
    row = connection.execute(live.where(_c.id == node)).first()
    if row is None:
        raise NotFound(f"There is no node {node}. GET /api/v1/dumps/{{id}}/nodes lists them.")
    return NodeName(*row)


def of_dump(connection: Connection, dump: int) -> list[NodeName]:
    return sorted(NodeName(*row) for row in json_rows(_names.where(_c.dump == dump))(connection))


def named(connection: Connection, dump: int, net: str, names: Iterable[str]) -> dict[str, tuple[int, str]]:
    """By name: each node's id and type."""
    query = select(_c.name, _c.id, _c.op_type).where(_c.dump == dump, _c.net == net, among(_c.name, names))
    return {name: (node, op_type) for name, node, op_type in json_rows(query)(connection)}


def newest(connection: Connection) -> int:
    """Grows whenever some dump gains a node."""
    return last_id(connection, schema.nodes)


def intern(
    connection: Connection, dump: int, net: str, op_types: Mapping[str, str], structure: int | None = None
) -> dict[str, int]:
    """The ids of nodes, given as names with their types. Those that are new are added. `structure` holds them all."""
    ids: dict[str, int] = dict(_ids(connection, dump=dump, net=net, names=op_types))
    if structure and ids:
        unplaced = among(_c.id, ids.values()), _c.structure.is_(None)
        connection.execute(update(schema.nodes).where(*unplaced).values(structure=structure))
    new = enumerate((name for name in op_types if name not in ids), last_id(connection, schema.nodes) + 1)
    rows = [(node, name, op_types[name]) for node, name in new]
    insert_rows(connection, schema.nodes, ("id", "name", "op_type"), rows, dump=dump, net=net, structure=structure)
    return ids | {name: node for node, name, _ in rows}

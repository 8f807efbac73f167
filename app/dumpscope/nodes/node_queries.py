"""Where nodes ran, and the parts of a structure that concern some of them."""

import json
from collections.abc import Collection, Iterable
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from dumpscope.catalog import schema, structures
from dumpscope.catalog.bulk import among, last_id
from dumpscope.formats.records import NodeRecord

_p, _f, _n, _t = schema.placements.c, schema.folders.c, schema.nodes.c, schema.tensors.c


class Site(NamedTuple):
    """A rank and graph that have a node, with the first iteration at which they do."""

    rank: int
    iteration: int
    graph: int
    structure: int | None


def sites(connection: Connection, dump: int, node: int, iteration: int | None) -> list[Site]:
    """From the node's tensors; for one that has none, from the structures that place it."""
    at = [] if iteration is None else [_t.iteration == iteration]
    query = select(_t.rank, func.min(_t.iteration), _t.graph, _f.structure).join(schema.folders, _f.id == _t.folder)
    found = connection.execute(query.where(_t.node == node, *at).group_by(_t.rank, _t.graph)).all()
    if not found:
        steps = schema.steps.c
        query = select(steps.rank, func.min(steps.iteration), _p.graph, _p.structure).select_from(schema.placements)
        query = query.join(schema.folders, (_f.dump == dump) & (_f.structure == _p.structure))
        query = query.join(schema.steps, steps.folder == _f.id).where(_p.node == node)
        query = query.where(*([] if iteration is None else [steps.iteration == iteration]))
        found = connection.execute(query.group_by(steps.rank, _p.graph)).all()
    return sorted((Site(*row) for row in found), key=lambda site: site[:3])


def named(connection: Connection, dump: int, structure: int, names: Iterable[str]) -> list[NodeRecord]:
    return structures.load(connection, dump, structure, among(_n.name, names))


def mentioning(connection: Connection, dump: int, structure: int, graph: int, name: str) -> list[NodeRecord]:
    """The nodes of a graph whose details name this one: its consumers, and perhaps others."""
    return structures.load(connection, dump, structure, _p.graph == graph, func.instr(_p.detail, json.dumps(name)) > 0)


def first_records(connection: Connection, dump: int, nodes: Collection[int]) -> dict[str, NodeRecord]:
    """Each node as the first structure that has it gives it, by name."""
    first = select(_p.structure, func.min(_p.id)).where(among(_p.node, nodes)).group_by(_p.node)
    by_structure: dict[int, list[int]] = {}
    for structure, placement in connection.execute(first).all():
        by_structure.setdefault(structure, []).append(placement)
    return {
        record.name: record
        for structure, placements in by_structure.items()
        for record in structures.load(connection, dump, structure, among(_p.id, placements))
    }


def ids(connection: Connection, dump: int, net: str, names: Iterable[str]) -> dict[str, tuple[int, str]]:
    """Each node's id and type."""
    query = select(_n.name, _n.id, _n.op_type).where(_n.dump == dump, _n.net == net, among(_n.name, names))
    return {name: (node, op_type) for name, node, op_type in connection.execute(query).all()}


def latest_event(connection: Connection) -> int:
    return last_id(connection, schema.events)

"""Queries on where a node ran, and on the structures that hold it."""

from collections.abc import Collection
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from dumpscope.catalog import blocks, schema, structures
from dumpscope.catalog.bulk import among, in_spans
from dumpscope.catalog.nodes import NodeName
from dumpscope.catalog.tensor_filters import EVERYTHING, TensorFilter
from dumpscope.formats.records import NodeRecord
from dumpscope.model.select import Spans

_f, _n, _t, _steps = schema.folders.c, schema.nodes.c, schema.tensors.c, schema.steps.c


class Site(NamedTuple):
    """A rank, iteration and graph that have a node."""

    rank: int
    iteration: int
    graph: int
    folder: int


def sites(connection: Connection, node: NodeName, iteration: int | None) -> list[Site]:
    """In order. From the node's tensors; for one that has none, from the structures that hold it."""
    iterations = None if iteration is None else ((iteration, iteration),)
    query = select(_t.rank, _t.iteration, _t.graph, _t.folder).distinct()
    query = query.where(_t.dump == node.dump, _t.node == node.id, in_spans(_t.iteration, iterations))
    found = [Site(*row) for row in connection.execute(query).all()]
    matches = blocks.matching(connection, TensorFilter(node.dump, [node.id], iterations), EVERYTHING)
    found += [Site(block.rank, block.iteration, block.graph, block.folder) for block, *_ in matches]
    return sorted(found or _sites_in_structures(connection, node, iterations))


def _sites_in_structures(connection: Connection, node: NodeName, iterations: Spans | None) -> list[Site]:
    """A dump may have a structure for each step, so this loads only each rank's first, and the node's own first."""
    query = select(_steps.rank, func.min(_steps.iteration), _f.structure, _f.id)
    query = query.join_from(schema.steps, schema.folders, _f.id == _steps.folder)
    query = query.where(_steps.dump == node.dump, _f.net == node.net, in_spans(_steps.iteration, iterations))
    own = select(_n.structure).where(_n.id == node.id).scalar_subquery()
    found = []
    for rank, first, structure, folder in connection.execute(query.group_by(_steps.rank, _f.structure == own)).all():
        records = structures.load(connection, [structure]).records
        found += [Site(rank, first, record.graph, folder) for record in records if record.name == node.name]
    return found


def first_records(connection: Connection, nodes: Collection[int]) -> dict[str, NodeRecord]:
    """By name: each node as the first structure that holds it gives it."""
    query = select(_n.structure, _n.name).where(among(_n.id, nodes), _n.structure.is_not(None)).order_by(_n.structure)
    found: dict[str, NodeRecord] = {}
    for structure, rows in groupby(connection.execute(query).all(), itemgetter(0)):
        by_name = structures.load(connection, [structure]).by_name
        found |= {name: by_name[name] for _, name in rows}
    return found

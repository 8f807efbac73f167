"""Routes that find nodes and tell where each came from."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from dumpscope.api.context import PathId, Served
from dumpscope.api.query_parameters import ListQuery, as_json
from dumpscope.catalog import dumps, nodes, structures
from dumpscope.catalog.name_patterns import at_source
from dumpscope.catalog.selection import ensure_few_patterns, node_ids
from dumpscope.model.base import Id, Page, Request, Text
from dumpscope.model.nodes import Node, NodeEntry
from dumpscope.model.tensors import INIT_ITERATION
from dumpscope.nodes import details

router = APIRouter(tags=["nodes"])


class NodeListQuery(ListQuery):
    search: Text | None = None
    """Text anywhere in the name, in any case."""
    node: list[Text] = []
    """A full name, its last part, a scope, a module's path, or a pattern with `*` and `?`. Repeat it for several."""
    net: Text | None = None
    op_type: list[Text] = []
    file: Text | None = None
    """A source file in the node's stack, or the end of its path."""
    line: Id | None = None
    scope: Text | None = None
    """Lists this scope's children instead, as one level of a tree. The top is the empty string."""


class NodeQuery(Request):
    rank: Id | None = None
    graph: Id | None = None
    iteration: Annotated[int, Field(ge=INIT_ITERATION, lt=2**53)] | None = None
    """Each of the three defaults to the first that has the node."""
    prefer_non_finite: bool = False
    """Where edges are inferred, the iteration defaults to the first in which it holds NaN or Inf, or else was read."""


@router.get("/dumps/{id}/nodes", response_model=Page[NodeEntry])
def list_nodes(service: Served, id: PathId, query: Annotated[NodeListQuery, Query()]) -> Response:
    ensure_few_patterns(query.node, service.settings)
    with service.catalog.reading() as connection:
        dump = dumps.get(connection, id).id
        found = nodes.of_dump(connection, dump)
        if (chosen := node_ids(connection, dump, query.node or None, query.net, query.op_type or None)) is not None:
            found = [node for node in found if node.id in chosen]
        if query.search:
            found = [node for node in found if query.search.casefold() in node.name.casefold()]
        if query.file or query.line is not None:
            at_line = structures.nodes_with_frame(connection, dump, at_source(query.file, query.line))
            found = [node for node in found if node.id in at_line]
        return as_json(details.listing(connection, found, query.scope, query.paging))


@router.get("/nodes/{id}", response_model=Node)
def get_node(service: Served, id: PathId, query: Annotated[NodeQuery, Query()]) -> Response:
    """Its source, forward operations, trace, producers and consumers."""
    with service.catalog.reading() as connection:
        return as_json(details.describe(connection, service.settings, id, **dict(query)))

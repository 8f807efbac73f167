"""Routes that find nodes and tell where each came from."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from dumpscope.api.context import PathId, Served
from dumpscope.api.queries import ListQuery
from dumpscope.model.base import Id, Page, Request, Text
from dumpscope.model.nodes import Node, NodeEntry

router = APIRouter(tags=["nodes"])


class NodeListQuery(ListQuery):
    search: Text | None = None
    """Text anywhere in the name, in any case."""
    node: list[Text] = []
    """A full name, its last part, a scope, or a pattern with `*` and `?`. Repeat it for several."""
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
    iteration: Id | None = None
    """Matters where wiring is recorded step by step. Each of the three defaults to the first that has the node."""


@router.get("/dumps/{id}/nodes", response_model=Page[NodeEntry])
def list_nodes(service: Served, id: PathId, query: Annotated[NodeListQuery, Query()]) -> Response:
    raise NotImplementedError


@router.get("/nodes/{id}", response_model=Node)
def get_node(service: Served, id: PathId, query: Annotated[NodeQuery, Query()]) -> Response:
    raise NotImplementedError

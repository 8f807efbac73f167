"""The client's `Node` and `NodeEntry`: a node's source, neighbours, tensors and statistics over time."""

from __future__ import annotations

from typing import Unpack

from dumpscope.client.filters import SlotFilters
from dumpscope.client.listing import Listing
from dumpscope.client.resource import Resource
from dumpscope.client.sync_async import Mode, call
from dumpscope.client.tensors import Tensor
from dumpscope.errors import Invalid
from dumpscope.model import nodes
from dumpscope.model.tensors import Point


class Node(Resource[Mode], nodes.Node):
    """A node with its details, as one rank ran it in one graph."""

    def series(self, statistic: str = "l2_norm", **filters: Unpack[SlotFilters]) -> Listing[Mode, Point]:
        """A point's value is None until some job, such as `Dump.summarise`, has read its tensor."""
        return Listing(self.connection, Point, f"/nodes/{self.id}/series", {"statistic": statistic, **filters})

    def tensors(self, **filters: Unpack[SlotFilters]) -> Listing[Mode, Tensor[Mode]]:
        return Listing(self.connection, Tensor, f"/dumps/{self.dump}/tensors", {"node_id": self.id, **filters})

    def __repr__(self) -> str:
        source = f" at {self.source.file}:{self.source.line}" if self.source else ""
        return f"<Node {self.id}: {self.name}{source}>"


class NodeEntry(Resource[Mode], nodes.NodeEntry):
    """A node or a scope in a list of nodes."""

    @call
    async def details(
        self, *, rank: int | None = None, graph: int | None = None, iteration: int | None = None
    ) -> Node[Mode]:
        """Its stack, neighbours and forward operation. By default, of the first rank and graph that have it."""
        if self.id is None:
            raise Invalid(f"{self.name} is a scope. List its children with nodes(scope={self.scope!r}).")
        return await self.connection.get(Node, f"/nodes/{self.id}", rank=rank, graph=graph, iteration=iteration)

    def __repr__(self) -> str:
        return f"<Scope {self.name}>" if self.id is None else f"<NodeEntry {self.id}: {self.name}>"

"""Query parameters that several lists share, and the functions that send records as JSON."""

import json
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field
from sqlalchemy import Connection
from starlette.requests import HTTPConnection
from starlette.responses import Response

from dumpscope.catalog.cursors import Paging
from dumpscope.catalog.selection import containing, ensure_few_patterns, node_ids
from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.errors import Invalid
from dumpscope.model.base import MAX_PAGE, Id, Page, Request, Text
from dumpscope.model.select import Spans, spans
from dumpscope.model.tensors import Io, Role
from dumpscope.settings import Settings

Word = TypeVar("Word")


def _split(values: Any) -> Any:
    return [word for value in values for word in value.split(",")] if isinstance(values, list) else values


def _ranges(values: list[str]) -> list[str]:
    spans(list(values))
    return values


#: Given several times, or once with commas.
Several = Annotated[list[Word], BeforeValidator(_split)]
Ranges = Annotated[list[str], AfterValidator(_ranges)]


def spans_of(values: list[str]) -> Spans | None:
    return spans(list(values)) if values else None


class ListQuery(Request):
    """Query parameters for paging through a list."""

    limit: Annotated[int, Field(ge=1, le=MAX_PAGE)] = 1000
    cursor: Text | None = None

    @property
    def paging(self) -> Paging:
        return Paging(self.limit, self.cursor)


class StepQuery(ListQuery):
    """Query parameters that narrow a list by iteration and rank."""

    iteration: Ranges = []
    """Numbers and ranges, such as `2` or `0,100-200`."""
    rank: Ranges = []


class SlotQuery(StepQuery):
    """Query parameters that narrow the tensors of a node."""

    graph: Ranges = []
    io: Several[Io] = []
    slot: list[Text] = []
    last: bool = False
    """Only the last occurrence of each tensor."""

    def slot_filter(self, dump: int) -> TensorFilter:
        return TensorFilter(
            dump,
            iterations=spans_of(self.iteration),
            ranks=spans_of(self.rank),
            graphs=spans_of(self.graph),
            ios=self.io or None,
            slots=self.slot or None,
            last_only=self.last,
        )


class TensorQuery(SlotQuery):
    """Query parameters that narrow the tensors of a dump."""

    net: Text | None = None
    node: list[Text] = []
    """A full name, its last part, a scope, a module's path, or a pattern with `*` and `?`. Repeat it for several."""
    search: Text | None = None
    """Text anywhere in the node's name, in any case."""
    node_id: Several[Id] = []
    op_type: list[Text] = []
    role: Several[Role] = []

    def tensor_filter(self, connection: Connection, dump: int, settings: Settings) -> TensorFilter:
        ensure_few_patterns(self.node, settings)
        nodes = node_ids(connection, dump, self.node or None, self.net, self.op_type or None)
        if self.search:
            found = containing(connection, dump, self.search)
            nodes = found if nodes is None else nodes & found
        if self.node_id:
            nodes = set(self.node_id) if nodes is None else nodes.intersection(self.node_id)
        return self.slot_filter(dump)._replace(nodes=nodes, roles=self.role or None)


async def refuse_unknown_parameters(connection: HTTPConnection) -> None:
    """For the routes that take no query parameter. The others have a `Request`, which refuses what it does not know."""
    if not connection.scope["route"].dependant.query_params:
        for name in connection.query_params:
            raise Invalid(f"{name[:200]}: this route takes no query parameters; remove it.")


def as_json(record: BaseModel, status: int = 200) -> Response:
    """Serialises on the route's own thread, so that a long page does not hold up the event loop."""
    return Response(record.model_dump_json(), status, media_type="application/json")


def as_json_page(page: Page[str]) -> Response:
    """Sends a page whose items are JSON text already."""
    cursor = json.dumps(page.next)
    return Response(
        f'{{"items":[{",".join(page.items)}],"next":{cursor},"seq":{page.seq}}}', media_type="application/json"
    )

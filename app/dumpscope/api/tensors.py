"""Routes that list, describe and summarise tensors."""

from collections.abc import Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse
from starlette.requests import HTTPConnection

from dumpscope.api.context import PathId, Served
from dumpscope.api.jobs import admit
from dumpscope.api.query_parameters import TensorQuery, as_json
from dumpscope.api.tensor_access import current, etag_of
from dumpscope.api.waiting import Waiting, started
from dumpscope.catalog import dumps, tensor_order, tensors
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.tensor_filters import EVERYTHING, TensorFilter
from dumpscope.errors import Invalid
from dumpscope.model.arrays import Array
from dumpscope.model.base import MAX_PAGE, Page, Request
from dumpscope.model.comparison import SortOrder
from dumpscope.model.jobs import Job, SummariseRequest
from dumpscope.model.tables import BYTE_ORDER_MARK, csv_heading, csv_lines
from dumpscope.model.tensors import Summary, Tensor, TensorSort
from dumpscope.tensors.indexed_tensor import IndexedTensor

router = APIRouter(tags=["tensors"])

# A batch of sorted rows comes from all over the dump, and unpacks each block that it touches.
_SORTED_ROWS = 50_000
_NO_SUMMARY = [None] * len(Summary.model_fields)


class IncludeQuery(Request):
    """The query parameter that adds each tensor's summary."""

    include: Literal["summary"] | None = None


class TensorListQuery(TensorQuery, IncludeQuery):
    """Query parameters for listing tensors."""

    sort: TensorSort = "execution"
    """Tensors whose statistic is unknown, or that have no summary yet, come last."""
    order: SortOrder = "asc"
    format: Literal["json", "csv"] = "json"
    """`csv` has the summaries' columns, and all rows unless `limit` is given."""

    @property
    def is_sorted(self) -> bool:
        return (self.sort, self.order) != ("execution", "asc")


@router.get("/dumps/{id}/tensors", response_model=Page[Tensor], responses={200: {"content": {"text/csv": {}}}})
def list_tensors(
    service: Served, id: PathId, query: Annotated[TensorListQuery, Query()], http: HTTPConnection
) -> Response:
    """By default in execution order: by iteration, then rank, then as that rank ran."""
    if query.format == "csv" and query.cursor:
        raise Invalid("CSV is not paged. Leave the cursor out.")

    def record(tensor: IndexedTensor) -> Tensor:
        return tensor.record(bool(query.include))

    descending = query.order == "desc"
    with service.catalog.reading() as connection:
        wanted = query.tensor_filter(connection, dumps.get(connection, id).id, service.settings)
        if query.format == "json" and query.is_sorted:
            return as_json(tensor_order.listing(connection, wanted, query.sort, descending, query.paging, record))
        if query.format == "json":
            return as_json(tensors.listing(connection, wanted, query.paging, record))
        limit = query.limit if "limit" in http.query_params else None
        if query.is_sorted:
            ids = tensor_order.sorted_ids(connection, wanted, query.sort, descending)
            batches = _by_id(service.catalog, ids[:limit])
        else:
            batches = _in_execution_order(service.catalog, wanted, limit)
    headers = {"Content-Disposition": f'attachment; filename="tensors-{id}.csv"'}
    return StreamingResponse(_csv(batches), 200, headers, "text/csv")


def _by_id(catalog: Catalog, ids: Array) -> Iterator[list[IndexedTensor]]:
    for start in range(0, len(ids), _SORTED_ROWS):
        with catalog.reading() as connection:
            found = tensor_order.in_order(connection, ids[start : start + _SORTED_ROWS])
        yield found


def _in_execution_order(catalog: Catalog, wanted: TensorFilter, limit: int | None) -> Iterator[list[IndexedTensor]]:
    span = EVERYTHING
    while True:
        with catalog.reading() as connection:
            found = tensors.find(connection, wanted, span, limit or MAX_PAGE)
        yield found
        if limit or len(found) < MAX_PAGE:
            return
        span = span._replace(after=found[-1].key)


def _csv(batches: Iterator[list[IndexedTensor]]) -> Iterator[str]:
    yield BYTE_ORDER_MARK + csv_heading(Tensor)
    for batch in batches:
        yield csv_lines(map(_cells, batch))


def _cells(tensor: IndexedTensor) -> list[object]:
    """In the order of the fields of `Tensor` and `Summary`. Building those records would take most of the time."""
    *described, _ = (tensor.document() | {"shape": list(tensor.encoding.shape)}).values()
    return [*described, *(tensor.stats or _NO_SUMMARY)]


@router.post("/dumps/{id}/summaries", status_code=202, response_model=Job)
def start_summarising(service: Served, id: PathId, query: Waiting, request: SummariseRequest | None = None) -> Response:
    """Reads the selected tensors that have no summary yet, so that lists and series have their statistics."""
    request = request or SummariseRequest()
    with service.catalog.writing() as connection:
        admit(service, connection, id, request)
        job = service.runner.submit(connection, "summarise", id, request)
    return started(service, job, query)


@router.get("/tensors/{id}", response_model=Tensor)
async def get_tensor(service: Served, id: PathId, query: Annotated[IncludeQuery, Query()]) -> Response:
    """Describes a tensor as its file is now. The ETag changes when the file does."""
    tensor = await service.read(current, service, id)
    response = as_json(tensor.record(bool(query.include)))
    response.headers["ETag"] = etag_of(tensor)
    return response

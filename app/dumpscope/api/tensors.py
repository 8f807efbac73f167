"""Routes that list and describe tensors."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from dumpscope.api.context import PathId, Served
from dumpscope.api.query_parameters import TensorQuery, as_json
from dumpscope.api.tensor_access import current, etag_of
from dumpscope.catalog import dumps, tensors
from dumpscope.model.base import Page, Request
from dumpscope.model.tensors import Tensor

router = APIRouter(tags=["tensors"])


class IncludeQuery(Request):
    """The query parameter that adds each tensor's summary."""

    include: Literal["summary"] | None = None


class TensorListQuery(TensorQuery, IncludeQuery):
    """Query parameters for listing tensors."""


@router.get("/dumps/{id}/tensors", response_model=Page[Tensor])
def list_tensors(service: Served, id: PathId, query: Annotated[TensorListQuery, Query()]) -> Response:
    """In execution order: by iteration, then rank, then as that rank ran."""
    with service.catalog.reading() as connection:
        wanted = query.tensor_filter(connection, dumps.get(connection, id).id, service.settings)
        return as_json(tensors.listing(connection, wanted, query.paging, lambda each: each.record(bool(query.include))))


@router.get("/tensors/{id}", response_model=Tensor)
async def get_tensor(service: Served, id: PathId, query: Annotated[IncludeQuery, Query()]) -> Response:
    """Describes a tensor as its file is now. The ETag changes when the file does."""
    tensor = await service.read(current, service, id)
    response = as_json(tensor.record(bool(query.include)))
    response.headers["ETag"] = etag_of(tensor)
    return response

"""Routes that list and describe tensors, from the catalog alone."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from dumpscope.api.context import PathId, Served
from dumpscope.api.queries import TensorQuery, as_json
from dumpscope.catalog import dumps, tensors
from dumpscope.model.base import Page, Request
from dumpscope.model.tensors import Tensor

router = APIRouter(tags=["tensors"])


class Including(Request):
    include: Literal["summary"] | None = None


class TensorListQuery(TensorQuery, Including):
    pass


@router.get("/dumps/{id}/tensors", response_model=Page[Tensor])
def list_tensors(service: Served, id: PathId, query: Annotated[TensorListQuery, Query()]) -> Response:
    """In execution order: by iteration, then rank, then as that rank ran."""
    with service.catalog.reading() as connection:
        wanted = query.tensor_filter(connection, dumps.get(connection, id).id, service.settings)
        return as_json(tensors.listing(connection, wanted, query.paging, lambda each: each.record(bool(query.include))))


@router.get("/tensors/{id}", response_model=Tensor)
def get_tensor(service: Served, id: PathId, query: Annotated[Including, Query()]) -> Response:
    with service.catalog.reading() as connection:
        return as_json(tensors.get(connection, id).record(bool(query.include)))

"""Routes that read a tensor's values."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import AsyncExitStack
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Header, Query, Response
from pydantic import Field, FiniteFloat
from starlette.concurrency import run_in_threadpool
from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from dumpscope.api.context import PathId, Served, Service
from dumpscope.api.query_parameters import Several, as_json
from dumpscope.api.tensor_access import etag_of, find, opened
from dumpscope.errors import Invalid, TooLarge
from dumpscope.model.arrays import Array
from dumpscope.model.base import Id, Request, Text
from dumpscope.model.views import Found, Histogram, Preview, Sought, Stats, Values
from dumpscope.tensors import serialization, text, views
from dumpscope.tensors.indexed_tensor import summary_of
from dumpscope.tensors.reader import whole
from dumpscope.tensors.slices import select

router = APIRouter(tags=["tensors"])

_MEDIA_TYPES = serialization.FORMATS | {"text": "text/plain"}
_EXTENSIONS = {"npy": "npy", "raw": "bin", "safetensors": "safetensors"}
_MOST_OFFSETS = 1_000_000
_DATA_RESPONSES: dict[int | str, dict[str, Any]] = {
    200: {"model": Values, "content": {kind: {} for kind in _MEDIA_TYPES.values()}},
    304: {"description": "`If-None-Match` holds the current ETag."},
}


class SliceQuery(Request):
    """The query parameter that selects a slice of a tensor."""

    slice: Text | None = None
    """In NumPy's syntax, such as `0, :8` or `..., ::2`."""


class DataQuery(SliceQuery):
    """Query parameters for downloading values."""

    format: Literal["npy", "raw", "safetensors", "json", "text"] | None = None
    """Overrides `Accept`. The default is `npy`."""
    dtype: Text | None = None
    """Casts the values."""
    sequences: Id | None = None
    """For `text`: the id of a tensor of start offsets, to group rows by."""
    subsequences: Id | None = None
    edge_items: Annotated[int, Field(ge=1, le=100)] = text.EDGE_ITEMS
    """For `text`: how many items show at each end of a long axis."""


class HistogramQuery(SliceQuery):
    """Query parameters for a histogram."""

    bins: Annotated[int, Field(ge=1, le=10_000)] = 50
    low: FiniteFloat | None = None
    high: FiniteFloat | None = None


class PreviewQuery(SliceQuery):
    """Query parameters for a preview."""

    rows: Annotated[int, Field(ge=1, le=512)] = 64
    columns: Annotated[int, Field(ge=1, le=512)] = 64


class FindQuery(SliceQuery):
    """Query parameters for finding a value."""

    what: Sought
    after: Several[Id] = []
    """For `non_finite`: the index, within the slice, after which to look. The search goes on from the start."""


class CellQuery(PreviewQuery):
    """Query parameters that name one cell of a preview."""

    cell: Several[Id]
    """Its row and its column."""


class _Download(Response):
    """A streaming response that closes the tensor however the download ends.

    A `StreamingResponse` would cancel an abandoned one, and the exception keeps its buffers until the next collection.
    """

    def __init__(
        self, service: Service, chunks: Iterator[bytes | memoryview], resources: AsyncExitStack, **details: Any
    ) -> None:
        super().__init__(**details)
        self._service = service
        self._chunks = chunks
        self._resources = resources

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def disconnect() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        async with self._resources:
            abandoned = asyncio.create_task(disconnect())
            self._resources.callback(abandoned.cancel)
            await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
            while not abandoned.done():
                chunk = await self._service.read(next, self._chunks, None)
                await send({"type": "http.response.body", "body": chunk or b"", "more_body": chunk is not None})
                if chunk is None:
                    return


def _negotiated(accept: str) -> str:
    """The first of our types that `Accept` names. A browser's or library's catch-all gets npy."""
    named = [part.partition(";")[0].strip().lower() for part in accept.split(",")]
    formats = {media_type: name for name, media_type in _MEDIA_TYPES.items()}
    return next((formats[media_type] for media_type in named if media_type in formats), "npy")


async def _offsets(service: Service, tensor_id: int | None) -> Array | None:
    if tensor_id is None:
        return None
    async with opened(service, tensor_id) as (tensor, reader):
        if tensor.encoding.size > _MOST_OFFSETS:
            raise Invalid(
                f"{tensor.node} has over {_MOST_OFFSETS:,} elements, too many for offsets. Name another tensor."
            )
        return await service.read(reader.read, whole(tensor.encoding.shape))


@router.get("/tensors/{id}/data", response_class=Response, responses=_DATA_RESPONSES)
async def get_data(
    service: Served,
    id: PathId,
    query: Annotated[DataQuery, Query()],
    accept: Annotated[str, Header(include_in_schema=False)] = "",
    if_none_match: Annotated[str, Header()] = "",
) -> Response:
    """Sends the values, little-endian and in C order. `X-Tensor-Dtype` and `X-Tensor-Shape` describe them as sent."""
    form = query.format or _negotiated(accept)
    offsets = [await _offsets(service, tensor) for tensor in (query.sequences, query.subsequences)]
    if form != "text" and any(each is not None for each in offsets):
        raise Invalid("`sequences` and `subsequences` apply only to text. Add format=text.")
    if form == "text" and query.dtype:
        raise Invalid("Text shows the values as they are. Leave out dtype.")
    async with AsyncExitStack() as resources:
        tensor, reader = await resources.enter_async_context(opened(service, id))
        selection = select(query.slice, tensor.encoding.shape)
        offset_bytes = [False if each is None else each.tobytes() for each in offsets]
        etag = etag_of(tensor, form, selection, query.dtype, query.edge_items, offset_bytes)
        headers = {"ETag": etag, "Vary": "Accept", "Cache-Control": "private, no-cache"}
        if etag in if_none_match:
            return Response(status_code=304, headers=headers)
        if form == "text":
            printed = await service.read(text.render, reader, selection, *offsets, query.edge_items)
            return PlainTextResponse(printed, headers=headers)
        if form == "json" and math.prod(selection.shape) > service.settings.max_json_values:
            raise TooLarge(
                f"The slice has {math.prod(selection.shape):,} elements, more than max_json_values "
                f"({service.settings.max_json_values:,}). Take a smaller slice, or ask for npy."
            )
        payload = await service.read(serialization.encode, reader, selection, form, query.dtype, tensor.node)
        headers |= {
            "Content-Length": str(payload.length),
            "X-Tensor-Dtype": payload.dtype,
            "X-Tensor-Shape": ",".join(map(str, payload.shape)),
        }
        if form in _EXTENSIONS:
            headers["Content-Disposition"] = f'attachment; filename="tensor-{tensor.id}.{_EXTENSIONS[form]}"'
        return _Download(service, payload.chunks, resources.pop_all(), headers=headers, media_type=_MEDIA_TYPES[form])


@router.get("/tensors/{id}/stats", response_model=Stats)
async def get_stats(service: Served, id: PathId, query: Annotated[SliceQuery, Query()]) -> Response:
    """The summary, and where the first non-finite values are. Without values, what the dump recorded."""
    tensor = await run_in_threadpool(find, service, id)
    if tensor.stats and not (tensor.has_values or tensor.gone or query.slice):
        dtype, shape = tensor.encoding.dtype, list(tensor.encoding.shape)
        return as_json(Stats(**dict(summary_of(tensor.stats)), dtype=dtype, shape=shape, first_non_finite=[]))
    async with opened(service, id) as (tensor, reader):
        return as_json(await service.read(views.slice_stats, reader, select(query.slice, tensor.encoding.shape)))


@router.get("/tensors/{id}/histogram", response_model=Histogram)
async def get_histogram(service: Served, id: PathId, query: Annotated[HistogramQuery, Query()]) -> Response:
    async with opened(service, id) as (tensor, reader):
        selection = select(query.slice, tensor.encoding.shape)
        return as_json(await service.read(views.histogram, reader, selection, query.bins, query.low, query.high))


@router.get("/tensors/{id}/find", response_model=Found)
async def find_value(service: Served, id: PathId, query: Annotated[FindQuery, Query()]) -> Response:
    """Where the least or greatest finite value is, or the next NaN or Inf."""
    async with opened(service, id) as (tensor, reader):
        selection = select(query.slice, tensor.encoding.shape)
        return as_json(Found(element=await service.read(views.find, reader, selection, query.what, query.after)))


@router.get("/tensors/{id}/preview/cell", response_model=Found)
async def find_cell_value(service: Served, id: PathId, query: Annotated[CellQuery, Query()]) -> Response:
    """Where the value is that a cell of the preview shows."""
    async with opened(service, id) as (tensor, reader):
        grid = select(query.slice, tensor.encoding.shape), query.rows, query.columns
        return as_json(Found(element=await service.read(views.find_in_cell, reader, *grid, query.cell)))


@router.get("/tensors/{id}/preview", response_model=Preview)
async def get_preview(service: Served, id: PathId, query: Annotated[PreviewQuery, Query()]) -> Response:
    async with opened(service, id) as (tensor, reader):
        selection = select(query.slice, tensor.encoding.shape)
        return as_json(await service.read(views.preview, reader, selection, query.rows, query.columns))

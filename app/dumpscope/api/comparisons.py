"""Routes of comparisons."""

from collections.abc import Iterator
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from dumpscope.api.context import PathId, Served
from dumpscope.api.jobs import admit
from dumpscope.api.query_parameters import Several, StepQuery, as_json, spans_of
from dumpscope.api.waiting import Waiting, started
from dumpscope.catalog import dumps, jobs
from dumpscope.catalog.database import Catalog
from dumpscope.comparison import pair_queries
from dumpscope.errors import Conflict
from dumpscope.model.arrays import Array
from dumpscope.model.base import Id, Page
from dumpscope.model.comparison import ComparisonRequest, Metrics, Pair, PairSort, PairStatus, SortOrder
from dumpscope.model.jobs import Job
from dumpscope.model.tables import BYTE_ORDER_MARK, csv_lines

router = APIRouter(tags=["comparisons"])

_ROWS_PER_READ = 10_000
_OF_PAIR = ("status", "node", "io", "slot", "iteration", "rank", "paired_by")
_OF_METRICS = tuple(name for name in Metrics.model_fields if name != "differences")
_OF_JUDGEMENT = ("carried_error", "tolerance", "note")
_OF_SIDES = (
    *(("right", name) for name in ("node", "iteration", "rank")),
    *((side, name) for name in ("dtype", "shape", "id") for side in ("left", "right")),
)


class PairQuery(StepQuery):
    status: Several[PairStatus] = []
    left_id: Id | None = None
    """Only the pair of this left tensor. Its `iteration` and `rank` make the search quick."""
    sort: PairSort = "execution"
    order: SortOrder = "asc"
    format: Literal["json", "csv"] = "json"
    """`csv` gives all rows, whatever `limit` and `cursor` say."""


@router.post("/comparisons", status_code=202, response_model=Job)
def start_comparison(service: Served, query: Waiting, request: ComparisonRequest) -> Response:
    """Compares two dumps, or two ranks or iterations of one, once both are indexed. `right` is the reference."""
    with service.catalog.writing() as connection:
        admit(service, connection, request.left.dump, request)
        dumps.get(connection, request.right.dump)
        job = service.runner.submit(connection, "compare", request.left.dump, request, other_dump=request.right.dump)
    return started(service, job, query)


@router.get("/jobs/{id}/pairs", response_model=Page[Pair], responses={200: {"content": {"text/csv": {}}}})
def list_pairs(service: Served, id: PathId, query: Annotated[PairQuery, Query()]) -> Response:
    """A comparison's pairs so far, and the tensors that found no partner."""
    steps = spans_of(query.iteration), spans_of(query.rank)
    wanted = pair_queries.PairFilter(id, query.status, query.sort, query.order == "desc", *steps, query.left_id)
    with service.catalog.reading() as connection:
        if (kind := jobs.get(connection, id).kind) != "compare":
            raise Conflict(f"Job {id} is of kind {kind}, which has no pairs. POST /api/v1/comparisons starts one.")
        if query.format == "json":
            return as_json(pair_queries.listing(connection, wanted, query.paging))
        ids = pair_queries.ids(connection, wanted)
    headers = {"Content-Disposition": f'attachment; filename="comparison-{id}.csv"'}
    return StreamingResponse(_csv(service.catalog, id, ids), media_type="text/csv", headers=headers)


def _csv(catalog: Catalog, job: int, ids: Array) -> Iterator[str]:
    yield BYTE_ORDER_MARK + csv_lines([[*_OF_PAIR, *_OF_METRICS, *_OF_JUDGEMENT, *map("_".join, _OF_SIDES)]])
    for start in range(0, len(ids), _ROWS_PER_READ):
        with catalog.reading() as connection:
            found = pair_queries.by_id(connection, job, ids[start : start + _ROWS_PER_READ])
        yield csv_lines(map(_cells, found))


def _cells(pair: Pair) -> list[object]:
    return [
        *(getattr(pair, name) for name in _OF_PAIR),
        *(getattr(pair.metrics, name, None) for name in _OF_METRICS),
        *(getattr(pair, name) for name in _OF_JUDGEMENT),
        *(getattr(getattr(pair, side), name, None) for side, name in _OF_SIDES),
    ]

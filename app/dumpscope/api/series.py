"""Routes that show a dump over iterations and ranks, from the summaries that the catalog holds."""

from collections.abc import Callable
from operator import attrgetter
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import Field

from dumpscope.api.context import PathId, Served
from dumpscope.api.query_parameters import SlotQuery, StepQuery, as_json, spans_of
from dumpscope.catalog import dumps, nodes, steps, tensors, trends
from dumpscope.checks.statistics import OF_SUMMARY
from dumpscope.errors import Invalid
from dumpscope.model.base import Page
from dumpscope.model.dumps import Health
from dumpscope.model.tensors import Point
from dumpscope.model.trends import Trends
from dumpscope.tensors.indexed_tensor import IndexedTensor, public_iteration
from dumpscope.tensors.stats import TensorStats

router = APIRouter(tags=["trends"])

_COUNTS = {name: attrgetter(name) for name in TensorStats._fields if name.endswith("_count")}
_STATISTICS: dict[str, Callable[[TensorStats], float | None]] = OF_SUMMARY | _COUNTS


class SeriesQuery(SlotQuery):
    statistic: str = Field("l2_norm", json_schema_extra={"enum": [*_STATISTICS]})


@router.get("/nodes/{id}/series", response_model=Page[Point])
def get_series(service: Served, id: PathId, query: Annotated[SeriesQuery, Query()]) -> Response:
    """A statistic of a node's tensors, in execution order. Its inputs are left out unless `io` asks for them."""
    if query.statistic not in _STATISTICS:
        raise Invalid(f"There is no statistic {query.statistic!r}. Use one of: {', '.join(_STATISTICS)}.")

    def point(tensor: IndexedTensor) -> Point:
        return Point(
            tensor=tensor.id,
            iteration=public_iteration(tensor.iteration),
            rank=tensor.rank,
            graph=tensor.graph,
            io=tensor.io,
            slot=tensor.slot,
            occurrence=tensor.occurrence,
            value=_STATISTICS[query.statistic](tensor.stats) if tensor.stats else None,
            non_finite=tensor.stats.non_finite if tensor.stats else None,
        )

    with service.catalog.reading() as connection:
        wanted = query.slot_filter(nodes.get(connection, id).dump)
        wanted = wanted._replace(nodes=[id], ios=wanted.ios or ["output", "parameter"])
        return as_json(tensors.listing(connection, wanted, query.paging, point))


@router.get("/dumps/{id}/trends", response_model=Trends)
def get_trends(service: Served, id: PathId) -> Response:
    """The loss, gradient norm, learning rates and layers over iterations, as of the latest whole diagnosis."""
    with service.catalog.reading() as connection:
        return as_json(trends.of_dump(connection, dumps.get(connection, id).id))


@router.get("/dumps/{id}/overview", response_model=Page[Health])
def get_overview(service: Served, id: PathId, query: Annotated[StepQuery, Query()]) -> Response:
    """The dump's health by iteration and rank, as far as checks and diagnoses have read it."""
    with service.catalog.reading() as connection:
        dump = dumps.get(connection, id).id
        return as_json(steps.overview(connection, dump, spans_of(query.iteration), spans_of(query.rank), query.paging))

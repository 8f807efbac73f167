"""Routes that list and count the hits of a job or a dump."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from sqlalchemy import Connection

from dumpscope.api.context import PathId, Served, Service
from dumpscope.api.query_parameters import TensorQuery, as_json, as_json_page
from dumpscope.catalog import dumps, jobs
from dumpscope.checks import conditions, hit_queries
from dumpscope.checks.hit_queries import GroupBy, HitFilter
from dumpscope.model.base import Id, Page, Request, Text
from dumpscope.model.watchpoints import Hit, HitGroup

router = APIRouter(tags=["hits"])


class OutcomeQuery(Request):
    """The query parameter that chooses hits by outcome."""

    outcome: Literal["met", "undecided", "all"] = "met"

    @property
    def met(self) -> bool | None:
        return None if self.outcome == "all" else self.outcome == "met"


class HitQuery(TensorQuery, OutcomeQuery):
    """Query parameters that narrow a list of hits."""

    watchpoint: Id | None = None
    condition: Text | None = None

    def of_dump(self, service: Service, connection: Connection, dump: int, job: int | None = None) -> HitFilter:
        tensors = self.tensor_filter(connection, dumps.get(connection, dump).id, service.settings)
        condition = conditions.find(self.condition).name if self.condition else None
        return HitFilter(tensors, job, self.met, self.watchpoint, condition)

    def of_job(self, service: Service, connection: Connection, job: int) -> HitFilter:
        return self.of_dump(service, connection, jobs.get(connection, job).dump, job)


class GroupQuery(HitQuery):
    """Query parameters for counting hits by group."""

    by: GroupBy = "watchpoint"


@router.get("/jobs/{id}/hits", response_model=Page[Hit])
def list_job_hits(service: Served, id: PathId, query: Annotated[HitQuery, Query()]) -> Response:
    """Lists a job's hits in execution order. While the job runs, it lists the hits found so far."""
    with service.catalog.reading() as connection:
        return as_json_page(hit_queries.listing(connection, query.of_job(service, connection, id), query.paging))


@router.get("/dumps/{id}/hits", response_model=Page[Hit])
def list_dump_hits(service: Served, id: PathId, query: Annotated[HitQuery, Query()]) -> Response:
    """Every hit that any check found, each once, in execution order."""
    with service.catalog.reading() as connection:
        return as_json_page(hit_queries.listing(connection, query.of_dump(service, connection, id), query.paging))


@router.get("/jobs/{id}/hits/groups", response_model=Page[HitGroup])
def count_job_hits(service: Served, id: PathId, query: Annotated[GroupQuery, Query()]) -> Response:
    with service.catalog.reading() as connection:
        return as_json(hit_queries.groups(connection, query.of_job(service, connection, id), query.by, query.paging))


@router.get("/dumps/{id}/hits/groups", response_model=Page[HitGroup])
def count_dump_hits(service: Served, id: PathId, query: Annotated[GroupQuery, Query()]) -> Response:
    with service.catalog.reading() as connection:
        return as_json(hit_queries.groups(connection, query.of_dump(service, connection, id), query.by, query.paging))

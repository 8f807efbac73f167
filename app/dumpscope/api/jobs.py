"""Routes that list, wait for and cancel jobs, and what every route that starts one must check."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from sqlalchemy import Connection

from dumpscope.api.context import PathId, Served, Service
from dumpscope.api.query_parameters import ListQuery, as_json
from dumpscope.api.waiting import Waiting, awaited_job, current_job
from dumpscope.catalog import dumps, jobs
from dumpscope.catalog.selection import ensure_usable
from dumpscope.model.base import Id, Page
from dumpscope.model.jobs import Job, JobKind, JobRequest, JobState

router = APIRouter(tags=["jobs"])


class JobQuery(ListQuery):
    """Query parameters for listing jobs."""

    dump: Id | None = None
    kind: JobKind | None = None
    state: JobState | None = None
    following: bool | None = None
    order: Literal["oldest", "newest"] = "oldest"


def admit(service: Service, connection: Connection, dump: int, request: JobRequest) -> None:
    """Raises unless a client's job may be queued: the dump exists, and the patterns and the queue are within limits."""
    dumps.get(connection, dump)
    ensure_usable(request.select, service.settings)
    service.runner.ensure_room(connection)


@router.get("/jobs", response_model=Page[Job])
def list_jobs(service: Served, query: Annotated[JobQuery, Query()]) -> Response:
    wanted = query.model_dump(include={"dump", "kind", "state", "following"})
    with service.catalog.reading() as connection:
        found = jobs.listing(connection, query.paging, query.order == "newest", **wanted)
    found.items = [service.runner.with_unrecorded_failure(job) for job in found.items]
    return as_json(found)


@router.get("/jobs/{id}", response_model=Job)
async def get_job(service: Served, id: PathId, query: Waiting) -> Response:
    return as_json(await awaited_job(service, id, query.wait))


@router.post("/jobs/{id}/cancel", response_model=Job)
def cancel_job(service: Served, id: PathId) -> Response:
    """Cancels a job, and keeps its hits so far. A job that has ended stays as it is."""
    with service.catalog.writing() as connection:
        service.runner.cancel(connection, jobs.get(connection, id).id)
    return as_json(current_job(service, id))

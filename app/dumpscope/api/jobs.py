"""Routes that list, wait for and cancel jobs, and the route that starts a check."""

import asyncio
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field
from sqlalchemy import Connection
from starlette.concurrency import run_in_threadpool

from dumpscope.api.context import PathId, Served, Service
from dumpscope.api.query_parameters import ListQuery, as_json
from dumpscope.catalog import dumps, jobs
from dumpscope.catalog.selection import ensure_usable
from dumpscope.checks import watchpoint_queries
from dumpscope.checks.checkpoint import CheckPlan
from dumpscope.checks.definitions import definition_of
from dumpscope.checks.recommended import RECOMMENDED, includes_recommended
from dumpscope.errors import Invalid
from dumpscope.model.base import Id, Page, Request
from dumpscope.model.jobs import UNFINISHED, CheckRequest, Job, JobKind, JobRequest, JobState
from dumpscope.model.watchpoints import Definition

router = APIRouter(tags=["jobs"])


class JobQuery(ListQuery):
    """Query parameters for listing jobs."""

    dump: Id | None = None
    kind: JobKind | None = None
    state: JobState | None = None
    following: bool | None = None
    order: Literal["oldest", "newest"] = "oldest"


class WaitQuery(Request):
    """Query parameters for getting one job."""

    wait: Annotated[float, Field(ge=0, le=86_400)] = 0
    """Holds the answer until the job ends, for at most this many seconds."""


def admit(service: Service, connection: Connection, dump: int, request: JobRequest) -> None:
    """Raises unless a client's job may be queued: the dump exists, and the patterns and the queue are within limits."""
    dumps.get(connection, dump)
    ensure_usable(request.select, service.settings)
    service.runner.ensure_room(connection)


@router.post("/dumps/{id}/checks", status_code=202, response_model=Job)
def start_check(service: Served, id: PathId, request: CheckRequest | None = None) -> Response:
    """Checks against the watchpoints as they are now; with none enabled, against the recommended set."""
    request = request or CheckRequest()
    with service.catalog.writing() as connection:
        admit(service, connection, id, request)
        found = watchpoint_queries.current(connection, id, request.watchpoints)
        for missing in set(request.watchpoints or ()) - {watchpoint.id for watchpoint in found.values()}:
            raise Invalid(f"Dump {id} has no watchpoint {missing}. GET /api/v1/dumps/{id}/watchpoints lists them.")
        chosen: dict[int, Definition] = {key: w for key, w in found.items() if w.enabled or request.watchpoints}
        if not chosen and request.watchpoints is None:
            recommended = [definition_of(each, service.settings) for each in RECOMMENDED]
            chosen = {watchpoint_queries.unlisted(connection, id, each): each for each in recommended}
        plan = CheckPlan(revision_ids=list(chosen))
        whole = not request.narrows and includes_recommended(chosen.values())
        return as_json(service.runner.submit(connection, "check", id, request, checkpoint=plan, sets_health=whole), 202)


@router.get("/jobs", response_model=Page[Job])
def list_jobs(service: Served, query: Annotated[JobQuery, Query()]) -> Response:
    wanted = query.model_dump(include={"dump", "kind", "state", "following"})
    with service.catalog.reading() as connection:
        found = jobs.listing(connection, query.paging, query.order == "newest", **wanted)
    found.items = [service.runner.with_unrecorded_failure(job) for job in found.items]
    return as_json(found)


def _current(service: Service, job: int) -> Job:
    with service.catalog.reading() as connection:
        return service.runner.with_unrecorded_failure(jobs.get(connection, job))


@router.get("/jobs/{id}", response_model=Job)
async def get_job(service: Served, id: PathId, query: Annotated[WaitQuery, Query()]) -> Response:
    deadline = asyncio.get_running_loop().time() + query.wait
    while True:
        change = service.changes.next
        job = await run_in_threadpool(_current, service, id)
        if job.state not in UNFINISHED or not query.wait or not await service.changes.wait(change, deadline):
            return as_json(job)


@router.post("/jobs/{id}/cancel", response_model=Job)
def cancel_job(service: Served, id: PathId) -> Response:
    """Cancels a job, and keeps its hits so far. A job that has ended stays as it is."""
    with service.catalog.writing() as connection:
        service.runner.cancel(connection, jobs.get(connection, id).id)
    return as_json(_current(service, id))

"""Routes that list, wait for and cancel jobs, and the route that starts a check."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from sqlalchemy import Connection

from dumpscope.api.context import PathId, Served, Service
from dumpscope.api.query_parameters import ListQuery, as_json
from dumpscope.api.waiting import Waiting, awaited_job, current_job, started
from dumpscope.catalog import dumps, jobs
from dumpscope.catalog.selection import ensure_usable
from dumpscope.checks import watchpoint_queries
from dumpscope.checks.checkpoint import CheckPlan
from dumpscope.checks.definitions import definition_of
from dumpscope.checks.recommended import RECOMMENDED, includes_recommended
from dumpscope.errors import Invalid
from dumpscope.model.base import Id, Page
from dumpscope.model.jobs import CheckRequest, Job, JobKind, JobRequest, JobState
from dumpscope.model.watchpoints import Definition, NewWatchpoint, Watchpoint
from dumpscope.settings import Settings

router = APIRouter(tags=["jobs"])

_MOST_DEFINITIONS = 1000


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


@router.post("/dumps/{id}/checks", status_code=202, response_model=Job)
def start_check(service: Served, id: PathId, query: Waiting, request: CheckRequest | None = None) -> Response:
    """Checks against the watchpoints as they are now; with none enabled, against the recommended set."""
    request = request or CheckRequest()
    given = None if request.watchpoints is None else _completed(request.watchpoints, service.settings)
    with service.catalog.writing() as connection:
        admit(service, connection, id, request)
        if given is None:
            chosen = _by_default(service, connection, id)
        else:
            named = _named(connection, id, given)
            chosen = dict(named)
            # Hits name their watchpoint by id, so the job's request shows the id that each definition got.
            request.watchpoints = [watchpoint.id for _, watchpoint in named]
        plan = CheckPlan(revision_ids=list(chosen))
        whole = not request.narrows and includes_recommended(chosen.values())
        job = service.runner.submit(connection, "check", id, request, checkpoint=plan, sets_health=whole)
    return started(service, job, query)


def _completed(given: Sequence[int | NewWatchpoint], settings: Settings) -> list[int | Definition]:
    if sum(not isinstance(each, int) for each in given) > _MOST_DEFINITIONS:
        raise Invalid(f"A check takes up to {_MOST_DEFINITIONS:,} definitions. Give each more targets, or pass ids.")
    return [each if isinstance(each, int) else definition_of(each, settings) for each in given]


def _by_default(service: Service, connection: Connection, dump: int) -> Mapping[int, Definition]:
    """By revision id: the enabled watchpoints, or else the recommended set."""
    if enabled := {key: each for key, each in watchpoint_queries.current(connection, dump).items() if each.enabled}:
        return enabled
    recommended = [definition_of(each, service.settings) for each in RECOMMENDED]
    return {watchpoint_queries.unlisted(connection, dump, each): each for each in recommended}


def _named(connection: Connection, dump: int, given: Sequence[int | Definition]) -> list[tuple[int, Watchpoint]]:
    """For each id or definition: the id of a revision, and that revision."""
    ids = [each for each in given if isinstance(each, int)]
    current = {each.id: key for key, each in watchpoint_queries.current(connection, dump, ids).items()}
    for missing in set(ids) - current.keys():
        raise Invalid(f"Dump {dump} has no watchpoint {missing}. GET /api/v1/dumps/{dump}/watchpoints lists them.")
    keys = [
        current[each] if isinstance(each, int) else watchpoint_queries.unlisted(connection, dump, each)
        for each in given
    ]
    revisions = watchpoint_queries.as_they_were(connection, keys)
    return [(key, revisions[key]) for key in keys]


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

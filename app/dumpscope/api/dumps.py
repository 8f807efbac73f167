"""Routes that register, list, change, index and delete dumps."""

from typing import Annotated

from fastapi import APIRouter, Query, Response
from starlette.concurrency import run_in_threadpool

from dumpscope.api.context import PathId, Served, Service
from dumpscope.api.query_parameters import ListQuery, as_json
from dumpscope.api.waiting import AfterJob, Waiting, WaitQuery, started
from dumpscope.catalog import dumps, jobs, problems
from dumpscope.errors import Forbidden, Gone, Unavailable
from dumpscope.indexing.freshness import refresh_dump
from dumpscope.model.base import Page, Request, Text
from dumpscope.model.dumps import Dump, DumpOptions, NewDump, Problem
from dumpscope.model.jobs import IndexRequest, Job

router = APIRouter(tags=["dumps"])


class DumpQuery(ListQuery):
    """Query parameters for listing dumps."""

    path: Text | None = None
    """Only the dump at this resolved path."""
    name: Text | None = None
    """Only the dumps of this name."""


class RefreshQuery(Request):
    """Query parameters for describing a dump."""

    refresh: bool = True
    """With false, the answer is the catalog's alone, which takes no time on a large dump."""


class ProblemQuery(ListQuery):
    """Query parameters for listing a dump's problems."""

    pending: bool = False
    """Also list the files that a followed run may still be writing."""


@router.post(
    "/dumps", status_code=201, response_model=Dump, responses={200: {"model": Dump, "description": "A known path"}}
)
def register_dump(service: Served, query: Waiting, new: NewDump) -> Response:
    """Registers a directory and starts indexing it. A known path is indexed again, with any options given."""
    dump, created = service.registrar.register(new)
    return _once_indexed(service, dump, query, 201 if created else 200)


def _once_indexed(service: Service, dump: Dump, query: WaitQuery, status: int) -> Response:
    if not query.wait:
        return as_json(dump, status)
    return AfterJob(service, dump.job, query.wait, lambda _: _described(service, dump.id), status)


@router.get("/dumps", response_model=Page[Dump])
def list_dumps(service: Served, query: Annotated[DumpQuery, Query()]) -> Response:
    """Lists dumps from the catalog alone. Each `health` dates from the last time that dump's files were checked."""
    with service.catalog.reading() as connection:
        return as_json(dumps.listing(connection, query.path, query.name, query.paging))


@router.get("/dumps/{id}", response_model=Dump)
async def get_dump(service: Served, id: PathId, query: Annotated[RefreshQuery, Query()]) -> Response:
    """Describes a dump. It checks the files on disk before it reports the verdict in `health` as current."""
    dump = await run_in_threadpool(_described, service, id)
    if query.refresh and dump.health.job is not None and not dump.health.stale:
        dump = await service.read(_refreshed, service, id)
    return as_json(dump)


def _described(service: Service, dump: int) -> Dump:
    with service.catalog.reading() as connection:
        return dumps.describe(connection, dumps.get(connection, dump))


def _refreshed(service: Service, dump: int) -> Dump:
    try:
        refresh_dump(service.runner, dump)
    except (Gone, Forbidden, Unavailable):  # if the files cannot be checked, the verdict is not current
        described = _described(service, dump)
        described.health.stale = True
        return described
    return _described(service, dump)


@router.patch("/dumps/{id}", response_model=Dump)
def change_dump(service: Served, id: PathId, query: Waiting, options: DumpOptions) -> Response:
    """Changing `select` or `opaque_dtype` indexes the dump again."""
    return _once_indexed(service, service.registrar.change(id, options), query, 200)


@router.delete("/dumps/{id}", status_code=204)
def delete_dump(service: Served, id: PathId) -> None:
    """Forgets the dump, with its watchpoints, jobs and hits. No file is removed."""
    with service.catalog.writing() as connection:
        for job in jobs.unfinished(connection):
            if id in (job.dump, job.other_dump):
                service.runner.cancel(connection, job.id)
        dumps.forget(connection, id)


@router.post("/dumps/{id}/index", status_code=202, response_model=Job)
def index_dump(service: Served, id: PathId, query: Waiting, request: IndexRequest | None = None) -> Response:
    """Indexes again, reading only what changed."""
    with service.catalog.writing() as connection:
        dumps.get(connection, id)
        service.runner.ensure_room(connection)
        job = service.runner.submit(connection, "index", id, request or IndexRequest())
    return started(service, job, query)


@router.get("/dumps/{id}/problems", response_model=Page[Problem])
def list_problems(service: Served, id: PathId, query: Annotated[ProblemQuery, Query()]) -> Response:
    """Each file that could not be used, and why."""
    with service.catalog.reading() as connection:
        followed = dumps.get(connection, id).follow
        return as_json(problems.listing(connection, id, followed, query.pending, query.paging))

"""Routes of dumps."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from dumpscope.api.context import PathId, Served
from dumpscope.api.queries import ListQuery, as_json
from dumpscope.catalog import dumps, jobs, problems
from dumpscope.model.base import Page, Text
from dumpscope.model.dumps import Dump, DumpOptions, NewDump, Problem
from dumpscope.model.jobs import IndexRequest, Job

router = APIRouter(tags=["dumps"])


class DumpQuery(ListQuery):
    path: Text | None = None
    """Only the dump at this resolved path."""


@router.post(
    "/dumps", status_code=201, response_model=Dump, responses={200: {"model": Dump, "description": "A known path"}}
)
def register_dump(service: Served, new: NewDump) -> Response:
    """Registers a directory and starts indexing it. A known path is indexed again, with any options given."""
    dump, created = service.registrar.register(new)
    return as_json(dump, 201 if created else 200)


@router.get("/dumps", response_model=Page[Dump])
def list_dumps(service: Served, query: Annotated[DumpQuery, Query()]) -> Response:
    with service.catalog.reading() as connection:
        return as_json(dumps.listing(connection, query.path, query.paging))


@router.get("/dumps/{id}", response_model=Dump)
def get_dump(service: Served, id: PathId) -> Response:
    with service.catalog.reading() as connection:
        return as_json(dumps.describe(connection, dumps.get(connection, id)))


@router.patch("/dumps/{id}", response_model=Dump)
def change_dump(service: Served, id: PathId, options: DumpOptions) -> Response:
    """Changing `select` or `opaque_dtype` indexes the dump again."""
    return as_json(service.registrar.change(id, options))


@router.delete("/dumps/{id}", status_code=204)
def delete_dump(service: Served, id: PathId) -> None:
    """Forgets the dump, with its watchpoints, jobs and hits. No file is removed."""
    with service.catalog.writing() as connection:
        for job in jobs.unfinished(connection):
            if id in (job.dump, job.other_dump):
                service.runner.cancel(connection, job.id)
        dumps.forget(connection, id)


@router.post("/dumps/{id}/index", status_code=202, response_model=Job)
def index_dump(service: Served, id: PathId, request: IndexRequest | None = None) -> Response:
    """Indexes again, reading only what changed."""
    with service.catalog.writing() as connection:
        dumps.get(connection, id)
        service.runner.ensure_room(connection)
        return as_json(service.runner.submit(connection, "index", id, request or IndexRequest()), 202)


@router.get("/dumps/{id}/problems", response_model=Page[Problem])
def list_problems(service: Served, id: PathId, query: Annotated[ListQuery, Query()]) -> Response:
    """Each file that could not be used, and why."""
    with service.catalog.reading() as connection:
        return as_json(problems.listing(connection, id, dumps.get(connection, id).follow, query.paging))

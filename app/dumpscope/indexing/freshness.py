"""Looks at the disk before an answer is given, by indexing what has changed."""

import json
import time
from contextlib import suppress
from typing import Any

from sqlalchemy import Connection

from dumpscope.catalog import dumps, jobs
from dumpscope.catalog.dumps import Registration
from dumpscope.errors import Conflict, NotFound
from dumpscope.indexing import folder_queries
from dumpscope.indexing.indexer import Indexer
from dumpscope.jobs.context import JobContext, Stopped, TaskContext, place_of
from dumpscope.jobs.runner import Runner
from dumpscope.model.jobs import IndexRequest, Progress
from dumpscope.model.select import Numbers, Select

# A request that has seen the dump change leaves the rest of the indexing to a job after this long.
_REQUEST_SECONDS = 1
_REQUEST_STALL_SECONDS = 30


def current_dump(context: JobContext, dump_id: int, iterations: Numbers | None = None) -> Registration:
    """The dump as it is on disk now, at least in `iterations`. Notes on the job which version it covers."""
    with context.catalog.reading() as connection:
        dump = dumps.get(connection, dump_id)
        if not dump.indexed and jobs.get(connection, dump.job).state == "cancelled":
            raise Conflict(f"Indexing {dump.name} was cancelled, so index it again.")
    place_of(context.settings, dump)
    if not (context.job.following and dump.indexed):  # following has just looked
        _index(context, dump, IndexRequest(iterations=iterations if dump.indexed else None))
    with context.committing() as connection:
        if not dump.indexed:
            dumps.change(connection, dump_id, indexed=True)
        dump = dumps.get(connection, dump_id)
        # A job that resumes has done part of its work on the version that it began with.
        if context.job.version is None:
            _note_version(connection, context, dump)
    return dump


def refresh_folder(context: TaskContext, dump_id: int, folder: int) -> None:
    """For a request that finds a tensor's file to be another than the one that was indexed."""
    with context.catalog.reading() as connection:
        dump, paths = dumps.get(connection, dump_id), folder_queries.paths(connection, [folder])
    _index(context, dump, IndexRequest(folders=paths))


def refresh_dump(runner: Runner, dump_id: int) -> None:
    """For a request that must know whether the dump has changed, and need not wait for all of the change."""
    context, started = runner.task_context(), time.monotonic()
    context.stall_seconds = min(context.stall_seconds, _REQUEST_STALL_SECONDS)
    with context.catalog.reading() as connection:
        dump = dumps.get(connection, dump_id)

    def enough() -> bool:
        with context.catalog.reading() as connection:
            changed = dumps.get(connection, dump.id).version != dump.version
        return changed and time.monotonic() - started > _REQUEST_SECONDS

    try:
        _index(context, dump, IndexRequest(), retry=False, enough=enough)
    except Stopped:
        with context.catalog.writing() as connection:
            if not any(job.kind == "index" and job.dump == dump.id for job in jobs.unfinished(connection)):
                runner.submit(connection, "index", dump.id, IndexRequest())


def _index(context: TaskContext, dump: Registration, request: IndexRequest, **options: Any) -> None:
    """Takes the options of `Indexer.index`, and tells listeners if the dump changed."""
    try:
        Indexer(context, dump.id, Progress()).index(request, **options)
    finally:
        with suppress(NotFound), context.catalog.writing() as connection:
            if dumps.get(connection, dump.id).version != dump.version:
                dumps.announce(connection, dump.id)


def _note_version(connection: Connection, context: JobContext, dump: Registration) -> None:
    if dump.id == context.job.dump:
        given = Select.model_validate(context.job.request.get("select") or {})
        selections = [each.model_dump(exclude_none=True) for each in (given, dump.select) if each and each.narrows]
        jobs.advance(connection, context.job.id, False, version=dump.version, selections=json.dumps(selections))
    else:
        jobs.advance(connection, context.job.id, False, other_version=dump.version)

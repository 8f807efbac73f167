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
from dumpscope.jobs.context import Reading, Run, Stopped, place_of
from dumpscope.jobs.runner import Runner
from dumpscope.model.jobs import IndexRequest, Progress
from dumpscope.model.select import Numbers, Select

# A request that has seen the dump change leaves the rest of the indexing to a job after this long.
_REQUEST_SECONDS = 1
_REQUEST_STALL_SECONDS = 30


def current_dump(run: Run, dump_id: int, iterations: Numbers | None = None) -> Registration:
    """The dump as it is on disk now, at least in `iterations`. Notes on the job which version it covers."""
    with run.catalog.reading() as connection:
        dump = dumps.get(connection, dump_id)
        if not dump.indexed and jobs.get(connection, dump.job).state == "cancelled":
            raise Conflict(f"Indexing {dump.name} was cancelled, so index it again.")
    place_of(run.settings, dump)
    if not (run.job.following and dump.indexed):  # following has just looked
        _index(run, dump, IndexRequest(iterations=iterations if dump.indexed else None))
    with run.committing() as connection:
        if not dump.indexed:
            dumps.change(connection, dump_id, indexed=True)
        dump = dumps.get(connection, dump_id)
        # A job that resumes has done part of its work on the version that it began with.
        if run.job.version is None:
            _note_version(connection, run, dump)
    return dump


def refresh_folder(reading: Reading, dump_id: int, folder: int) -> None:
    """For a request that finds a tensor's file to be another than the one that was indexed."""
    with reading.catalog.reading() as connection:
        dump, paths = dumps.get(connection, dump_id), folder_queries.paths(connection, [folder])
    _index(reading, dump, IndexRequest(folders=paths))


def refresh_dump(runner: Runner, dump_id: int) -> None:
    """For a request that must know whether the dump has changed, and need not wait for all of the change."""
    reading, started = runner.reading(), time.monotonic()
    reading.stall_seconds = min(reading.stall_seconds, _REQUEST_STALL_SECONDS)
    with reading.catalog.reading() as connection:
        dump = dumps.get(connection, dump_id)

    def enough() -> bool:
        with reading.catalog.reading() as connection:
            changed = dumps.get(connection, dump.id).version != dump.version
        return changed and time.monotonic() - started > _REQUEST_SECONDS

    try:
        _index(reading, dump, IndexRequest(), retry=False, enough=enough)
    except Stopped:
        with reading.catalog.writing() as connection:
            if not any(job.kind == "index" and job.dump == dump.id for job in jobs.unfinished(connection)):
                runner.submit(connection, "index", dump.id, IndexRequest())


def _index(reading: Reading, dump: Registration, request: IndexRequest, **options: Any) -> None:
    """Takes the options of `Indexer.index`, and tells listeners if the dump changed."""
    try:
        Indexer(reading, dump.id, Progress()).index(request, **options)
    finally:
        with suppress(NotFound), reading.catalog.writing() as connection:
            if dumps.get(connection, dump.id).version != dump.version:
                dumps.announce(connection, dump.id)


def _note_version(connection: Connection, run: Run, dump: Registration) -> None:
    if dump.id == run.job.dump:
        given = Select.model_validate(run.job.request.get("select") or {})
        selections = [each.model_dump(exclude_none=True) for each in (given, dump.select) if each and each.narrows]
        jobs.advance(connection, run.job.id, False, version=dump.version, selections=json.dumps(selections))
    else:
        jobs.advance(connection, run.job.id, False, other_version=dump.version)

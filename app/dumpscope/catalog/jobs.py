"""Queries on jobs. Each change of state or progress commits with its event."""

import json
import time
from datetime import UTC, datetime
from typing import Any, NamedTuple, cast

from sqlalchemy import Connection, bindparam, func, or_, select, update

from dumpscope.catalog import dumps, events, health, schema
from dumpscope.catalog.bulk import insert_one
from dumpscope.catalog.cursors import Paging, page
from dumpscope.errors import NotFound
from dumpscope.model.base import Page, Record
from dumpscope.model.jobs import UNFINISHED, Coverage, IndexRequest, Job, JobKind, JobState, Progress

_jobs = schema.jobs
_c = _jobs.c
_visible = select(_jobs, health.STALE).select_from(health.WITH_DUMPS).where(~schema.dumps.c.deleted)
_ONE = _visible.where(_c.id == bindparam("job"))
_OPEN = or_(*(_c.state == state for state in UNFINISHED))
_UNFINISHED = select(_c.id, _c.kind, _c.state, _c.dump, _c.other_dump, _c.following).where(_OPEN)
_ADVANCE = update(_jobs).where(_c.id == bindparam("job"), _OPEN)


class Unfinished(NamedTuple):
    """A job that is queued or running."""

    id: int
    kind: JobKind
    state: JobState
    dump: int
    other_dump: int | None
    following: bool


def verdict_of(kind: JobKind, state: JobState, result: dict[str, Any] | None, error: str | None) -> dict[str, Any]:
    """A job's `verdict` and `reasons`."""
    if kind in ("index", "summarise") or state in UNFINISHED:
        return {}
    if state == "succeeded" and result:
        return {"verdict": result["verdict"], "reasons": result["reasons"]}
    return {"verdict": "incomplete", "reasons": [error or "The job was cancelled."]}


def _record(row: Any) -> Job:
    result = row.result and json.loads(row.result)
    return Job(
        **verdict_of(row.kind, row.state, result, row.error),
        version=row.version,
        selections=json.loads(row.selections),
        stale=row.stale,
        id=row.id,
        kind=row.kind,
        dump=row.dump,
        state=row.state,
        following=row.following,
        request=json.loads(row.request),
        progress=Progress(done=row.done, total=row.total),
        steps=Progress(done=row.steps_done, total=row.steps_total) if row.steps_total else None,
        seconds_left=row.seconds_left if row.state == "running" else None,
        coverage=Coverage.model_validate_json(row.coverage),
        result=result,
        error=row.error,
        seq=row.seq,
        created=datetime.fromtimestamp(row.created, UTC),
        finished=row.finished and datetime.fromtimestamp(row.finished, UTC),
    )


def get(connection: Connection, job: int) -> Job:
    row = connection.execute(_ONE, {"job": job}).first()
    if row is None:
        raise NotFound(
            f"There is no job {job}; it may have expired, or its dump was deleted. GET /api/v1/jobs lists them."
        )
    return _record(row)


def listing(connection: Connection, paging: Paging, newest_first: bool, **equal: Any) -> Page[Job]:
    query = _visible.where(*(_c[name] == value for name, value in equal.items() if value is not None))
    return page(connection, query, [-_c.id if newest_first else _c.id], paging, lambda rows: [_record(r) for r in rows])


def unfinished(connection: Connection) -> list[Unfinished]:
    return sorted(Unfinished(*row) for row in connection.execute(_UNFINISHED).all())


def count_by_state(connection: Connection) -> dict[tuple[str, str], int]:
    query = select(_c.kind, _c.state, func.count()).group_by(_c.kind, _c.state)
    return {(kind, state): number for kind, state, number in connection.execute(query)}


def checkpoint(connection: Connection, job: int) -> str | None:
    return cast(str | None, connection.scalar(select(_c.checkpoint).where(_c.id == job)))


def follow_up_request(connection: Connection, dump: int, **fields: Any) -> IndexRequest:
    """For an index job that the server starts by itself. It keeps the `on_error` of the dump's latest one."""
    on_error = get(connection, dumps.get(connection, dump).job).request.get("on_error")
    return IndexRequest(**fields, on_error=on_error) if on_error else IndexRequest(**fields)


def add(
    connection: Connection,
    kind: JobKind,
    dump: int,
    request: Record,
    *,
    other_dump: int | None = None,
    following: bool = False,
    checkpoint: Record | None = None,
    sets_health: bool = False,
) -> Job:
    row = {"kind": kind, "dump": dump, "other_dump": other_dump, "following": following, "state": "queued"}
    row |= {"request": request.model_dump_json(exclude_unset=True), "coverage": "{}", "done": 0, "total": 0}
    row |= {"checkpoint": checkpoint.model_dump_json() if checkpoint else None, "seq": events.newest(connection)}
    job = get(connection, insert_one(connection, _jobs, row | {"created": time.time(), "sets_health": sets_health}))
    if kind == "index":
        dumps.change(connection, dump, job=job.id)
    events.announce(connection, "job", dump, job, job.id)
    return job


def advance(connection: Connection, job: int, announce: bool, **columns: Any) -> bool:
    """Changes a job unless it has ended, and says whether it did. Records are stored as their JSON."""
    values = {name: value.model_dump_json() if isinstance(value, Record) else value for name, value in columns.items()}
    changed = connection.execute(_ADVANCE, values | {"job": job}).rowcount > 0
    if changed and announce:
        record = get(connection, job)
        events.announce(connection, "job", record.dump, record, job)
    return changed


def finish(connection: Connection, job: int, state: JobState, **columns: Any) -> bool:
    """Ends a job unless it has ended. An index job that stopped midway leaves its dump marked as not indexed."""
    row = connection.execute(select(_c.kind, _c.dump, _c.state, _c.sets_health).where(_c.id == job)).first()
    if row is None or row.state not in UNFINISHED:
        return False
    before = health.of_dump(connection, row.dump) if row.sets_health and state == "succeeded" else None
    advance(connection, job, False, state=state, finished=time.time(), checkpoint=None, **columns)
    if row.kind == "index":
        dumps.change(
            connection, row.dump, indexed="result" in columns and not dumps.pending_steps(connection, row.dump)
        )
    if row.kind == "index" or before:
        dump = dumps.announce(connection, row.dump)
        if before and health.differ(before, dump.health):
            events.announce(connection, "health", row.dump, dump)
    events.announce(connection, "job", row.dump, get(connection, job), job)
    return True

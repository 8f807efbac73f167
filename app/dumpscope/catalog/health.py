"""Queries on a dump's health, from its latest full check and diagnosis, and on whether a verdict is stale."""

import json
import time

from sqlalchemy import Connection, bindparam, func, select

from dumpscope.catalog import schema
from dumpscope.model.dumps import DumpHealth, OriginPlace

_c, _dump, _other = schema.jobs.c, schema.dumps, schema.dumps.alias("other")
_GROWING = _dump.c.follow & (_dump.c.settles > bindparam("now", callable_=time.time))
#: Jobs with their dumps, for `STALE`.
WITH_DUMPS = schema.jobs.join(_dump, _dump.c.id == _c.dump).outerjoin(_other, _other.c.id == _c.other_dump)
STALE = func.coalesce(
    (_c.version != _dump.c.version) | (_c.other_version != _other.c.version) | (_c.provisional & ~_GROWING), False
).label("stale")

_each = schema.jobs.alias("each").c
#: The ids of the jobs that some dump's health rests on.
JOBS = select(func.max(_each.id)).where(_each.sets_health, _each.state == "succeeded").group_by(_each.dump, _each.kind)
_LATEST = (
    select(_c.id, _c.kind, _c.version, STALE, func.json_extract(_c.result, "$.verdict").label("verdict"))
    .add_columns(func.json_extract(_c.result, "$.findings").label("findings"))
    .add_columns(func.json_extract(_c.result, "$.origin").label("origin"))
    .select_from(WITH_DUMPS)
    .where(_c.id.in_(JOBS.where(_each.dump == bindparam("dump"))))
)
_BEST_FIRST = ("clean", "incomplete", "fault")


def of_dump(connection: Connection, dump: int) -> DumpHealth:
    jobs = connection.execute(_LATEST, {"dump": dump}).all()
    if not jobs:
        return DumpHealth()
    job = max(jobs, key=lambda j: (j.version, not j.stale, _BEST_FIRST.index(j.verdict), j.kind == "diagnose"))
    current = [each for each in jobs if each.version == job.version]
    kinds = [finding["kind"] for each in current for finding in json.loads(each.findings or "[]")]
    origin = next((OriginPlace.model_validate_json(each.origin) for each in current if each.origin), None)
    return DumpHealth(
        verdict=job.verdict, job=job.id, stale=job.stale, findings=list(dict.fromkeys(kinds)), origin=origin
    )


def differ(one: DumpHealth, other: DumpHealth) -> bool:
    """Whether they say different things of the run, and do not only rest on different jobs."""
    return (one.verdict, one.origin, one.findings) != (other.verdict, other.origin, other.findings)

"""Removes expired jobs and the rows of deleted dumps, a bounded number at a time so that the writer stays free."""

import math
from typing import Any

from sqlalchemy import Connection, Table, delete, select, tuple_

from dumpscope.catalog import health, schema, summaries
from dumpscope.catalog.bulk import among

_MANY_ROWS = 100_000
# Hits go first: their events are rendered from the tables that follow.
_DUMP_TABLES = (
    *(schema.hits, schema.structure_files, schema.problems, schema.id_ranges, schema.blocks),
    *(schema.steps, schema.nodes, schema.folders, schema.revisions, schema.watchpoints, schema.alerts, schema.trends),
)
_BLOB_TABLES = (schema.structures, schema.arguments, schema.layouts, schema.pair_errors)
# A row that holds a blob takes as long to delete as this many others.
_ROWS_PER_BLOB = 200


def _delete_some(connection: Connection, table: Table, condition: Any, limit: int) -> int:
    some = select(*table.primary_key.columns).where(condition).limit(limit)
    return connection.execute(delete(table).where(tuple_(*table.primary_key.columns).in_(some))).rowcount


def _blobs(limit: int) -> int:
    return limit // _ROWS_PER_BLOB + 1


def _drop_jobs(connection: Connection, condition: Any, limit: int) -> int:
    ids = connection.scalars(select(schema.jobs.c.id).where(condition).limit(limit)).all()
    if not ids:
        return 0
    return (
        _delete_some(connection, schema.job_hits, among(schema.job_hits.c.job, ids), limit)
        or _delete_some(connection, schema.pair_blocks, among(schema.pair_blocks.c.job, ids), _blobs(limit))
        or _delete_some(connection, schema.jobs, among(schema.jobs.c.id, ids), limit)
    )


def expire_jobs(connection: Connection, before: float, limit: int) -> int:
    """Keeps those that a dump refers to: its latest index job, and the jobs of its health."""
    jobs = schema.jobs.c
    unused = jobs.id.not_in(select(schema.dumps.c.job)) & jobs.id.not_in(health.JOBS)
    return _drop_jobs(connection, (jobs.finished < before) & unused, limit)


def drop_history(connection: Connection) -> None:
    """Removes at once all events, all deleted dumps, and all jobs that can expire. For a cache."""
    connection.execute(delete(schema.events))
    while expire_jobs(connection, math.inf, _MANY_ROWS) or purge_deleted(connection, _MANY_ROWS):
        pass


def purge_deleted(connection: Connection, limit: int) -> int:
    """Returns how many rows went; 0 when nothing is left to remove."""
    dump = connection.scalar(select(schema.dumps.c.id).where(schema.dumps.c.deleted).limit(1))
    if dump is None:
        return 0
    if dropped := _drop_jobs(connection, schema.jobs.c.dump == dump, limit):
        return dropped
    its_chunks = schema.block_chunks.c.block.in_(select(schema.blocks.c.id).where(schema.blocks.c.dump == dump))
    if dropped := _delete_some(connection, schema.block_chunks, its_chunks, _blobs(limit)):
        return dropped
    for table in *_DUMP_TABLES, *_BLOB_TABLES:
        most = _blobs(limit) if table in _BLOB_TABLES else limit
        if dropped := _delete_some(connection, table, table.c.dump == dump, most):
            return dropped
    tensors = schema.tensors
    ids = connection.scalars(select(tensors.c.id).where(tensors.c.dump == dump).limit(limit)).all()
    summaries.drop(connection, ids)
    return _delete_some(connection, tensors, among(tensors.c.id, ids), limit) or _delete_some(
        connection, schema.dumps, schema.dumps.c.id == dump, limit
    )

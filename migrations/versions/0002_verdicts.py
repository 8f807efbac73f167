"""Versions of dumps, the verdicts of jobs, and optional watchpoints."""

import json
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_UNKNOWN = "This job ran before an upgrade, when less was checked for missing data. Start it again."


def upgrade() -> None:
    op.add_column("dumps", sa.Column("version", sa.Integer(), nullable=False, server_default="0"))
    op.add_column("dumps", sa.Column("settles", sa.Float(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("version", sa.Integer(), nullable=True))
    op.add_column("jobs", sa.Column("other_version", sa.Integer(), nullable=True))
    op.add_column("jobs", sa.Column("selections", sa.Text(), nullable=False, server_default="[]"))
    op.add_column("jobs", sa.Column("sets_health", sa.Boolean(), nullable=False, server_default="0"))
    op.add_column("jobs", sa.Column("provisional", sa.Boolean(), nullable=False, server_default="0"))
    op.create_index("jobs_for_health", "jobs", ["dump", "sets_health", "kind", "state"])
    # Nothing says which files the earlier jobs saw, so each counts as covering a version that has passed.
    op.execute("UPDATE dumps SET version = 1")
    op.execute("UPDATE jobs SET version = 0 WHERE kind != 'index' AND state != 'queued'")
    op.execute(
        "UPDATE revisions SET definition = json_set(definition, '$.optional', json('true')) "
        "WHERE watchpoint IN (SELECT id FROM watchpoints WHERE recommendation != 'NaN or Inf')"
    )
    connection = op.get_bind()
    rows = connection.execute(sa.text("SELECT id, kind, request, result FROM jobs WHERE version = 0")).all()
    change = sa.text("UPDATE jobs SET result = :result, selections = :selections, sets_health = :whole WHERE id = :id")
    for job, kind, request, result in rows:
        select = json.loads(request).get("select") or {}
        selections = [select] if any(value is not None for value in select.values()) else []
        values = {"result": result and _with_verdict(json.loads(result)), "selections": json.dumps(selections)}
        connection.execute(change, values | {"id": job, "whole": kind == "diagnose" and not selections})


def _with_verdict(result: dict[str, Any]) -> str:
    if fault := result.get("origin") or result.get("first_divergence"):
        reason = fault["explanation"]
    elif result.get("hits"):
        reason = f"Hits: {result['hits']:,}."
    elif mismatched := result.get("statuses", {}).get("shape_mismatch"):
        reason = f"Pairs that differ in shape: {mismatched:,}."
    else:
        reason = _UNKNOWN
    return json.dumps(result | {"verdict": "incomplete" if reason == _UNKNOWN else "fault", "reasons": [reason]})

"""Blocks of columns, structures and pairs as compressed data, pending folders, and a job's progress in steps."""

import json
import zlib
from typing import Any

import numpy as np
import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_STATUSES = (
    *("identical", "close", "inherited", "diverged"),
    *("shape_mismatch", "undecided", "unreadable", "left_only", "right_only"),
)
_PAIRED_BY = (None, "mapping", "name", "order")
_BASES = (None, "values", "statistics")
_ERRORS = ("max_abs_error", "max_rel_error", "l2_error", "rel_l2_error", "cosine", "within_tolerance")
_COMPARED = ("min", "max", "mean", "l2_norm")
_OBJECTS = ("node", "io", "slot", "note", "max_abs_error_at", "max_rel_error_at")
_PAIR = np.dtype(
    [(name, "<i8") for name in ("id", "left", "right", "iteration", "rank")]
    + [(name, "i1") for name in ("status", "paired_by", "basis", "bitwise_equal")]
    + [(name, "<f8") for name in ("carried_error", "tolerance", *_ERRORS)]
    + [(f"{name}_difference", "<f8") for name in _COMPARED]
    + [("right_norm", "<f8"), ("size", "<i8"), ("non_finite_mismatches", "<i8")]
    + [(name, "<i4") for name in _OBJECTS]
)
_BLOCK_PAIRS = 4000
_CONSTANT_ITERATION = -2


def upgrade() -> None:
    _add_tables()
    connection = op.get_bind()
    for (structure,) in connection.exec_driver_sql("SELECT id FROM structures").all():
        change = "UPDATE structures SET data = ? WHERE id = ?"
        connection.exec_driver_sql(change, (_packed_structure(connection, structure), structure))
    op.execute("UPDATE nodes SET structure = (SELECT min(structure) FROM placements WHERE node = nodes.id)")
    jobs = "SELECT id, state IN ('queued', 'running'), checkpoint FROM jobs WHERE kind = 'compare'"
    for job, unfinished, checkpoint in connection.exec_driver_sql(jobs).all():
        # A job that resumes does its interrupted step again.
        _move_pairs(connection, job, json.loads(checkpoint or "{}").get("last_pair", 0) if unfinished else 2**62)
    op.execute("DELETE FROM measurements WHERE question LIKE 'gap %'")
    for table in "placements", "stacks", "pairs":
        op.drop_table(table)


def _required(kind: Any, *names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, kind, nullable=False) for name in names]


def _key(*names: str) -> list[sa.Column[Any]]:
    return [sa.Column(name, sa.Integer, primary_key=True) for name in names]


def _add_tables() -> None:
    op.add_column("folders", sa.Column("pending", sa.Boolean(), nullable=False, server_default="0"))
    op.add_column("nodes", sa.Column("structure", sa.Integer()))
    op.add_column("structures", sa.Column("data", sa.LargeBinary(), nullable=False, server_default=""))
    op.add_column("jobs", sa.Column("steps_done", sa.Integer()))
    op.add_column("jobs", sa.Column("steps_total", sa.Integer()))
    op.add_column("jobs", sa.Column("seconds_left", sa.Float()))
    op.create_table(
        "blocks",
        *_key("id"),
        *_required(sa.Integer, "dump", "folder", "iteration", "rank", "layout"),
        sa.Column("first_id", sa.Integer),
        *_required(sa.Boolean, "live", "timed"),
        *_required(sa.Text, "source", "digest"),
        *_required(sa.JSON, "totals"),
        sqlite_autoincrement=True,
    )
    op.create_index("blocks_in_order", "blocks", ["dump", "iteration", "rank"])
    op.create_index("blocks_by_folder", "blocks", ["folder"])
    op.create_index("blocks_by_layout", "blocks", ["layout"])
    op.create_table("block_chunks", *_key("block", "number"), *_required(sa.LargeBinary, "data"))
    op.create_table(
        "layouts",
        *_key("id"),
        *_required(sa.Integer, "dump"),
        *_required(sa.Text, "digest"),
        *_required(sa.LargeBinary, "data"),
        sqlite_autoincrement=True,
    )
    op.create_index("layouts_by_digest", "layouts", ["dump", "digest"], unique=True)
    op.create_table("id_ranges", *_key("first"), *_required(sa.Integer, "last", "dump", "folder"))
    op.create_table("arguments", *_key("folder"), *_required(sa.Integer, "dump"), *_required(sa.LargeBinary, "data"))
    op.create_table(
        "pair_errors",
        *_key("id"),
        *_required(sa.Integer, "dump", "iteration", "rank"),
        *_required(sa.LargeBinary, "data"),
        sqlite_autoincrement=True,
    )
    op.create_index("pair_errors_by_step", "pair_errors", ["dump", "iteration", "rank"])
    op.create_table(
        "pair_blocks",
        *_key("job", "first"),
        *_required(sa.Integer, "last"),
        *_required(sa.JSON, "contents"),
        *_required(sa.LargeBinary, "data"),
    )


def _packed_structure(connection: sa.Connection, structure: int) -> bytes:
    query = (
        "SELECT name, graph, stack, forward_stacks, detail FROM placements JOIN nodes ON nodes.id = node WHERE "
        "placements.dump = (SELECT dump FROM structures WHERE id = ?1) AND placements.structure = ?1 "
        "ORDER BY placements.id"
    )
    stacks: dict[int | None, int] = {None: 0}
    nodes = []
    for name, graph, stack, forward_stacks, text in connection.exec_driver_sql(query, (structure,)).all():
        detail = json.loads(text)
        own, *forward = (stacks.setdefault(each, len(stacks)) for each in (stack, *json.loads(forward_stacks)))
        nodes.append((
            name, detail.get("op_type", ""), graph, detail.get("labels", []), detail.get("role"), detail.get("order"),
            detail.get("parent"), detail.get("inputs", []), detail.get("arguments", []), own, detail.get("forward", []),
            forward, detail.get("subgraph", ""),
        ))  # fmt: skip
    frames: dict[tuple[Any, ...], int] = {}
    numbered = []
    for stack in stacks:
        text = connection.exec_driver_sql("SELECT frames FROM stacks WHERE id = ?", (stack,)).scalar() or "[]"
        numbered.append([frames.setdefault(tuple(frame), len(frames)) for frame in json.loads(text)])
    return zlib.compress(json.dumps({"frames": list(frames), "stacks": numbered, "nodes": nodes}).encode())


def _move_pairs(connection: sa.Connection, job: int, last: int) -> None:
    query = "SELECT id, left_tensor, right_tensor, detail FROM pairs WHERE job = ? AND id > ? AND id <= ?"
    query += " ORDER BY id LIMIT ?"
    after = 0
    while rows := connection.exec_driver_sql(query, (job, after, last, _BLOCK_PAIRS)).all():
        header: dict[str, dict[Any, int]] = {name: {} for name in _OBJECTS}
        records = np.array(
            [_pair(pair, left, right, json.loads(text), header) for pair, left, right, text in rows], _PAIR
        )
        head = json.dumps([_PAIR.descr, {name: list(values) for name, values in header.items()}]).encode()
        data = zlib.compress(head + b"\n" + records.view(np.uint8).reshape(len(records), -1).T.tobytes())
        contents = {name: np.unique(records[name]).tolist() for name in ("status", "iteration", "rank")}
        after = rows[-1][0]
        row = job, rows[0][0], after, json.dumps(contents), data
        connection.exec_driver_sql("INSERT INTO pair_blocks VALUES (?, ?, ?, ?, ?)", row)


def _pair(
    pair: int, left: int | None, right: int | None, detail: dict[str, Any], header: dict[str, dict[Any, int]]
) -> tuple[Any, ...]:
    fields = detail | detail.get("metrics", {})
    floats = [fields.get(name, "nan") for name in ("carried_error", "tolerance", *_ERRORS)]
    floats += [fields.get("differences", {}).get(name, "nan") for name in _COMPARED]
    codes = []
    for name, known in header.items():
        value = fields.get(name)
        codes.append(known.setdefault(tuple(value) if isinstance(value, list) else value, len(known)))
    return (
        pair, left or 0, right or 0, fields.get("iteration", _CONSTANT_ITERATION), fields["rank"],
        _STATUSES.index(fields["status"]), _PAIRED_BY.index(fields.get("paired_by")), _BASES.index(fields.get("basis")),
        fields.get("bitwise_equal", -1), *map(float, floats), np.nan, 0, fields.get("non_finite_mismatches", -1),
        *codes,
    )  # fmt: skip

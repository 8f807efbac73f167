"""The catalog's tables. A change here needs a migration; a test holds the two together."""

from typing import Any

from sqlalchemy import JSON, Boolean, Column, Float, Index, Integer, LargeBinary, MetaData, Table, Text

from dumpscope.model.tensors import Io, Role

metadata = MetaData()

# A code is the place in these tuples, and catalogs hold it: only ever add at the end.
IOS: tuple[Io, ...] = ("input", "output", "parameter")
ROLES: tuple[Role, ...] = ("weight", "optimizer_state", "input", "constant", "gradient", "activation")
# A row that is `IN_BLOCK` is a copy of a block's tensor, by which that tensor's hits are filtered and grouped.
WITH_VALUES, STATISTICS_ONLY, GONE, IN_BLOCK = 0, 1, 2, 3


def _required(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name in names]


def _optional(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind) for name in names]


def _key(kind: Any, *names: str) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True) for name in names]


def _numbered(name: str, *parts: Any) -> Table:
    """A table whose ids are never reused."""
    return Table(name, metadata, *_key(Integer, "id"), *parts, sqlite_autoincrement=True)


# `settles` is the time from which a followed dump counts as finished, unless `version` grows again.
dumps = _numbered(
    "dumps",
    *_required(Text, "path", "name"),
    *_optional(Text, "format", "selection", "opaque_dtype"),
    *_required(Boolean, "follow", "indexed", "deleted"),
    *_required(Integer, "job"),
    Column("version", Integer, nullable=False, server_default="0"),
    Column("settles", Float, nullable=False, server_default="0"),
    Index("dumps_by_path", "path"),
)

# `digest` covers every file of a folder; `basis` covers what all of its tensors rest on, besides their own file.
# A `pending` folder has yet to be read, and the dump's version has already moved for it.
folders = _numbered(
    "folders",
    *_required(Integer, "dump", "graph"),
    *_required(Text, "path", "net"),
    *_optional(Integer, "iteration", "rank", "structure"),
    *_optional(Text, "digest", "basis"),
    Column("pending", Boolean, nullable=False, server_default="0"),
    Index("folders_by_path", "dump", "path", unique=True),
)

# `structure` is the first that holds the node.
nodes = _numbered(
    "nodes",
    *_required(Integer, "dump"),
    *_required(Text, "net", "name", "op_type"),
    *_optional(Integer, "structure"),
    Index("nodes_by_name", "dump", "name", "net", unique=True),
)

encodings = _numbered(
    "encodings",
    *_required(Text, "spec"),
    *_required(Integer, "bytes"),
    Index("encodings_by_spec", "spec", unique=True),
)

tensors = _numbered(
    "tensors",
    *_required(Integer, "dump", "folder", "node", "iteration", "rank", "graph", "position", "io", "role", "state"),
    *_required(Integer, "stamp", "encoding", "occurrence", "superseded", "overflowed"),
    *_optional(Integer, "timestamp", "start"),
    *_required(Text, "slot", "source", "part", "file"),
    # The last three columns let a check count its tensors from the index alone.
    Index("tensors_in_order", "dump", "iteration", "rank", "position", "id", "state", "io", "node"),
    # With the node first, every batch of new tensors would rewrite pages all over this index.
    Index("tensors_by_node", "dump", "iteration", "rank", "node"),
    Index("tensors_by_folder", "folder"),
)

# A block holds, as columns, all tensors of a folder that has statistics only. It never changes. One that was replaced
# stays, though not `live`, while it has tensors that no later one has. `first_id` is NULL unless its ids are in a row.
# One that is `in_place` has its figures in the recording, and has a chunk only for ids that are not in a row.
blocks = _numbered(
    "blocks",
    *_required(Integer, "dump", "folder", "iteration", "rank", "layout"),
    *_optional(Integer, "first_id"),
    *_required(Boolean, "live", "timed"),
    *_required(Text, "source", "digest"),
    *_required(JSON, "totals"),
    Column("in_place", Boolean, nullable=False, server_default="0"),
    Index("blocks_in_order", "dump", "iteration", "rank"),
    Index("blocks_by_folder", "folder"),
    Index("blocks_by_layout", "layout"),
)

# The columns that differ from step to step, cut up so that a series reads little of each block.
block_chunks = Table(
    "block_chunks",
    metadata,
    *_key(Integer, "block", "number"),
    *_required(LargeBinary, "data"),
)

# The columns that say which tensor each row is. Blocks that have the same tensors share them.
layouts = _numbered(
    "layouts",
    *_required(Integer, "dump"),
    *_required(Text, "digest"),
    *_required(LargeBinary, "data"),
    Index("layouts_by_digest", "dump", "digest", unique=True),
)

# The tensor ids that are reserved for a folder's blocks.
id_ranges = Table("id_ranges", metadata, *_key(Integer, "first"), *_required(Integer, "last", "dump", "folder"))

# SQLite would store NaN as NULL. No figure is ever NaN, so NULL always means unknown.
summaries = Table(
    "summaries",
    metadata,
    *_key(Integer, "tensor"),
    *_required(Integer, "size"),
    *_optional(Integer, "has_nan", "has_pos_inf", "has_neg_inf", "nan_count", "pos_inf_count", "neg_inf_count"),
    *_optional(Integer, "zero_count", "negative_count", "positive_count"),
    *_optional(Float, "min", "max", "mean", "abs_mean", "sd", "l2_norm"),
)

# Results are JSON text, which keeps NaN.
measurements = Table(
    "measurements",
    metadata,
    *_key(Integer, "tensor"),
    *_key(Text, "question"),
    *_required(JSON, "answer"),
    sqlite_with_rowid=False,
)

# What comparisons have measured on values, a batch of pairs in each row, by the left side's step.
pair_errors = _numbered(
    "pair_errors",
    *_required(Integer, "dump", "iteration", "rank"),
    *_required(LargeBinary, "data"),
    Index("pair_errors_by_step", "dump", "iteration", "rank"),
)

# Totals of one folder's tensors at one iteration and rank, so that no overview has to visit tensors.
steps = Table(
    "steps",
    metadata,
    *_key(Integer, "dump", "iteration", "rank", "folder"),
    *_required(Integer, "tensors", "statistics_only", "summarised", "non_finite", "nan", "inf", "undecided"),
    *_required(Integer, "unchecked", "waiting"),
    *_required(Float, "bytes"),
    *_optional(Float, "abs_max"),
    Index("steps_by_folder", "folder"),
    sqlite_with_rowid=False,
)

problems = _numbered(
    "problems",
    *_required(Integer, "dump"),
    *_optional(Integer, "folder", "iteration", "rank"),
    *_required(Text, "stage", "file", "reason", "source"),
    *_required(Boolean, "listed"),
    *_required(Float, "since"),
    Index("problems_by_file", "dump", "file", "reason", unique=True),
    Index("problems_by_folder", "folder"),
)

# Ranks and iterations that ran the same graphs share one structure.
structures = _numbered(
    "structures",
    *_required(Integer, "dump"),
    *_required(Text, "net", "digest"),
    Column("data", LargeBinary, nullable=False, server_default=""),
    Index("structures_by_digest", "dump", "net", "digest", unique=True),
)

# Which structure a set of files gave, by a digest of their stamps or of their contents.
structure_files = Table(
    "structure_files",
    metadata,
    *_key(Integer, "dump"),
    *_key(Text, "net", "stamps"),
    *_required(Integer, "structure"),
    sqlite_with_rowid=False,
)

arguments = Table(
    "arguments", metadata, *_key(Integer, "folder"), *_required(Integer, "dump"), *_required(LargeBinary, "data")
)

watchpoints = _numbered(
    "watchpoints",
    *_required(Integer, "dump", "revision"),
    *_required(Boolean, "deleted"),
    *_optional(Text, "recommendation"),
    Index("watchpoints_by_dump", "dump"),
)

revisions = _numbered(
    "revisions",
    *_required(Integer, "dump", "watchpoint", "number"),
    *_required(Text, "name", "condition", "definition"),
    Index("revisions_by_watchpoint", "watchpoint", "number", unique=True),
)

# `document` is the hit as the API gives it, so it stays as found whatever becomes of its file or its watchpoint.
hits = _numbered(
    "hits",
    *_required(Integer, "dump", "met", "iteration", "rank", "position", "tensor", "revision", "version"),
    *_required(Text, "document"),
    Index("hits_in_order", "dump", "iteration", "rank", "position", "tensor", "id", "met"),
    Index("hits_by_tensor", "tensor", "revision", "version", unique=True),
)

# `version` and `other_version` are those of the dumps that it covered. `sets_health` marks a job about the whole dump,
# and `provisional` one whose verdict counts on steps that a growing dump has yet to write.
jobs = _numbered(
    "jobs",
    *_required(Integer, "dump", "done", "total", "seq"),
    *_optional(Integer, "other_dump"),
    *_required(Text, "kind", "state", "request", "coverage"),
    *_optional(Text, "result", "error", "checkpoint"),
    *_required(Boolean, "following"),
    *_required(Float, "created"),
    *_optional(Float, "finished"),
    *_optional(Integer, "version", "other_version"),
    Column("selections", Text, nullable=False, server_default="[]"),
    Column("sets_health", Boolean, nullable=False, server_default="0"),
    Column("provisional", Boolean, nullable=False, server_default="0"),
    *_optional(Integer, "steps_done", "steps_total"),
    *_optional(Float, "seconds_left"),
    Index("jobs_for_health", "dump", "sets_health", "kind", "state"),
    Index("jobs_by_state", "state"),
    Index("jobs_by_dump", "dump"),
)

job_hits = _numbered("job_hits", *_required(Integer, "job", "hit"), Index("job_hits_by_job", "job"))

# A hit's event holds only its id; the others hold their resource as it was.
events = _numbered(
    "events",
    *_required(Text, "type"),
    *_required(Integer, "dump", "created"),
    *_optional(Integer, "job", "hit"),
    *_optional(Text, "data"),
)

# The paths that a client has forgotten or unfollowed. They outlive the dump's own row.
opt_outs = Table("opt_outs", metadata, *_key(Text, "path", "kind"))

# `due` is the time of the next attempt to deliver it, if any. `last_iteration` is the furthest that the run has got.
alerts = _numbered(
    "alerts",
    *_required(Integer, "dump", "last_iteration", "attempts"),
    *_required(Text, "fault", "message"),
    *_optional(Float, "due"),
    Index("alerts_by_fault", "dump", "fault", unique=True),
)

trends = Table("trends", metadata, *_key(Integer, "dump"), *_required(Text, "document"))

# A comparison's pairs as columns, some thousands in each row. Their ids run from `first` to `last`.
pair_blocks = Table(
    "pair_blocks",
    metadata,
    *_key(Integer, "job", "first"),
    *_required(Integer, "last"),
    *_required(JSON, "contents"),
    *_required(LargeBinary, "data"),
)

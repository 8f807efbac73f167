"""Indexing's queries: the folders that the catalog knows, and writing their tensors as rows."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, select, update

from dumpscope.catalog import problems, schema, summaries, tensor_rows
from dumpscope.catalog.bulk import among, insert_columns, insert_rows, json_rows, last_id
from dumpscope.catalog.schema import GONE, IN_BLOCK, IOS, ROLES, STATISTICS_ONLY, WITH_VALUES
from dumpscope.formats.records import Folder, TensorRecord
from dumpscope.model.tensors import Role
from dumpscope.tensors.encoding import Encoding

_f, _t, _e, _steps = schema.folders.c, schema.tensors.c, schema.encodings.c, schema.steps.c
_SAME = (_t.node, _t.io, _t.graph, _t.slot)
_IO_CODES = {io: code for code, io in enumerate(IOS)}
_ROLE_CODES = {role: code for code, role in enumerate(ROLES)}
_USUAL: dict[str, Any] = {"state": WITH_VALUES, "overflowed": 0, "part": "", "file": ""}


class KnownFolder(NamedTuple):
    """A folder as the catalog has it."""

    id: int
    digest: str | None
    basis: str | None
    structure: int | None = None
    pending: bool = False


class KnownTensor(NamedTuple):
    """What tells whether a stored tensor has changed."""

    part: str
    id: int
    stamp: int
    gone: bool


#: A record with what the structure settled about it (node id, role and position), its folder's id and its graph.
Placed = tuple[TensorRecord, int, Role, int, int, int]


_KNOWN = select(_f.path, _f.id, _f.digest, _f.basis, _f.structure, _f.pending).where(_f.dump == bindparam("dump"))
_all_known, _known_at = json_rows(_KNOWN), json_rows(_KNOWN.where(among(_f.path, bindparam("paths"))))


def known(connection: Connection, dump: int, paths: Iterable[str] | None = None) -> dict[str, KnownFolder]:
    rows = _all_known(connection, dump=dump) if paths is None else _known_at(connection, dump=dump, paths=paths)
    return {path: KnownFolder(*rest) for path, *rest in rows}


def add(connection: Connection, dump: int, folders: Sequence[Folder]) -> dict[str, KnownFolder]:
    numbered = list(enumerate(folders, last_id(connection, schema.folders) + 1))
    rows = [(number, dump, f.path, f.net, f.graph, f.iteration, f.rank) for number, f in numbered]
    insert_rows(connection, schema.folders, ("id", "dump", "path", "net", "graph", "iteration", "rank"), rows)
    return {folder.path: KnownFolder(number, None, None) for number, folder in numbered}


def paths(connection: Connection, ids: Iterable[int]) -> list[str]:
    return list(connection.scalars(select(_f.path).where(among(_f.id, ids))))


def describe(connection: Connection, changes: Sequence[dict[str, Any]]) -> None:
    """Sets the same columns in each folder that the key `folder` names."""
    if changes:
        connection.execute(update(schema.folders).where(_f.id == bindparam("folder")), changes)


_tensors_in = json_rows(
    select(_t.folder, _t.source, _t.part, _t.id, _t.stamp, _t.state).where(
        among(_t.folder, bindparam("ids")), _t.state != IN_BLOCK
    )
)


def tensors_by_source(connection: Connection, ids: Iterable[int]) -> dict[int, dict[str, list[KnownTensor]]]:
    """For those of the folders that have any."""
    found: dict[int, dict[str, list[KnownTensor]]] = {}
    for folder, source, part, tensor, stamp, state in _tensors_in(connection, ids=ids):
        found.setdefault(folder, {}).setdefault(source, []).append(KnownTensor(part, tensor, stamp, state == GONE))
    return found


def add_tensors(connection: Connection, dump: int, placed: Sequence[Placed], ids: Sequence[int] | None = None) -> None:
    """`ids` are for tensors that have had them in a block."""
    if not placed:
        return
    first = last_id(connection, schema.tensors) + 1
    columns = _columns(connection, placed) | ({"id": ids} if ids else {})
    insert_columns(connection, schema.tensors, columns, _USUAL, dump=dump, occurrence=0, superseded=0)
    numbered = zip(ids or range(first, first + len(placed)), placed, strict=True)
    summaries.add(connection, {tensor: each[0].stats for tensor, each in numbered if each[0].stats})


def replace_tensors(connection: Connection, pairs: Sequence[tuple[KnownTensor, Placed]]) -> tuple[int, bool]:
    """Keeps the ids, and the summaries of unchanged files.

    Returns how many tensors have other values, and whether any differs at all, as by its name or its role.
    """
    if not pairs:
        return 0, False
    columns = _columns(connection, [placed for _, placed in pairs])
    query = select(_t.id, *(_t[name] for name in columns)).where(among(_t.id, [old.id for old, _ in pairs]))
    stored = {tensor: dict(zip(columns, row, strict=True)) for tensor, *row in json_rows(query)(connection)}
    changes, changed = [], {}
    for (old, placed), row in zip(pairs, zip(*columns.values(), strict=True), strict=True):
        new, before = dict(zip(columns, row, strict=True)), stored[old.id]
        if new != before:
            changes.append(new | {"tensor": old.id})
        if any(new[name] != before[name] for name in ("state", "stamp", "encoding", "start")):
            changed[old.id] = placed[0].stats
    if changes:
        change = update(schema.tensors).where(_t.id == bindparam("tensor"))
        connection.execute(change.values(occurrence=0, superseded=0), changes)
    summaries.drop(connection, list(changed))
    summaries.add(connection, {tensor: stats for tensor, stats in changed.items() if stats})
    return len(changed), bool(changes)


def _columns(connection: Connection, placed: Sequence[Placed]) -> dict[str, Sequence[Any]]:
    records, nodes, roles, positions, folders, graphs = zip(*placed, strict=True)
    found = dict(zip(TensorRecord._fields, zip(*records, strict=True), strict=True))
    encodings = _intern_encodings(connection, set(found["encoding"]))
    return {name: found[name] for name in ("iteration", "rank", "slot", "stamp", "timestamp", "source", "part")} | {
        "folder": folders,
        "graph": graphs,
        "node": nodes,
        "position": positions,
        "start": found["offset"],
        "role": [_ROLE_CODES[role] for role in roles],
        "io": [_IO_CODES[io] for io in found["io"]],
        "state": [STATISTICS_ONLY if offset is None else WITH_VALUES for offset in found["offset"]],
        "encoding": [encodings[encoding] for encoding in found["encoding"]],
        "overflowed": [1 if overflowed else 0 for overflowed in found["overflowed"]],
        "file": [file or "" for file in found["file"]],
    }


_encoding_ids = json_rows(select(_e.spec, _e.id).where(among(_e.spec, bindparam("specs"))))


def _intern_encodings(connection: Connection, encodings: set[Encoding]) -> dict[Encoding, int]:
    specs = {tensor_rows.encode(encoding): encoding for encoding in encodings}
    ids = {specs.pop(spec): number for spec, number in _encoding_ids(connection, specs=specs)}
    new = list(enumerate(specs, last_id(connection, schema.encodings) + 1))
    rows = [(number, spec, min(specs[spec].nbytes, 2**63 - 1)) for number, spec in new]
    insert_rows(connection, schema.encodings, ("id", "spec", "bytes"), rows)
    return ids | {specs[spec]: number for number, spec in new}


def mark_gone(connection: Connection, ids: Iterable[int]) -> int:
    """The rows stay, for their hits and in case the files come back."""
    return connection.execute(update(schema.tensors).where(among(_t.id, ids)).values(state=GONE)).rowcount


def empty(connection: Connection, dump: int, folder: int, limit: int) -> int:
    """Marks up to `limit` tensors of a folder that is no longer part of the dump."""
    describe(connection, [{"folder": folder, "digest": None, "basis": None, "pending": False}])
    problems.clear_folders(connection, [folder])
    live = select(_t.id).where(_t.folder == folder, tensor_rows.LIVE).limit(limit)
    gone = mark_gone(connection, connection.scalars(live).all())
    if gone < limit:
        number_occurrences(connection, dump, [folder])
        connection.execute(delete(schema.steps).where(_steps.folder == folder))
    return gone


_LIVE = select(_t.id).where(_t.folder == _f.id, tensor_rows.LIVE).exists()
_COUNTED = select(_steps.folder).where(_steps.folder == _f.id).exists()
_in_use = json_rows(select(_f.id).where(_f.dump == bindparam("dump"), _f.digest.is_not(None) | _COUNTED | _LIVE))


def in_use(connection: Connection, dump: int) -> set[int]:
    """Folders that have tensors, totals or problems."""
    return {folder for (folder,) in _in_use(connection, dump=dump)}


def _misnumbered(connection: Connection, dump: int, iteration: int, rank: int) -> list[dict[str, int]]:
    number = func.row_number().over(partition_by=_SAME, order_by=(_t.position, _t.id)) - 1
    total = func.count().over(partition_by=_SAME)
    ranked = select(_t.id, _t.occurrence, _t.superseded, number.label("number"), total.label("total"))
    rows = ranked.where(_t.dump == dump, _t.iteration == iteration, _t.rank == rank, tensor_rows.LIVE).subquery()
    later = rows.c.number + 1 < rows.c.total
    wrong = (rows.c.occurrence != rows.c.number) | (rows.c.superseded != later)
    found = json_rows(select(rows.c.id, rows.c.number, later).where(wrong))(connection)
    return [{"tensor": tensor, "occurrence": number, "superseded": last} for tensor, number, last in found]


_TOUCHED = select(_steps.iteration, _steps.rank).where(among(_steps.folder, bindparam("folders"))).distinct().subquery()
# Finding a repeat is far cheaper than numbering, and most steps have none.
_WITH_REPEATS = select(_TOUCHED).where(
    select(*_SAME)
    .where(_t.dump == bindparam("dump"), _t.iteration == _TOUCHED.c.iteration, _t.rank == _TOUCHED.c.rank)
    .group_by(*_SAME)
    .having(func.count() > 1)
    .correlate(_TOUCHED)
    .exists()
)


def number_occurrences(connection: Connection, dump: int, folders: Collection[int]) -> None:
    """At the iterations and ranks that these folders have tensors for."""
    for iteration, rank in connection.execute(_WITH_REPEATS, {"dump": dump, "folders": folders}).all():
        if changes := _misnumbered(connection, dump, iteration, rank):
            connection.execute(update(schema.tensors).where(_t.id == bindparam("tensor")), changes)

"""Writing what indexing finds: folders, and the tensors in them."""

from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, select, update

from dumpscope.catalog import problems, schema, summaries, tensors
from dumpscope.catalog.bulk import among, as_json_rows, insert_columns, insert_rows, last_id
from dumpscope.catalog.schema import GONE, IOS, ROLES, STATISTICS_ONLY, WITH_VALUES
from dumpscope.formats.records import Folder, TensorRecord
from dumpscope.model.tensors import Role
from dumpscope.tensors.files import join
from dumpscope.tensors.storage import Encoding

_f, _t = schema.folders.c, schema.tensors.c
_SAME = (_t.node, _t.io, _t.graph, _t.slot)
_IO_CODES = {io: code for code, io in enumerate(IOS)}
_ROLE_CODES = {role: code for code, role in enumerate(ROLES)}
_USUAL: dict[str, Any] = {"state": WITH_VALUES, "overflowed": 0, "part": "", "file": ""}


class KnownFolder(NamedTuple):
    id: int
    digest: str | None
    context: str | None


class KnownTensor(NamedTuple):
    part: str
    id: int
    stamp: int
    gone: bool


#: A record with what the wiring settled about it (node id, role and position), its folder's id and its graph.
Placed = tuple[TensorRecord, int, Role, int, int, int]


def known(connection: Connection, dump: int, paths: Iterable[str] | None = None) -> dict[str, KnownFolder]:
    query = select(_f.path, _f.id, _f.digest, _f.context).where(_f.dump == dump)
    query = query if paths is None else query.where(among(_f.path, paths))
    return {path: KnownFolder(*rest) for path, *rest in as_json_rows(connection, query)}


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


def tensors_by_source(connection: Connection, ids: Iterable[int]) -> dict[int, dict[str, list[KnownTensor]]]:
    """For those of the folders that have any."""
    query = select(_t.folder, _t.source, _t.part, _t.id, _t.stamp, _t.state).where(among(_t.folder, ids))
    found: dict[int, dict[str, list[KnownTensor]]] = {}
    for folder, source, part, tensor, stamp, state in as_json_rows(connection, query):
        found.setdefault(folder, {}).setdefault(source, []).append(KnownTensor(part, tensor, stamp, state == GONE))
    return found


def add_tensors(connection: Connection, dump: int, placed: Sequence[Placed]) -> None:
    if not placed:
        return
    first = last_id(connection, schema.tensors) + 1
    columns = _columns(connection, placed)
    insert_columns(connection, schema.tensors, columns, _USUAL, dump=dump, occurrence=0, superseded=0)
    summaries.add(connection, {first + index: p[0].figures for index, p in enumerate(placed) if p[0].figures})


def replace_tensors(connection: Connection, pairs: Sequence[tuple[KnownTensor, Placed]]) -> int:
    """Keeps the ids, and the summaries of unchanged files. Returns how many tensors changed."""
    if not pairs:
        return 0
    columns = _columns(connection, [placed for _, placed in pairs]) | {"tensor": [old.id for old, _ in pairs]}
    query = select(_t.id, _t.encoding, _t.start).where(among(_t.id, [old.id for old, _ in pairs]))
    stored = {tensor: (encoding, start) for tensor, encoding, start in as_json_rows(connection, query)}
    changes = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    change = update(schema.tensors).where(_t.id == bindparam("tensor"))
    connection.execute(change.values(occurrence=0, superseded=0), changes)
    changed = {
        old.id: placed[0].figures
        for (old, placed), new in zip(pairs, changes, strict=True)
        if old.gone or old.stamp != new["stamp"] or stored[old.id] != (new["encoding"], new["start"])
    }
    summaries.drop(connection, list(changed))
    summaries.add(connection, {tensor: figures for tensor, figures in changed.items() if figures})
    return len(changed)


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


def _intern_encodings(connection: Connection, encodings: set[Encoding]) -> dict[Encoding, int]:
    specs = {tensors.encode(encoding): encoding for encoding in encodings}
    c = schema.encodings.c
    found = as_json_rows(connection, select(c.spec, c.id).where(among(c.spec, specs)))
    ids = {specs.pop(spec): number for spec, number in found}
    new = list(enumerate(specs, last_id(connection, schema.encodings) + 1))
    rows = [(number, spec, min(specs[spec].nbytes, 2**63 - 1)) for number, spec in new]
    insert_rows(connection, schema.encodings, ("id", "spec", "bytes"), rows)
    return ids | {specs[spec]: number for number, spec in new}


def mark_gone(connection: Connection, ids: Iterable[int]) -> int:
    """The rows stay, for their hits and in case the files come back."""
    return connection.execute(update(schema.tensors).where(among(_t.id, ids)).values(state=GONE)).rowcount


def empty(connection: Connection, dump: int, folder: int, limit: int) -> int:
    """Marks up to `limit` tensors of a folder that is no longer part of the dump."""
    describe(connection, [{"folder": folder, "digest": None, "context": None}])
    problems.clear_folders(connection, [folder])
    live = select(_t.id).where(_t.folder == folder, _t.state != GONE).limit(limit)
    gone = mark_gone(connection, connection.scalars(live).all())
    if gone < limit:
        number_occurrences(connection, dump, [folder])
        connection.execute(delete(schema.steps).where(schema.steps.c.folder == folder))
    return gone


def in_use(connection: Connection, dump: int) -> set[int]:
    """Folders that have tensors, totals or problems."""
    live = select(_t.id).where(_t.folder == _f.id, _t.state != GONE).exists()
    counted = select(schema.steps.c.folder).where(schema.steps.c.folder == _f.id).exists()
    query = select(_f.id).where(_f.dump == dump, _f.digest.is_not(None) | counted | live)
    return {folder for (folder,) in as_json_rows(connection, query)}


def _misnumbered(connection: Connection, dump: int, iteration: int, rank: int) -> list[dict[str, int]]:
    number = func.row_number().over(partition_by=_SAME, order_by=(_t.position, _t.id)) - 1
    total = func.count().over(partition_by=_SAME)
    ranked = select(_t.id, _t.occurrence, _t.superseded, number.label("number"), total.label("total"))
    rows = ranked.where(_t.dump == dump, _t.iteration == iteration, _t.rank == rank, _t.state != GONE).subquery()
    later = rows.c.number + 1 < rows.c.total
    wrong = (rows.c.occurrence != rows.c.number) | (rows.c.superseded != later)
    found = as_json_rows(connection, select(rows.c.id, rows.c.number, later).where(wrong))
    return [{"tensor": tensor, "occurrence": number, "superseded": last} for tensor, number, last in found]


def number_occurrences(connection: Connection, dump: int, folders: Collection[int]) -> None:
    """At the iterations and ranks that these folders have tensors for."""
    steps = schema.steps.c
    touched = select(steps.iteration, steps.rank).where(among(steps.folder, folders)).distinct().subquery()
    here = select(*_SAME).where(_t.dump == dump, _t.iteration == touched.c.iteration, _t.rank == touched.c.rank)
    # Finding a repeat is far cheaper than numbering, and most steps have none.
    repeats = here.group_by(*_SAME).having(func.count() > 1).correlate(touched).exists()
    for iteration, rank in connection.execute(select(touched).where(repeats)).all():
        if changes := _misnumbered(connection, dump, iteration, rank):
            connection.execute(update(schema.tensors).where(_t.id == bindparam("tensor")), changes)


def summarised_stamps(connection: Connection, ids: Iterable[int]) -> dict[int, dict[str, int]]:
    """By folder: the path and stamp of each file that a summary was read from."""
    query = select(_t.folder, _f.path, _t.file, _t.source, _t.stamp).select_from(
        tensors.described(tensors.WITH_SUMMARIES)
    )
    query = query.where(among(_t.folder, ids), _t.state == WITH_VALUES, schema.summaries.c.tensor.is_not(None))
    found: dict[int, dict[str, int]] = {}
    for folder, path, file, source, stamp in as_json_rows(connection, query):
        found.setdefault(folder, {})[join(path, file or source)] = stamp
    return found

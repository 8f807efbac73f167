"""Reads blocks: the tensors of a folder that has statistics only, kept as compressed columns and not as rows."""

from collections.abc import Collection, Iterator
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from sqlalchemy import Connection, bindparam, select, tuple_

from dumpscope.catalog import block_layouts, packing, schema, tensor_rows
from dumpscope.catalog.block_layouts import BlockLayout
from dumpscope.catalog.bulk import among
from dumpscope.catalog.tensor_filters import Span, TensorFilter, hull_of, step_span
from dumpscope.errors import Changed, Unreadable
from dumpscope.formats.recording.step_files import StepFile
from dumpscope.formats.recording.steps import Step, read_step
from dumpscope.model.arrays import Array
from dumpscope.model.select import within
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files, join
from dumpscope.tensors import stats_columns
from dumpscope.tensors.encoding import Encoding
from dumpscope.tensors.indexed_tensor import IndexedTensor, Key
from dumpscope.tensors.stats_columns import STATS
from dumpscope.tensors.tensor_columns import TensorColumns, objects

# No power of two: unpacking reads bytes that lie this far apart, and those would share a line of the CPU's cache.
CHUNK_ROWS = 4000
#: A tensor's id is its `id_offset` plus its row, and `encoding` is a place in the chunk's header.
CHUNK_ROW = np.dtype(
    [("id_offset", "<i8"), ("timestamp", "<i8"), ("encoding", "<i4"), ("overflowed", "?"), *STATS.descr]
)

_b, _f, _chunks, _ranges = schema.blocks.c, schema.folders.c, schema.block_chunks.c, schema.id_ranges.c
_CACHED_CHUNKS = 32
_UNKNOWN_ENCODING = Encoding("unknown", ())


class Block(NamedTuple):
    """A block's row in the catalog, with its folder's path, net and graph."""

    id: int
    dump: int
    folder: int
    iteration: int
    rank: int
    layout_id: int
    first_id: int | None
    live: bool
    timed: bool
    """Its tensors have timestamps, which are also their positions. Otherwise a position is a row."""
    source: str
    digest: str
    in_place: bool
    layout_digest: str
    path: str
    net: str
    graph: int
    dump_path: str

    @property
    def step(self) -> tuple[int, int]:
        return self.iteration, self.rank

    def layout(self, connection: Connection) -> BlockLayout:
        return block_layouts.load(connection, self.layout_id, self.layout_digest)

    def columns(self, connection: Connection, rows: Array | None = None) -> TensorColumns:
        """Takes one or more rows, ascending, and decompresses only the chunks that hold them."""
        layout = self.layout(connection)
        rows = np.arange(len(layout)) if rows is None else rows
        is_whole = len(rows) == len(layout)
        found = (_from_recording if self.in_place else _from_chunks)(connection, self, rows, len(layout))
        stats = found.stats

        def same(value: object, dtype: type = object) -> Array:
            return np.broadcast_to(np.array(value, dtype), len(rows))

        return TensorColumns(
            **{name: column if is_whole else column[rows] for name, column in layout.columns.items()},
            **{name: same(getattr(self, name), np.int64) for name in ("dump", "folder", "iteration", "rank", "graph")},
            id=found.ids,
            net=same(self.net),
            position=found.timestamps if self.timed else rows,
            timestamp=found.timestamps if self.timed else same(None),
            overflowed=found.overflowed,
            gone=same(not self.live, bool),
            file=same(join(self.path, self.source).removesuffix("/")),
            offset=same(None),
            stamp=stats_columns.hashes(*(stats[name] for name in STATS.names or ())),
            encoding=found.encodings,
            stats=stats,
            layout=self.layout_digest if is_whole else None,
        )


class Match(NamedTuple):
    """The rows of a block that may pass a filter."""

    block: Block
    rows: Array
    wanted: TensorFilter
    span: Span

    def columns(self, connection: Connection) -> TensorColumns:
        """The tensors that do pass, in execution order."""
        found = self.block.columns(connection, self.rows)
        if self._is_cut:
            found = found.take(
                _beyond(found, self.block, self.span.after) & ~_beyond(found, self.block, self.span.until)
            )
        if self.wanted.members:
            found = found.take(self.wanted.members.mask(found))
        # Ids order the tensors of one timestamp, and a file that was written again may have shuffled them.
        return found if self.block.first_id else found.take(np.lexsort((found.id, found.position)))

    def count(self, connection: Connection) -> int:
        return len(self.columns(connection) if self._is_cut or self.wanted.members else self.rows)

    @property
    def _is_cut(self) -> bool:
        whole = step_span(*self.block.step)
        return self.span.after > whole.after or self.span.until < whole.until


def _beyond(columns: TensorColumns, block: Block, key: Key) -> Array:
    if block.step != key[:2]:
        return np.full(len(columns), block.step > key[:2])
    return np.where(columns.position == key[2], columns.id > key[3], columns.position > key[2])


class _Varying(NamedTuple):
    """The columns that differ between blocks with one layout."""

    ids: Array
    timestamps: Array
    overflowed: Array
    encodings: Array
    stats: Array


def _from_chunks(connection: Connection, block: Block, rows: Array, _count: int) -> _Varying:
    values, encodings = [], []
    for some in np.split(rows, np.flatnonzero(np.diff(rows // CHUNK_ROWS)) + 1):
        known, chunk = _chunk(connection, block, int(some[0]) // CHUNK_ROWS)
        values.append(chunk if len(some) == len(chunk) else chunk[some % CHUNK_ROWS])
        encodings.append(known[values[-1]["encoding"]])
    # As bytes, since NumPy would copy records field by field.
    found = np.concatenate([each.view(np.uint8) for each in values]).view(CHUNK_ROW)
    stats = found[list(STATS.names or ())]
    return _Varying(
        found["id_offset"] + rows, found["timestamp"], found["overflowed"], np.concatenate(encodings), stats
    )


def _from_recording(connection: Connection, block: Block, rows: Array, count: int) -> _Varying:
    """Figures that are no longer in the dump are unknown, so no job takes them for clean."""
    if block.first_id is None:
        ids = packing.unpack(connection.execute(_CHUNK, {"block": block.id, "number": 0}).scalar_one())[1]["id"][rows]
    else:
        ids = block.first_id + rows
    try:
        step = _recorded_step(connection.get_execution_options()["place_at"](block.dump_path), block)
        encodings = step.encodings[step.encoding_of_row[rows]]
        stats = step.stats if len(rows) == count else step.stats[rows]
    except Unreadable:
        encodings, stats = np.repeat(objects([_UNKNOWN_ENCODING]), len(rows)), stats_columns.unknown(len(rows))
        stats["size"] = _UNKNOWN_ENCODING.size
    return _Varying(ids, rows, np.zeros(len(rows), bool), encodings, stats)


@cached(
    LRUCache(_CACHED_CHUNKS * CHUNK_ROWS * 2, lambda step: min(len(step.stats) + 100, _CACHED_CHUNKS * CHUNK_ROWS)),
    key=lambda place, block: (place, block.digest),
    lock=Lock(),
)
def _recorded_step(place: Place, block: Block) -> Step:
    with Files(place) as files:
        step = read_step(StepFile(files, block.path, block.iteration))
    if step.digest != block.digest:
        raise Changed("it has changed since it was indexed")
    return step


@cached(LRUCache(_CACHED_CHUNKS), key=lambda _, block, number: (block.digest, number), lock=Lock())
def _chunk(connection: Connection, block: Block, number: int) -> tuple[Array, Array]:
    """Its encodings and its rows."""
    specs, rows = packing.unpack(connection.execute(_CHUNK, {"block": block.id, "number": number}).scalar_one())
    return objects(map(tensor_rows.decode, specs)), rows


_CHUNK = select(_chunks.data).where(_chunks.block == bindparam("block"), _chunks.number == bindparam("number"))
_BLOCKS = (
    select(_b.id, _b.dump, _b.folder, _b.iteration, _b.rank, _b.layout, _b.first_id, _b.live, _b.timed, _b.source)
    .add_columns(_b.digest, _b.in_place, schema.layouts.c.digest, _f.path, _f.net, _f.graph, schema.dumps.c.path)
    .outerjoin(schema.dumps, schema.dumps.c.id == _b.dump)
    .outerjoin(schema.layouts, schema.layouts.c.id == _b.layout)
    .outerjoin(schema.folders, _f.id == _b.folder)
)
_STEP = tuple_(_b.iteration, _b.rank)
_IN_SPAN = _BLOCKS.where(
    _b.dump == bindparam("dump"),
    _b.live,
    tuple_(bindparam("first_iteration"), bindparam("first_rank")) <= _STEP,
    tuple_(bindparam("last_iteration"), bindparam("last_rank")) >= _STEP,
).order_by(_b.iteration, _b.rank)
_OF_FOLDERS = _BLOCKS.where(among(_b.folder, bindparam("folders"))).order_by(_b.id.desc())
_RANGE = (
    select(_ranges.last, _ranges.folder).where(_ranges.first <= bindparam("id")).order_by(_ranges.first.desc()).limit(1)
)


def matching(connection: Connection, wanted: TensorFilter, span: Span) -> Iterator[Match]:
    """The live blocks with such rows, by iteration and rank. The filter is applied once for each layout."""
    hull = hull_of(wanted)
    span = Span(max(span.after, hull.after), min(span.until, hull.until))
    names = ("first_iteration", "first_rank", "last_iteration", "last_rank")
    bounds: dict[str, Any] = dict(zip(names, (*span.after[:2], *span.until[:2]), strict=True))
    by_layout: LRUCache[int, Array] = LRUCache(16)
    with connection.execute(_IN_SPAN, bounds | {"dump": wanted.dump}) as found:
        for block in map(Block._make, found):
            limits = (block.iteration, wanted.iterations), (block.rank, wanted.ranks), (block.graph, wanted.graphs)
            if span.after >= step_span(*block.step).until or not all(within(*each) for each in limits):
                continue
            if block.layout_id not in by_layout:
                by_layout[block.layout_id] = block.layout(connection).passing(wanted)
            if len(rows := by_layout[block.layout_id]):
                yield Match(block, rows, wanted, span)


def of_folders(connection: Connection, folders: Collection[int]) -> list[Block]:
    """Live or not, the newest first."""
    return list(map(Block._make, connection.execute(_OF_FOLDERS, {"folders": folders})))


def by_id(connection: Connection, ids: Collection[int]) -> dict[int, IndexedTensor]:
    found: dict[int, IndexedTensor] = {}
    rest = np.array(sorted(ids), np.int64)
    while len(rest):
        last, folder = connection.execute(_RANGE, {"id": int(rest[0])}).first() or (0, 0)
        inside = int(np.searchsorted(rest, last, "right"))
        for block in of_folders(connection, [folder]) if inside else ():
            found = {tensor.id: tensor for tensor in _with_ids(connection, block, rest[:inside])} | found
        rest = rest[max(inside, 1) :]
    return found


def _with_ids(connection: Connection, block: Block, ids: Array) -> list[IndexedTensor]:
    if block.first_id is None:
        columns = block.columns(connection)
        return columns.tensors(np.isin(columns.id, ids))
    rows = ids - block.first_id
    rows = rows[(rows >= 0) & (rows < len(block.layout(connection)))]
    return block.columns(connection, rows).tensors() if len(rows) else []

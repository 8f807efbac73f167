"""Writes a folder's table of statistics as a block. Its tensors keep the ids that they had in earlier blocks."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from sqlalchemy import Connection, delete, exists, insert, select, update

from dumpscope.catalog import blocks, packing, schema, steps, tensor_rows
from dumpscope.catalog.block_layouts import ROW, BlockLayout, LayoutNodes
from dumpscope.catalog.blocks import CHUNK_ROW, CHUNK_ROWS, Block
from dumpscope.catalog.bulk import among, insert_one, reserve_ids
from dumpscope.formats import statistics_tables
from dumpscope.formats.records import StatisticsTable, TensorRecord
from dumpscope.indexing import folder_queries
from dumpscope.model.arrays import Array
from dumpscope.model.digests import digest
from dumpscope.model.jobs import IndexResult
from dumpscope.tensors.stats import FLOATS, TensorStats
from dumpscope.tensors.tensor_columns import TensorColumns, codes

_b, _t = schema.blocks.c, schema.tensors.c


class BlockPlace(NamedTuple):
    """The dump, folder and step that a block belongs to."""

    dump: int
    folder: int
    iteration: int
    rank: int


def write(
    connection: Connection, place: BlockPlace, table: StatisticsTable, layout: BlockLayout, result: IndexResult
) -> bool:
    """Says whether the folder's tensors changed."""
    layout_id = layout.intern(connection, place.dump)
    earlier = {block: block.columns(connection) for block in blocks.of_folders(connection, [place.folder])}
    ids = _earlier_ids(connection, table, earlier)
    if new := int(np.sum(ids == 0)):
        first = reserve_ids(connection, schema.tensors, new)
        ids[ids == 0] = np.arange(first, first + new)
        reserved = {"first": first, "last": first + new - 1, "dump": place.dump, "folder": place.folder}
        connection.execute(insert(schema.id_ranges), reserved)
    first_id = int(ids[0]) if np.all(np.diff(ids) == 1) else None
    if table.in_place:
        chunks, content = [] if first_id else [packing.pack(None, ids.astype([("id", "<i8")]))], table.in_place
    else:
        chunks = _chunks(table, ids)
        content = digest(b"".join(chunks))
    if any(block.live and (block.layout_id, block.digest) == (layout_id, content) for block in earlier):
        return False
    row = place._asdict() | {"layout": layout_id, "live": True, "timed": table.timestamp is not None}
    row |= {"first_id": first_id, "source": table.source, "digest": content, "in_place": bool(table.in_place)}
    block = insert_one(connection, schema.blocks, row | {"totals": steps.totals_of(table.stats)})
    if numbered := [{"block": block, "number": number, "data": data} for number, data in enumerate(chunks)]:
        connection.execute(insert(schema.block_chunks), numbered)
    result.added += new
    if earlier:
        _count_changes(blocks.of_folders(connection, [place.folder])[0].columns(connection), earlier, new, result)
        _replace(connection, earlier, ids)
        _renew_copies(connection, place.folder)
    return True


def retire(connection: Connection, folder: int) -> int:
    """For a folder whose tensors have vanished. Returns how many it had."""
    live = _b.folder == folder, _b.live
    count = sum(totals["tensors"] for totals in connection.scalars(select(_b.totals).where(*live)))
    connection.execute(update(schema.blocks).where(*live).values(live=False))
    return int(count)


def turn_into_rows(connection: Connection, dump: int, folder: int) -> None:
    """For a folder that now has values too."""
    earlier = blocks.of_folders(connection, [folder])
    connection.execute(delete(schema.tensors).where(_t.folder == folder, _t.state == schema.IN_BLOCK))
    seen: set[int] = set()
    for block in earlier:
        columns = block.columns(connection)
        pairs = zip(columns.tensors(), _parts(connection, block, columns), strict=True)
        found = [(tensor, part) for tensor, part in pairs if tensor.id not in seen]
        placed = []
        for t, part in found:
            what = block.source, part, t.node, t.op_type, t.role, t.io, t.slot
            when = t.iteration, t.rank, t.position, t.timestamp
            record = TensorRecord(*what, *when, t.encoding, None, t.stamp, None, t.stats, t.overflowed)
            placed.append((record, t.node_id, t.role, t.position, folder, t.graph))
        ids = [tensor.id for tensor, _ in found]
        folder_queries.add_tensors(connection, dump, placed, ids)
        if not block.live:
            folder_queries.mark_gone(connection, ids)
        seen.update(ids)
    _delete(connection, earlier)
    connection.execute(delete(schema.id_ranges).where(schema.id_ranges.c.folder == folder))


def layout_of(table: StatisticsTable, nodes: LayoutNodes) -> BlockLayout:
    """`nodes` are those of the table's labels, as they first appear."""
    rows = np.zeros(len(table.label), ROW)
    rows["node"] = codes(table.label)[1]
    slots, rows["slot"] = codes(table.slot)
    rows["io"] = codes(table.io, schema.IOS)[1]
    rows["role"] = codes(table.role, schema.ROLES)[1]
    # A node that ran more than once has several rows for one slot.
    node_ids = np.array(nodes.ids)[rows["node"]]
    order = np.lexsort((rows["slot"], rows["io"], node_ids))
    repeats = np.logical_and.reduce([np.diff(each[order]) == 0 for each in (rows["slot"], rows["io"], node_ids)])
    places = np.arange(len(rows))
    first_of_slot = np.maximum.accumulate(np.where(np.append(False, repeats), 0, places))
    rows["occurrence"][order] = places - first_of_slot
    rows["superseded"][order] = np.append(repeats, False)
    return BlockLayout(nodes, slots, rows)


def _earlier_ids(connection: Connection, table: StatisticsTable, earlier: dict[Block, TensorColumns]) -> Array:
    """0 for a tensor that is new."""
    known: dict[str, int] = {}
    for block, columns in earlier.items():
        known |= zip(_parts(connection, block, columns), columns.id.tolist(), strict=True)
    if not known:
        return np.zeros(len(table.label), np.int64)
    times = [None] * len(table.label) if table.timestamp is None else table.timestamp.tolist()
    return np.array([known.pop(part, 0) for part in statistics_tables.parts(table.label, table.io, table.slot, times)])


def _parts(connection: Connection, block: Block, columns: TensorColumns) -> list[str]:
    labels = block.layout(connection).labels
    return statistics_tables.parts(labels, columns.io, columns.slot, columns.timestamp.tolist())


def _chunks(table: StatisticsTable, ids: Array) -> list[bytes]:
    rows = np.zeros(len(ids), CHUNK_ROW)
    rows[list(TensorStats._fields)] = table.stats
    for name in FLOATS:
        rows[name] += 0.0  # as in a row, a zero has no sign
    rows["id_offset"] = ids - np.arange(len(ids))
    rows["timestamp"] = 0 if table.timestamp is None else table.timestamp
    rows["overflowed"] = table.overflowed
    chunks = []
    for start in range(0, len(rows), CHUNK_ROWS):
        some = slice(start, start + CHUNK_ROWS)
        encodings, rows["encoding"][some] = codes(table.encoding[some])
        chunks.append(packing.pack(list(map(tensor_rows.encode, encodings)), rows[some]))
    return chunks


def _count_changes(now: TensorColumns, earlier: dict[Block, TensorColumns], new: int, result: IndexResult) -> None:
    before = next((columns for block, columns in earlier.items() if block.live), TensorColumns.of([]))
    _, old_rows, rows = np.intersect1d(before.id, now.id, return_indices=True)
    same = (before.stamp[old_rows] == now.stamp[rows]) & (before.encoding[old_rows] == now.encoding[rows])
    result.changed += len(now) - new - int(same.sum())
    result.removed += len(before) - len(rows)


def _replace(connection: Connection, earlier: dict[Block, TensorColumns], ids: Array) -> None:
    """Keeps an earlier block only for the tensors that no later one has, since hits and clients refer to them."""
    spare = []
    for block, columns in earlier.items():
        if np.isin(columns.id, ids).all():
            spare.append(block)
        ids = np.union1d(ids, columns.id)
    connection.execute(update(schema.blocks).where(among(_b.id, [block.id for block in earlier])).values(live=False))
    _delete(connection, spare)


def _delete(connection: Connection, spare: Sequence[Block]) -> None:
    ids, layouts = [block.id for block in spare], schema.layouts.c
    connection.execute(delete(schema.block_chunks).where(among(schema.block_chunks.c.block, ids)))
    connection.execute(delete(schema.blocks).where(among(_b.id, ids)))
    unused = among(layouts.id, [block.layout_id for block in spare]), ~exists().where(_b.layout == layouts.id)
    connection.execute(delete(schema.layouts).where(*unused))


def _renew_copies(connection: Connection, folder: int) -> None:
    copies = _t.folder == folder, _t.state == schema.IN_BLOCK
    ids = connection.scalars(select(_t.id).where(*copies)).all()
    connection.execute(delete(schema.tensors).where(*copies))
    tensor_rows.add_copies(connection, list(blocks.by_id(connection, ids).values()))

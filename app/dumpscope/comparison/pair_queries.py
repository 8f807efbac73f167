"""Stores and lists the pairs of a comparison. Their tensors' records are looked up when they are read."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from sqlalchemy import Connection, insert, select

from dumpscope.catalog import schema, tensors
from dumpscope.catalog.blocks import CHUNK_ROWS
from dumpscope.catalog.bulk import last_id
from dumpscope.catalog.cursors import Paging
from dumpscope.comparison.pair_table import STATUSES, PairTable
from dumpscope.errors import Invalid
from dumpscope.model.arrays import Array
from dumpscope.model.base import Page
from dumpscope.model.comparison import Pair, PairSort, PairStatus
from dumpscope.model.select import LARGEST, Spans, within
from dumpscope.model.tensors import INIT_ITERATION

_c = schema.pair_blocks.c
#: What pairs are sorted by. Those that lack the metric come last.
_SORT_KEY = np.dtype([("lacks", "?"), ("value", "<f8"), ("id", "<i8")])


class PairFilter(NamedTuple):
    """Which pairs a list is about, and in which order."""

    job: int
    statuses: Collection[PairStatus]
    """Empty for all."""
    sort: PairSort
    descending: bool
    iterations: Spans | None
    ranks: Spans | None
    left_id: int | None


def packed(job: int, table: PairTable) -> list[dict[str, Any]]:
    """The rows for `add`. Packing takes a moment, so do it before the write."""
    found = []
    for start in range(0, len(table.rows), CHUNK_ROWS):
        some = table.take(slice(start, start + CHUNK_ROWS))
        contents = {name: np.unique(some.rows[name]).tolist() for name in ("status", "iteration", "rank")}
        first, last = some.rows["id"][[0, -1]].tolist()
        found.append({"job": job, "first": first, "last": last, "contents": contents, "data": some.pack()})
    return found


def add(connection: Connection, blocks: Sequence[dict[str, Any]]) -> None:
    if blocks:
        connection.execute(insert(schema.pair_blocks), blocks)


def listing(connection: Connection, wanted: PairFilter, paging: Paging) -> Page[Pair]:
    """The cursor is the id of a page's last pair, so no float has to survive the trip through text."""
    after = paging.after(1)
    last = _key_of(connection, wanted, after[0]) if after else None
    best = np.empty(0, _SORT_KEY)
    for keys in _sort_keys(connection, wanted, after[0] if after else None):
        best = _sorted(np.concatenate([best, keys if last is None else keys[_beyond(keys, last)]]))[: paging.limit + 1]
        if wanted.sort == "execution" and len(best) > paging.limit:
            break
    shown = best["id"][: paging.limit]
    cursor = str(shown[-1]) if len(best) > len(shown) else None
    items = by_id(connection, wanted.job, shown)
    return Page.model_construct(items=items, next=cursor, seq=last_id(connection, schema.events))


def ids(connection: Connection, wanted: PairFilter) -> Array:
    """All that pass, sorted once."""
    return _sorted(np.concatenate([np.empty(0, _SORT_KEY), *_sort_keys(connection, wanted, None)]))["id"].copy()


def by_id(connection: Connection, job: int, wanted: Array) -> list[Pair]:
    """In the order given, less any that have expired."""
    tables, rest = [], np.sort(wanted)
    while len(rest) and (table := _block_of(connection, job, int(rest[0]))):
        tables.append(table.take(np.isin(table.rows["id"], rest)))
        rest = rest[rest > table.rows["id"][-1]]
    named = {tensor for table in tables for side in ("left", "right") for tensor in table.rows[side].tolist() if tensor}
    records = {tensor: found.record() for tensor, found in tensors.by_id(connection, named).items()}
    pairs = {pair.id: pair for table in tables for pair in table.records(records)}
    return [pairs[pair] for pair in wanted.tolist() if pair in pairs]


def _block_of(connection: Connection, job: int, pair: int) -> PairTable | None:
    query = select(_c.data, _c.last).where(_c.job == job, _c.first <= pair).order_by(_c.first.desc()).limit(1)
    data, last = connection.execute(query).first() or (b"", -LARGEST)
    return PairTable.unpack(data) if data and last >= pair else None


def _sort_keys(connection: Connection, wanted: PairFilter, after: int | None) -> Iterator[Array]:
    """Of the pairs that pass the filter, a block at a time."""
    backwards = wanted.sort == "execution" and wanted.descending
    query = (
        select(_c.first, _c.contents).where(_c.job == wanted.job).order_by(_c.first.desc() if backwards else _c.first)
    )
    if after is not None and wanted.sort == "execution":
        query = query.where(_c.first < after if backwards else _c.last > after)
    for first, contents in connection.execute(query).all():
        allowed = _allowed(wanted, contents)
        if all(allowed.values()) and (table := _block_of(connection, wanted.job, first)):
            passing = np.logical_and.reduce([np.isin(table.rows[name], values) for name, values in allowed.items()])
            if wanted.left_id is not None:
                passing &= table.rows["left"] == wanted.left_id
            yield _keys(wanted, table.with_errors()[passing])


def _allowed(wanted: PairFilter, contents: dict[str, list[int]]) -> dict[str, list[int]]:
    """Those of a block's statuses, iterations and ranks that pass."""

    def is_selected(iteration: int) -> bool:
        return wanted.iterations is None or (iteration >= INIT_ITERATION and within(iteration, wanted.iterations))

    return {
        "status": [code for code in contents["status"] if not wanted.statuses or STATUSES[code] in wanted.statuses],
        "iteration": list(filter(is_selected, contents["iteration"])),
        "rank": [rank for rank in contents["rank"] if within(rank, wanted.ranks)],
    }


def _keys(wanted: PairFilter, rows: Array) -> Array:
    values = rows["id" if wanted.sort == "execution" else wanted.sort].astype(float)
    if wanted.sort.endswith("error"):  # the errors leave out a NaN that meets a number, which is worse than any
        values[rows["non_finite_mismatches"] > 0] = np.inf
    keys = np.empty(len(rows), _SORT_KEY)
    keys["lacks"], keys["id"] = np.isnan(values), rows["id"]
    keys["value"] = np.where(keys["lacks"], 0.0, -values if wanted.descending else values)
    return keys


def _key_of(connection: Connection, wanted: PairFilter, pair: int) -> Any:
    table = _block_of(connection, wanted.job, pair)
    if table is None or pair not in table.rows["id"]:
        raise Invalid("That cursor is not from this list. Pass a page's `next`, or leave it out to start over.")
    return _keys(wanted, table.with_errors()[table.rows["id"] == pair])[0]


def _sorted(keys: Array) -> Array:
    return keys[np.lexsort((keys["id"], keys["value"], keys["lacks"]))]


def _beyond(keys: Array, last: Any) -> Array:
    later = (keys["value"] > last["value"]) | ((keys["value"] == last["value"]) & (keys["id"] > last["id"]))
    return np.where(keys["lacks"] == last["lacks"], later, keys["lacks"])

"""Sorts tensors by a statistic or by name. No index has these orders, so one pass makes the whole order."""

from collections.abc import Callable
from threading import Lock

import numpy as np
from cachetools import LRUCache
from sqlalchemy import Connection

from dumpscope.catalog import nodes, schema, tensors
from dumpscope.catalog.bulk import last_id
from dumpscope.catalog.cursors import Item, Paging
from dumpscope.catalog.name_patterns import natural_order
from dumpscope.catalog.screens import Screen
from dumpscope.catalog.tensor_filters import EVERYTHING, Span, TensorFilter
from dumpscope.errors import Conflict
from dumpscope.model.arrays import Array
from dumpscope.model.base import Page
from dumpscope.model.digests import digest
from dumpscope.model.tensors import TensorSort
from dumpscope.tensors import stats_columns
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.stats import COUNTS
from dumpscope.tensors.tensor_columns import TensorColumns

_CACHED_IDS = 8_000_000
_EVERY_TENSOR = [Screen(thresholds=None)]

# By a checksum of the ids themselves, which cursors carry: the later pages of a list need no second pass.
_orders: LRUCache[tuple[int, int], Array] = LRUCache(_CACHED_IDS, lambda ids: min(len(ids), _CACHED_IDS // 2))
_orders_lock = Lock()


def sorted_ids(connection: Connection, wanted: TensorFilter, sort: TensorSort, descending: bool) -> Array:
    """Ties stay in execution order, and tensors whose statistic is unknown come last in either direction."""
    ids, keys = [], []
    span: Span | None = EVERYTHING
    while span:
        found, span = tensors.screened(connection, wanted, span, _EVERY_TENSOR)
        in_order = np.lexsort((found.id, found.position, found.rank, found.iteration))
        ids.append(found.id[in_order])
        keys.append(_keys(found, sort)[in_order])
    every, key = np.concatenate(ids), np.concatenate(keys)
    if sort == "execution":
        key = np.arange(len(every))
    elif sort == "node":
        key = _places_by_name(connection, wanted.dump, key)
    return every[np.argsort(-key if descending else key, kind="stable")]


def _keys(found: TensorColumns, sort: TensorSort) -> Array:
    """NaN where unknown."""
    stats = found.stats
    if sort in ("execution", "node"):
        return found.node_id
    if sort == "count":
        return found.size
    if sort == "abs_max":
        return stats_columns.abs_max(stats)
    if sort == "non_finite":
        return np.select([stats_columns.non_finite(stats), stats_columns.finite(stats)], [1.0, 0.0], np.nan)
    return np.where(stats[sort] == stats_columns.UNKNOWN, np.nan, stats[sort]) if sort in COUNTS else stats[sort]


def _places_by_name(connection: Connection, dump: int, node_ids: Array) -> Array:
    by_name = sorted(nodes.of_dump(connection, dump), key=lambda node: natural_order(node.name))
    ids = np.array([node.id for node in by_name], np.int64)
    places = np.argsort(ids)
    return places[np.searchsorted(ids, node_ids, sorter=places)]


def in_order(connection: Connection, ids: Array) -> list[IndexedTensor]:
    """The tensors of these ids, less those that have gone since."""
    found = tensors.by_id(connection, ids.tolist())
    return [tensor for tensor in map(found.get, ids.tolist()) if tensor and not tensor.gone]


def listing(
    connection: Connection,
    wanted: TensorFilter,
    sort: TensorSort,
    descending: bool,
    paging: Paging,
    convert: Callable[[IndexedTensor], Item],
) -> Page[Item]:
    """All pages are of the order that the first one had."""
    start, checksum = paging.after(2) or (0, -1)
    with _orders_lock:
        ids = _orders.get((wanted.dump, checksum))
    if ids is None:
        ids = sorted_ids(connection, wanted, sort, descending)
        checksum, expected = int(digest(ids.tobytes())[:15], 16), checksum
        if paging.cursor and checksum != expected:
            raise Conflict("The order has changed since this list's first page. Leave the cursor out to start over.")
    end = start + paging.limit
    if end < len(ids):
        with _orders_lock:
            _orders[wanted.dump, checksum] = ids
    return Page.model_construct(
        items=list(map(convert, in_order(connection, ids[start:end]))),
        next=f"{end}_{checksum}" if end < len(ids) else None,
        seq=last_id(connection, schema.events),
    )

"""Which tensor each row of a block (a folder's table of statistics) is. Steps with the same tensors share this."""

from collections.abc import Sequence
from functools import cached_property
from threading import Lock
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from sqlalchemy import Connection, bindparam, select

from dumpscope.catalog import packing, schema
from dumpscope.catalog.bulk import insert_one
from dumpscope.catalog.schema import IOS, ROLES
from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.model.arrays import Array
from dumpscope.model.digests import digest
from dumpscope.tensors.tensor_columns import among, objects

#: `node` and `slot` are places in the layout's own lists; `io` and `role` are the schema's codes.
ROW = np.dtype(
    [("node", "<i4"), ("slot", "<i4"), ("io", "i1"), ("role", "i1"), ("occurrence", "<i4"), ("superseded", "?")]
)
_c = schema.layouts.c
_KNOWN = select(_c.id).where(_c.dump == bindparam("dump"), _c.digest == bindparam("digest"))
_CACHED_ROWS = 1_000_000


class LayoutNodes(NamedTuple):
    """A layout's nodes, as columns."""

    ids: Sequence[int]
    names: Sequence[str]
    op_types: Sequence[str]
    labels: Sequence[str] | None
    """How the file names them; None where it uses their names."""


class BlockLayout:
    """The columns that say which tensor each row of a block is."""

    def __init__(self, nodes: LayoutNodes, slots: Sequence[str], rows: Array) -> None:
        self._nodes = nodes
        self._slots = slots
        self._rows = rows

    def __len__(self) -> int:
        return len(self._rows)

    @cached_property
    def columns(self) -> dict[str, Array]:
        """Its share of the fields of `TensorColumns`."""
        rows, nodes = self._rows, self._nodes
        return {
            "node_id": np.array(nodes.ids, np.int64)[rows["node"]],
            "node": objects(nodes.names)[rows["node"]],
            "op_type": objects(nodes.op_types)[rows["node"]],
            "role": objects(ROLES)[rows["role"]],
            "io": objects(IOS)[rows["io"]],
            "slot": objects(self._slots)[rows["slot"]],
            "occurrence": rows["occurrence"].astype(np.int64),
            "superseded": rows["superseded"].copy(),
        }

    @property
    def labels(self) -> Array:
        return np.take(objects(self._nodes.labels or self._nodes.names), self._rows["node"].astype(np.int64))

    def passing(self, wanted: TensorFilter) -> Array:
        """The rows that pass as much of the filter as a layout can tell."""
        rows = np.arange(len(self))
        for name, values in (
            ("node_id", wanted.nodes),
            ("io", wanted.ios),
            ("role", wanted.roles),
            ("slot", wanted.slots),
        ):
            if values is not None:
                rows = rows[among(self.columns[name][rows], values)]
        return rows[~self.columns["superseded"][rows]] if wanted.last_only else rows

    def intern(self, connection: Connection, dump: int) -> int:
        """Its id. It is added if it is new."""
        known = connection.scalar(_KNOWN, {"dump": dump, "digest": self._digest})
        if known is None:
            row = {"dump": dump, "digest": self._digest, "data": packing.pack([self._nodes, self._slots], self._rows)}
            known = insert_one(connection, schema.layouts, row)
        return int(known)

    @cached_property
    def _digest(self) -> str:
        return digest(repr([self._nodes, self._slots]).encode() + self._rows.tobytes())


@cached(
    LRUCache(_CACHED_ROWS, lambda layout: min(len(layout) + 100, _CACHED_ROWS // 2)),
    key=lambda _connection, _layout, layout_digest: layout_digest,
    lock=Lock(),
)
def load(connection: Connection, layout: int, layout_digest: str) -> BlockLayout:
    (nodes, slots), rows = packing.unpack(connection.execute(select(_c.data).where(_c.id == layout)).scalar_one())
    return BlockLayout(LayoutNodes(*nodes), slots, rows)

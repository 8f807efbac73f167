"""Many indexed tensors as NumPy columns, so that an analysis builds objects only for those that stand out."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.model.tuples import from_columns
from dumpscope.tensors import stats_columns
from dumpscope.tensors.indexed_tensor import IndexedTensor

Value = TypeVar("Value")

_INTEGERS = ("id", "dump", "folder", "node_id", "iteration", "rank", "graph", "position", "occurrence", "stamp")
_TYPES: dict[str, type] = dict.fromkeys(_INTEGERS, np.int64) | dict.fromkeys(("superseded", "overflowed", "gone"), bool)


@dataclass(frozen=True, eq=False)
class TensorColumns:
    """A column for each field of `IndexedTensor`. Texts, encodings and fields that can be None hold objects."""

    id: Array
    dump: Array
    folder: Array
    node_id: Array
    net: Array
    node: Array
    op_type: Array
    role: Array
    io: Array
    slot: Array
    iteration: Array
    rank: Array
    graph: Array
    position: Array
    occurrence: Array
    superseded: Array
    timestamp: Array
    overflowed: Array
    gone: Array
    file: Array
    offset: Array
    stamp: Array
    encoding: Array
    stats: Array
    """See `stats_columns`."""
    layout: str | None = None
    """Where it is known: a key that is equal for steps with the same nodes, slots and roles in the same order."""

    @classmethod
    def of(cls, tensors: Sequence[IndexedTensor]) -> "TensorColumns":
        transposed = list(zip(*tensors, strict=True)) or [()] * len(IndexedTensor._fields)
        values = dict(zip(IndexedTensor._fields, transposed, strict=True))
        stats = stats_columns.from_tuples(values.pop("stats"))
        others: dict[str, Array] = {name: np.fromiter(each, _TYPES.get(name, object)) for name, each in values.items()}
        return cls(**others, stats=stats, layout=None)

    @classmethod
    def merged(cls, parts: Sequence["TensorColumns"]) -> "TensorColumns":
        """The parts of one step, each in execution order, as one in execution order."""
        parts = [part for part in parts if len(part)] or [cls.of([])]
        if len(parts) == 1:
            return parts[0]
        whole = cls._of_columns(map(np.concatenate, zip(*(part._columns() for part in parts), strict=True)))
        return whole.take(np.lexsort((whole.id, whole.position)))

    def __len__(self) -> int:
        return len(self.id)

    def take(self, rows: Array | slice) -> "TensorColumns":
        return self._of_columns(column[rows] for column in self._columns())

    def tensors(self, rows: Array | slice = np.s_[:]) -> list[IndexedTensor]:
        *plain, stats = (column[rows] for column in self._columns())
        return from_columns(IndexedTensor, *(column.tolist() for column in plain), stats_columns.to_tuples(stats))

    @property
    def size(self) -> Array:
        """The number of elements, also of tensors that are unread."""
        sizes = self.stats["size"].copy()
        unread = sizes == stats_columns.UNKNOWN
        sizes[unread] = [encoding.size for encoding in self.encoding[unread]]
        return sizes

    @classmethod
    def _of_columns(cls, columns: Iterable[Array]) -> "TensorColumns":
        return cls(**dict(zip(IndexedTensor._fields, columns, strict=True)), layout=None)

    def _columns(self) -> list[Array]:
        return [getattr(self, name) for name in IndexedTensor._fields]


def objects(values: Iterable[Any]) -> Array:
    """A column of objects, in which a tuple stays one item."""
    return np.fromiter(values, object)


def codes(values: Collection[Value], known: Iterable[Value] = ()) -> tuple[list[Value], Array]:
    """The distinct values as they first appear after those `known`, and each value's place among them."""
    places = {value: place for place, value in enumerate(dict.fromkeys(chain(known, values)))}
    return list(places), np.fromiter(map(places.__getitem__, values), np.int64, len(values))


def among(column: Array, values: Collection[Any]) -> Array:
    """Which items of a column, of numbers or of objects, are among the values."""
    if column.dtype != object:
        return np.isin(column, np.fromiter(values, np.int64))
    return np.fromiter(map(frozenset(values).__contains__, column), bool, len(column))

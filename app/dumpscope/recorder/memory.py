"""Knows which operation last wrote each part of each storage, which gives true edges through views and writes."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .measurements import Measurements
from .records import UNWRITTEN, Measured, Node, Value

#: A tensor's offset, shape, strides and dtype.
_Geometry = tuple[int, Any, tuple[int, ...], Any]
#: Adds an operation of this type, which reads these values, where the given node ran or else here.
AddNode = Callable[[str, "list[Value]", "Node | None"], Node]

# Beyond this many writes to parts of one storage, they are joined into one value.
_MOST_WRITES = 256


class _Write(NamedTuple):
    """Its bounds are in bytes. One with a `collective` may not have ended, so it has no value yet."""

    start: int
    stop: float
    size: float
    value: Value | None
    collective: Node | None = None


class _Storage:
    __slots__ = ("allocation", "detached", "known", "writes")

    def __init__(self, known: dict[_Geometry, Value], writes: list[_Write], allocation: Node | None = None) -> None:
        self.known = known
        """The tensors in it that have been measured since they last changed."""
        self.detached: dict[_Geometry, Value] = {}
        """The results of `detach`, which look like their sources."""
        self.writes = writes
        self.allocation = allocation
        """Set while some of it is unwritten."""


def _geometry(tensor: Any) -> _Geometry:
    return tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype


def _bounds(geometry: _Geometry) -> tuple[int, int]:
    offset, shape, strides, dtype = geometry
    last = offset + sum((size - 1) * stride for size, stride in zip(shape, strides))
    return offset * dtype.itemsize, (last + 1) * dtype.itemsize


def _overlap(one: tuple[Any, ...], other: tuple[Any, ...]) -> bool:
    return bool(one[0] < other[1] and other[0] < one[1])


class Memory:
    """It refers to storages weakly and to no tensor, since `swap_tensors` refuses one with a weak reference."""

    def __init__(self, measurements: Measurements, add_node: AddNode) -> None:
        self._measurements = measurements
        self._add_node = add_node
        self._storages: WeakKeyDictionary[Any, _Storage] = WeakKeyDictionary()
        self._stored: WeakKeyDictionary[Any, dict[tuple[int, int], str]] = WeakKeyDictionary()

    def forget(self) -> None:
        self._storages.clear()

    def name(self, tensor: Any, name: str) -> None:
        """Says that this is a parameter or a buffer."""
        self._stored.setdefault(tensor.untyped_storage(), {})[_bounds(_geometry(tensor))] = name

    def name_of(self, tensor: Any) -> str | None:
        names = self._stored.get(tensor.untyped_storage())
        if not names:
            return None
        bounds = _bounds(_geometry(tensor))
        return names.get(bounds) or next((name for each, name in names.items() if _overlap(each, bounds)), None)

    def known(self, tensor: Any) -> Value | None:
        storage = self._storages.get(tensor.untyped_storage())
        return storage.known.get(_geometry(tensor)) if storage else None

    def was_touched(self, tensor: Any) -> bool:
        """Whether this iteration made or wrote its storage."""
        storage = self._storages.get(tensor.untyped_storage())
        return bool(storage and (storage.writes or storage.allocation))

    def is_unwritten(self, tensor: Any) -> bool:
        storage = self._storages.get(tensor.untyped_storage())
        return bool(storage and storage.allocation and not storage.writes)

    def read(self, tensor: Any, may_be_detached: bool = False) -> Value:
        key, geometry = tensor.untyped_storage(), _geometry(tensor)
        storage = self._storages.get(key)
        if storage is None:
            storage = self._storages[key] = _Storage({}, [])
        if may_be_detached and geometry in storage.detached and not tensor.requires_grad and key.resizable():
            return storage.detached[geometry]
        found = storage.known.get(geometry)
        # Memory that cannot be resized is shared with NumPy or another process, which write to it unseen.
        if found is None or not key.resizable():
            found = storage.known[geometry] = self._join(tensor, storage, _bounds(geometry))
        return found

    def made(self, tensor: Any, value: Value) -> None:
        whole = _Write(0, math.inf, math.inf, value)
        self._storages[tensor.untyped_storage()] = _Storage({_geometry(tensor): value}, [whole])

    def allocated(self, tensor: Any, allocation: Node) -> None:
        self._storages[tensor.untyped_storage()] = _Storage({}, [], allocation)

    def viewed(self, tensor: Any, value: Value) -> None:
        storage = self._storages.setdefault(tensor.untyped_storage(), _Storage({}, []))
        if value.node and value.node.type == "detach":
            storage.detached[_geometry(tensor)] = value
        storage.known.setdefault(_geometry(tensor), value)

    def wrote(self, tensor: Any, value: Value | None, collective: Node | None = None) -> None:
        key, geometry, size = tensor.untyped_storage(), _geometry(tensor), tensor.numel() * tensor.element_size()
        storage = self._storages.get(key)
        if storage is None or size >= key.nbytes():
            storage = self._storages[key] = _Storage({}, [])
        start, stop = bounds = _bounds(geometry)
        if storage.writes or storage.known:
            storage.known = {each: kept for each, kept in storage.known.items() if not _overlap(_bounds(each), bounds)}
            storage.detached.clear()
            is_dense = stop - start == size
            storage.writes = [
                each
                for each in storage.writes
                if each[:3] != (start, stop, size) and not (is_dense and start <= each.start and each.stop <= stop)
            ]
        storage.writes.append(_Write(start, stop, size, value, collective))
        if value:
            storage.known[geometry] = value
        if len(storage.writes) > _MOST_WRITES and all(each.value for each in storage.writes):
            self._join_writes(storage)

    def _join(self, tensor: Any, storage: _Storage, bounds: tuple[int, int]) -> Value:
        """For a tensor that no operation returned as it is now."""
        measured = self._measurements.measure(tensor)
        writes = [each for each in storage.writes if _overlap(each, bounds)]
        sources = [each.value for each in writes if each.value]
        for collective in dict.fromkeys(each.collective for each in writes if each.collective):
            sent = [value for _, value in collective.inputs]
            sources.append(self._result(collective.type, sent, collective, measured))
        if storage.allocation and sum(each.size for each in writes) < tensor.numel() * tensor.element_size():
            sources.append(self._result(UNWRITTEN, [], storage.allocation, measured))
        if not sources:
            return Value(measured, stored=self.name_of(tensor))
        if len(sources) == 1 and sources[0].measured is measured:
            return sources[0]
        return self._result("alias", sources, None, measured)

    def _join_writes(self, storage: _Storage) -> None:
        writes = storage.writes
        sources = [each.value for each in writes if each.value]
        value = self._result("alias", sources, None, self._measurements.union([each.measured for each in sources]))
        start, stop = min(each.start for each in writes), max(each.stop for each in writes)
        storage.writes = [_Write(start, stop, sum(each.size for each in writes), value)]

    def _result(self, op_type: str, sources: list[Value], like: Node | None, measured: Measured) -> Value:
        node = self._add_node(op_type, sources, like)
        node.outputs.append(("0", measured))
        return Value(measured, node, "0")

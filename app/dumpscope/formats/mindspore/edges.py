"""Resolves a graph's edges, by following inputs through the nodes that only pass values on or order them."""

from typing import NamedTuple

from dumpscope.errors import Unreadable
from dumpscope.formats.mindspore.graph import Graph, Operation
from dumpscope.formats.records import Edge

_PASSING = {"Load", "Depend"}
_PACKING = {"MakeTuple", "make_tuple", "MakeList", "make_list"}
_UNPACKING = {"TupleGetItem", "tuple_getitem", "ListGetItem", "list_getitem"}
_ORDERING = {"UpdateState", "ControlDepend", "Return", "return"}
#: These never run, so they have no files.
STRUCTURAL = _PASSING | _PACKING | _UNPACKING | _ORDERING

# Unpacking one long tuple for many readers is the only way for edges to outgrow the file.
_MOST_UNPACKED = 5_000_000


class _Value(NamedTuple):
    producer: str = ""
    slot: str = "0"
    literal: str | None = None
    items: "list[_Value] | None" = None


_UNKNOWN = _Value()
_STATE = _Value(slot="state")


class EdgeResolver:
    """Maps each key of a graph to the producer, literal or tuple that it stands for."""

    def __init__(self, graph: Graph, names: list[str]) -> None:
        """`names` are the node names of the graph's operations."""
        self._unpacked = 0
        self._values = {name: _Value(name) for name in graph.parameters}
        for key, constant in graph.constants.items():
            self._values[key] = _Value(constant.name if constant.is_tensor else "", literal=constant.value)
        self.loaded: set[str] = set()
        """The keys that a `Load` reads, which only a persistent parameter needs."""
        for operation in graph.operations:
            if operation.op_type == "Load":
                self.loaded.update(operation.inputs[:1])
                self._values |= dict.fromkeys(operation.inputs[1:2], _STATE)
            elif operation.op_type == "UpdateState":
                self._values |= dict.fromkeys(operation.inputs[:1], _STATE)
        for operation, name in zip(graph.operations, names, strict=True):
            self._values[operation.key] = self._result(operation, name)

    def is_state(self, key: str) -> bool:
        """Whether the key is the token that orders side effects, and no tensor."""
        return self._values.get(key) is _STATE

    def inputs(self, operation: Operation) -> tuple[tuple[Edge, ...], tuple[tuple[str, str], ...]]:
        """An operation's edges and scalar arguments. A tuple of tensors takes one slot for each."""
        values = []
        for key in operation.inputs:
            value = self._values.get(key, _UNKNOWN)
            if value.items is None:
                values.append(value)
                continue
            self._unpacked += len(value.items)
            if self._unpacked > _MOST_UNPACKED:
                raise Unreadable(f"its tuples unpack to over {_MOST_UNPACKED:,} edges, the limit; dump a smaller graph")
            values += value.items
        slots = [(str(slot), value) for slot, value in enumerate(value for value in values if value is not _STATE)]
        return (
            tuple(Edge(slot, value.producer, value.slot) for slot, value in slots if value.producer),
            tuple((slot, value.literal) for slot, value in slots if value.literal is not None),
        )

    def _result(self, operation: Operation, name: str) -> _Value:
        if operation.op_type not in STRUCTURAL:
            return _Value(name)
        inputs = [self._values.get(key, _UNKNOWN) for key in operation.inputs]
        if operation.op_type in _PACKING:
            return _Value(items=inputs)
        if operation.op_type in _PASSING:
            return inputs[0] if inputs else _UNKNOWN
        if operation.op_type in _ORDERING:
            return _STATE
        index = inputs[1].literal if len(inputs) > 1 else None
        if not (index and index.isascii() and index.isdigit()):
            return _UNKNOWN
        if (items := inputs[0].items) is not None:
            return items[int(index)] if int(index) < len(items) else _UNKNOWN
        return _Value(inputs[0].producer, index)

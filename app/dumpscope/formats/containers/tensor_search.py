"""Finds the tensors in a pickle's containers and objects, and names each by the way to it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.contents import MOST_TENSORS, OptimizerState, checked_name, quoted
from dumpscope.formats.containers.pickled_tensors import ARRAY, SCALAR, WRAPPER, Refused, Storage, Tensor
from dumpscope.formats.containers.pickles import PickledDict, PickledObject
from dumpscope.formats.shapes import is_count

DEEPEST_NESTING = 64
_LONGEST_KEY = 8
#: Attributes that are left out of a name, so that a whole module reads as its `state_dict`.
_UNNAMED_ATTRIBUTES = ("_parameters", "_buffers", "_modules")
#: torch's named results, such as that of `max`, do not save their fields' names.
_WITH_INDICES = ("max", "min", "topk", "sort", "median", "nanmedian", "mode", "kthvalue", "cummax", "cummin")
_CONTAINERS = PickledDict, PickledObject, list, tuple

Found = Tensor | Refused | PickledObject
#: What leads to a child, or None if its name is its parent's; and the child.
_Children = Iterable[tuple[str | None, Any]]


def numpy_type(dtype: object) -> str:
    """Such as `<f4`. Empty for what is no pickled dtype."""
    if not isinstance(dtype, PickledObject) or not isinstance(dtype.state, tuple):
        return ""
    parts = [*dtype.state[1:2], *dtype.arguments[:1]]
    return "".join(parts)[:20] if all(isinstance(each, str) for each in parts) else ""


def _spelt(key: object, depth: int = 2) -> str | None:
    """As Python prints it."""
    if isinstance(key, str | float | bool | None) or (isinstance(key, int) and key.bit_length() <= 128):
        return str(key)
    if isinstance(key, tuple) and depth and len(key) <= _LONGEST_KEY:
        parts = [repr(each) if isinstance(each, str) else _spelt(each, depth - 1) for each in key]
        return None if None in parts else f"({', '.join(map(str, parts))}{',' * (len(parts) == 1)})"
    if isinstance(key, PickledObject) and key.name == SCALAR and len(key.arguments) == 2:
        dtype, data = numpy_type(key.arguments[0]), key.arguments[1]
        with suppress(TypeError, ValueError):
            if dtype[1:2] in tuple("biufU") and dtype[2:].isdecimal():
                return str(np.frombuffer(data.encode("latin-1") if isinstance(data, str) else data, dtype).item())
    return None


def _of_dict(value: PickledDict) -> _Children:
    return (
        (str(place) if (name := _spelt(key)) is None else name, each) for place, (key, each) in enumerate(value.items())
    )


def _of_object(value: PickledObject) -> _Children:
    """Where a class keeps its values twice, as a `ModelOutput` does, only its items count."""
    if value.items.flat or value.elements:
        return (None, value.items), (None, value.elements)
    if value.name.startswith(WRAPPER) and (local := value.attribute("_local_tensor")) is not None:
        return [(None, local)]
    if value.name.endswith(".ShardedTensor") and isinstance(value.state, tuple) and value.state:
        match value.state[0]:  # the shards of the rank that saved it
            case [PickledObject() as only] if isinstance(local := only.attribute("tensor"), Tensor):
                return [(None, local)]
    if value.name.startswith("torch.return_types.") and value.arguments and isinstance(value.arguments[0], tuple):
        is_pair = value.name.rpartition(".")[2] in _WITH_INDICES and len(value.arguments[0]) == 2
        return zip(("values", "indices"), value.arguments[0], strict=True) if is_pair else [(None, value.arguments[0])]
    if value.name == ARRAY:  # of objects
        return [(None, value.state[-1])]
    states = value.state if isinstance(value.state, tuple) else (value.state,)
    found: list[tuple[str | None, Any]] = [(None, value.arguments)]
    for place, state in enumerate(states):
        attributes = (
            _of_dict(state) if isinstance(state, PickledDict) else [(str(place) if len(states) > 1 else None, state)]
        )
        # `data` is where a UserDict keeps its items.
        found += (
            (None if name in _UNNAMED_ATTRIBUTES or (name == "data" and isinstance(each, PickledDict)) else name, each)
            for name, each in attributes
        )
    return found


def _as_tensor(value: object) -> Found | None:
    if isinstance(value, Tensor | Refused):
        return value
    if isinstance(value, Storage):
        return Refused("it is a bare storage, which has no shape; save a tensor instead")
    if isinstance(value, str | bytes) and value[:4] in ("PK\x03\x04", b"PK\x03\x04"):
        holds_storage = "/data/" in value if isinstance(value, str) else b"/data/" in value
        return Refused("it is a saved file in a buffer; load it, and save its tensors") if holds_storage else None
    if not isinstance(value, PickledObject):
        return None
    if value.name == ARRAY:
        is_of_objects = isinstance(value.state, tuple) and value.state and isinstance(value.state[-1], list)
        return None if is_of_objects else value
    if value.name.startswith("torch") and "._rebuild" in value.name:
        return Refused(f"it is made by {quoted(value.name)}, which is not known; save a plain tensor instead")
    return None


class TensorSearch:
    """Its steps are limited, because a pickle's memo can share a container so often that a plain walk would not end."""

    def __init__(self, saved: object, pickle_bytes: int) -> None:
        self.found: list[tuple[str, Found]] = []
        self.optimizers: list[OptimizerState] = []
        self._steps_left = 4 * pickle_bytes + 10_000
        self._passed_over: set[int] = set()
        """The containers that are being searched or hold no tensor, and the objects that have been searched."""
        self._visit(saved, None, 0)

    def _visit(self, value: object, key: str | None, depth: int) -> None:
        if tensor := _as_tensor(value):
            self.found.append((key or "", tensor))
            if isinstance(tensor, Tensor) and tensor.attributes:
                self._visit(tensor.attributes, key, depth + 1)
        elif isinstance(value, _CONTAINERS) and id(value) not in self._passed_over:
            if depth >= DEEPEST_NESTING:
                raise Unreadable(f"its containers nest more than {DEEPEST_NESTING} deep; save a flatter dict")
            before = len(self.found)
            self._passed_over.add(id(value))
            for name, child in self._children(value, key):
                self._steps_left -= 1
                if self._steps_left < 0 or len(self.found) > MOST_TENSORS:
                    raise Unreadable(f"it repeats its containers, or holds over {MOST_TENSORS:,} tensors; split it")
                if not isinstance(child, int | float | None):
                    path = key if name is None else checked_name(name if key is None else f"{key}.{name}")
                    self._visit(child, path, depth + 1)
            if len(self.found) > before and not isinstance(value, PickledObject):
                self._passed_over.remove(id(value))

    def _children(self, value: PickledDict | PickledObject | list[Any] | tuple[Any, ...], key: str | None) -> _Children:
        if isinstance(value, PickledObject):
            return _of_object(value)
        if isinstance(value, PickledDict):
            if len(value.flat) <= 2 * _LONGEST_KEY and isinstance(groups := value.get("param_groups"), list):
                self._steps_left -= len(groups)
                self._add_optimizer(groups, "state." if key is None else f"{key}.state.")
            return _of_dict(value)
        return ((str(place), each) for place, each in enumerate(value))

    def _add_optimizer(self, groups: list[Any], prefix: str) -> None:
        found = OptimizerState(prefix, [], {})
        for group in groups:
            numbers, names = (
                group.get(each) if isinstance(group, PickledDict) else None for each in ("params", "param_names")
            )
            if isinstance(numbers, list) and self._steps_left > 0 and all(map(is_count, numbers)):
                self._steps_left -= len(numbers) + len(group.flat)
                found.groups.append(numbers)
                given = zip(numbers, names if isinstance(names, list) else (), strict=False)
                found.names.update((number, checked_name(name)) for number, name in given if isinstance(name, str))
        self.optimizers.append(found)

"""Names modules, parameters and buffers as the program knows them."""

from __future__ import annotations

import gc
import inspect
import sys
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import nn

from .torch_internals import WRAPPED_AS, contents

# A search through all objects can take a second, and some programs make a model in every iteration.
_MOST_SEARCHES = 32
_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)


class Stored(NamedTuple):
    """A parameter or a buffer."""

    name: str
    tensor: Any
    module: str | None
    """None for a parameter that only an optimizer holds."""
    is_buffer: bool
    is_replica: bool
    other_names: list[str]
    """Those under which it is tied."""


def variable_name(thing: object) -> str | None:
    """Its name among the program's globals. Reading a function's locals would keep their tensors alive."""
    names = vars(sys.modules["__main__"]) if "__main__" in sys.modules else {}
    return next((name for name, value in list(names.items()) if value is thing and not name.startswith("_")), None)


def wrapped_in(module: Any) -> Any:
    """The module inside a wrapper such as DDP, or None."""
    children = contents(module)[2]
    if isinstance(module, _PARALLEL):
        return children.get("module")
    return next((children[name] for name in WRAPPED_AS if name in children), None)


def instances(kind: type) -> list[Any]:
    # `isinstance` would ask proxies and lazy objects for their class.
    return [each for each in gc.get_objects() if issubclass(type(each), kind)]


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _walk(root: Any, prefix: str) -> list[tuple[Any, str, bool]]:
    """Each module with its path, which leaves out wrappers, and whether DDP replicates it."""
    found, waiting = [], [(root, prefix, False)]
    while waiting:
        found.append(waiting.pop())
        module, path, is_replica = found[-1]
        if children := contents(module)[2]:
            inner, within = wrapped_in(module), is_replica or isinstance(module, _PARALLEL[0])
            present = ((name, child) for name, child in reversed(children.items()) if child is not None)
            waiting += ((child, path if child is inner else _join(path, name), within) for name, child in present)
    return found


def has_parameters(module: Any) -> bool:
    return next(module.parameters(), None) is not None


class Known(NamedTuple):
    """What is known of a module."""

    path: str
    """For a model itself, its class or its variable."""
    is_wrapper: bool
    has_parameters: bool
    has_dropout: bool = False


def _has_dropout(module: Any) -> bool:
    """Whether its own `forward` drops values in training mode, as far as the names in that code tell."""
    names = getattr(
        getattr(inspect.unwrap(inspect.getattr_static(type(module), "forward")), "__code__", None), "co_names", ()
    )
    rates = [vars(module).get(name) for name in names if name == "p" or "drop" in name]
    given = [each for each in rates if isinstance(each, (int, float))]
    calls_dropout = any("dropout" in name and name not in contents(module)[2] for name in names)
    return "training" in names and calls_dropout and (any(given) or not given)


class Models:
    """The outermost modules that the program has used. The first has no prefix, and nor have others that need none."""

    def __init__(self) -> None:
        self._prefixes: WeakKeyDictionary[Any, str] = WeakKeyDictionary()
        self._known: WeakKeyDictionary[Any, Known] = WeakKeyDictionary()
        self._searches = 0

    def __bool__(self) -> bool:
        return bool(self._prefixes)

    def get(self, module: Any) -> Known | None:
        return self._known.get(module)

    def add(self, module: Any, caller: str) -> Known:
        """For a module that is not known yet. `caller` is the path of the module that calls it."""
        if not has_parameters(module):  # such as a loss, or one that is made on the spot
            return Known(_join(caller, type(module).__name__), False, False, _has_dropout(module))
        for root in list(self._prefixes):
            if any(each is module for each in root.modules()):
                self._name_modules(root)
                return self._known[module]
        holders = [each for each in self._search() if module in set(each.modules())]
        self._add_root(max(holders, key=lambda root: len(list(root.modules())), default=module))
        return self._known[module]

    def add_owners(self, parameters: list[Any]) -> None:
        """For parameters whose models were never seen to be called."""
        wanted = set(map(id, parameters))
        for root in self._search():
            if not wanted.isdisjoint(map(id, root.parameters())):
                wanted -= set(map(id, root.parameters()))
                self._add_root(root)

    def stored(self) -> list[Stored]:
        found: dict[int, Stored] = {}
        for root, prefix in list(self._prefixes.items()):
            for module, path, is_replica in _walk(root, prefix):
                for is_buffer, named in enumerate(contents(module)[:2]):
                    for name, tensor in named.items():
                        if id(tensor) in found:
                            found[id(tensor)].other_names.append(_join(path, name))
                        elif tensor is not None and not isinstance(tensor, nn.parameter.UninitializedTensorMixin):
                            own = path or type(module).__name__
                            found[id(tensor)] = Stored(_join(path, name), tensor, own, bool(is_buffer), is_replica, [])
        return list(found.values())

    def _search(self) -> list[Any]:
        """All modules that no other holds. A program may call a part of its model, and never the whole."""
        self._searches += 1
        if self._searches > _MOST_SEARCHES:
            return []
        every = [each for each in instances(nn.Module) if "training" in vars(each)]
        held = {id(child) for each in every for child in each.children()}
        return [each for each in every if id(each) not in held]

    def _add_root(self, root: Any) -> None:
        for inner in root.modules():
            self._prefixes.pop(inner, None)
        taken = {name for each, prefix in self._prefixes.items() for name in _first_names(each, prefix)}
        prefix = self._place_in_container(root)
        if not prefix and taken & _first_names(root, ""):
            base = prefix = variable_name(root) or type(_innermost(root)).__name__
            number = 1
            while prefix in taken:
                number += 1
                prefix = f"{base}_{number}"
        self._prefixes[root] = prefix
        self._name_modules(root)

    def _place_in_container(self, wanted: Any) -> str:
        """The path of a layer that a model keeps in a plain list or dict, where torch does not look."""
        for module, path, _ in (each for root, prefix in list(self._prefixes.items()) for each in _walk(root, prefix)):
            for name, held in vars(module).items():
                items = held.items() if type(held) is dict else enumerate(held) if type(held) in (list, tuple) else ()
                if (key := next((key for key, item in items if item is wanted), None)) is not None:
                    return _join(path, f"{name}.{key}")
        return ""

    def _name_modules(self, root: Any) -> None:
        for module, path, _ in reversed(_walk(root, self._prefixes[root])):
            name = path or type(_innermost(module)).__name__
            self._known[module] = Known(
                name, wrapped_in(module) is not None, has_parameters(module), _has_dropout(module)
            )


def _innermost(module: Any) -> Any:
    inner = wrapped_in(module)
    return module if inner is None else _innermost(inner)


def _first_names(root: Any, prefix: str) -> set[str]:
    """The words with which the names in a model begin."""
    if prefix:
        return {prefix}
    inner = _innermost(root)
    names = (name for named in (inner.named_children, inner.named_parameters) for name, _ in named())
    return {type(inner).__name__, *(name.partition(".")[0] for name in names)}


def is_data_loader_worker() -> bool:
    return torch.utils.data.get_worker_info() is not None

"""Keeps track of a program's optimizers, their parameters, and which of them an iteration waits for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

# An iteration no longer waits for an optimizer that has not stepped for this many.
_MOST_IDLE_ITERATIONS = 20
_PLAIN = (bool, int, float)


@dataclass
class _Entry:
    name: str
    stack: int
    """Where it was built."""
    idle: int = 0
    stepped: bool = False


def parameters_of(optimizer: Any) -> Iterator[Any]:
    return (each for group in optimizer.param_groups for each in group["params"])


def settings_of(optimizer: Any) -> list[dict[str, Any]]:
    """The numbers and switches of each group."""
    return [
        {str(key): value for key, value in group.items() if key != "params" and _is_plain(value)}
        for group in optimizer.param_groups
    ]


def _is_plain(value: object) -> bool:
    return isinstance(value, _PLAIN) or (isinstance(value, tuple) and all(isinstance(e, _PLAIN) for e in value))


class Optimizers:
    """It holds them weakly."""

    def __init__(self) -> None:
        self._entries: WeakKeyDictionary[Any, _Entry] = WeakKeyDictionary()

    def __bool__(self) -> bool:
        return bool(self._entries)

    def add(self, optimizer: Any, stack: int = 0) -> str:
        """Returns its name."""
        if optimizer not in self._entries:
            taken = {each.name for each in self._entries.values()}
            names = ("optimizer" if number == 1 else f"optimizer_{number}" for number in range(1, len(taken) + 2))
            self._entries[optimizer] = _Entry(next(name for name in names if name not in taken), stack)
        return self._entries[optimizer].name

    def remove(self, optimizer: Any) -> None:
        """For one that another optimizer steps."""
        self._entries.pop(optimizer, None)

    def behind(self, optimizer: Any) -> Any:
        """The optimizer itself, or the one that it wraps, which has the same groups."""
        return next((each for each in self._entries if each.param_groups is optimizer.param_groups), optimizer)

    def listed(self) -> list[tuple[Any, str, int]]:
        return [(optimizer, entry.name, entry.stack) for optimizer, entry in list(self._entries.items())]

    def parameters(self) -> Iterator[Any]:
        return (each for optimizer in list(self._entries) for each in parameters_of(optimizer))

    def named_parameters(self) -> Iterator[tuple[str, Any]]:
        for optimizer, name, _ in self.listed():
            yield from ((f"{name}.params.{place}", each) for place, each in enumerate(parameters_of(optimizer)))

    def holders(self) -> dict[int, tuple[str, int]]:
        """By a parameter's id: its optimizer and group."""
        return {
            id(each): (name, place)
            for optimizer, name, _ in self.listed()
            for place, group in enumerate(optimizer.param_groups)
            for each in group["params"]
        }

    def has_stepped(self, optimizer: Any) -> bool:
        """In this iteration."""
        return optimizer in self._entries and self._entries[optimizer].stepped

    def note_step(self, optimizer: Any) -> bool:
        """Says whether all that are in use have now stepped."""
        self.add(optimizer)
        self._entries[optimizer].stepped = True
        return all(each.stepped or each.idle > _MOST_IDLE_ITERATIONS for each in self._entries.values())

    def start_iteration(self) -> None:
        for entry in self._entries.values():
            entry.idle, entry.stepped = 0 if entry.stepped else entry.idle + 1, False

"""Reads the data in a pickle without running it: nothing is imported, and no name in the file is called."""

import pickletools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.contents import checked_name, quoted

MOST_OPCODES = 4_000_000
LARGEST_PICKLE_BYTES = 64 << 20

#: The instructions that hold bytes or text, each with the length of what comes before those.
_HEAD_BYTES = {"BINUNICODE": 5, "SHORT_BINBYTES": 2, "BINBYTES": 5, "BINBYTES8": 9, "BYTEARRAY8": 9}
_LITERALS = frozenset(
    {"INT", "LONG", "LONG1", "LONG4", "BININT", "BININT1", "BININT2", "FLOAT", "BINFLOAT", "NONE", "UNICODE"}
    | {"BINUNICODE", "SHORT_BINUNICODE", "BINUNICODE8", "BINSTRING", "SHORT_BINSTRING"}
    | {"BINBYTES", "SHORT_BINBYTES", "BINBYTES8", "BYTEARRAY8"}
)


@dataclass(slots=True, eq=False)
class PickledDict:
    """A dict, as a flat list of alternating keys and values.

    Hashing a key from the file could take for ever, so none is hashed.
    """

    flat: list[Any] = field(default_factory=list)

    def items(self) -> list[tuple[Any, Any]]:
        return list(zip(self.flat[::2], self.flat[1::2], strict=False))

    def get(self, name: str) -> Any:
        return next((value for key, value in self.items() if isinstance(key, str) and key == name), None)


@dataclass(frozen=True, slots=True)
class Global:
    """A class or function that the pickle names. It is never imported."""

    name: str


@dataclass(slots=True, eq=False)
class PickledObject:
    """What a class or function with no builder would have been given."""

    name: str
    arguments: tuple[Any, ...]
    state: Any = None
    items: PickledDict = field(default_factory=PickledDict)
    """Of a subclass of dict."""
    elements: list[Any] = field(default_factory=list)
    """Of a subclass of list."""

    def attribute(self, name: str) -> Any:
        """None if it has none of that name."""
        parts = self.state if isinstance(self.state, tuple) else (self.state,)  # a dict, and one for its slots
        found = (each.get(name) for each in parts if isinstance(each, PickledDict))
        return next((each for each in found if each is not None), None)


#: By a global's name: our own function that stands in for calling it.
Builders = Mapping[str, Callable[..., object]]


class Unpickled(NamedTuple):
    """A pickle's data."""

    value: Any
    positions: dict[int, int]
    """In a pickle with NumPy's arrays: by the id of a text or of bytes, where they begin."""


def read_pickle(
    data: bytes, builders: Builders, persistent: Callable[..., object] | None = None, most_opcodes: int = MOST_OPCODES
) -> Unpickled:
    interpreter, positions, has_arrays = _Interpreter(builders, persistent), {}, b"numpy" in data
    try:
        for count, (opcode, argument, position) in enumerate(pickletools.genops(data)):
            if count > most_opcodes:
                raise Unreadable(f"its pickle has more than {most_opcodes:,} instructions; save only tensors in it")
            if has_arrays and opcode.name in _HEAD_BYTES:
                positions[id(argument)] = (position or 0) + _HEAD_BYTES[opcode.name]
            interpreter.run(opcode.name, argument)
        return Unpickled(interpreter.stack.pop(), positions)
    except (ValueError, TypeError, LookupError, OverflowError):
        raise Unreadable(interpreter.why_refused("its pickle is damaged; save it again")) from None


def code_is_not_run(name: str) -> str:
    return (
        f"its pickle needs {quoted(name)}, and code that a dump names is never run; "
        "save only tensors, numbers and strings in dicts and lists, such as a state_dict()"
    )


class _Interpreter:
    """A stack machine for the pickle opcodes that build data. It calls only the functions that it is given."""

    def __init__(self, builders: Builders, persistent: Callable[..., object] | None) -> None:
        self.stack: list[Any] = []
        self._marked_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._builders = builders
        self._persistent = persistent
        self._last_global: str | None = None

    def run(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        if opcode in _LITERALS:
            stack.append(argument)
            return
        match opcode:
            case "BINPUT" | "LONG_BINPUT":
                self._memo[argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "MEMOIZE":
                self._memo[len(self._memo)] = stack[-1]
            case "MARK":
                self._marked_stacks.append(stack)
                self.stack = []
            case "TUPLE" | "FROZENSET":
                self._close_mark().append(tuple(stack))
            case "EMPTY_TUPLE":
                stack.append(())
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(self._pop(int(opcode[-1]))))
            case "NEWTRUE" | "NEWFALSE":
                stack.append(opcode == "NEWTRUE")
            case "EMPTY_LIST" | "EMPTY_SET":
                stack.append([])
            case "EMPTY_DICT":
                stack.append(PickledDict())
            case "APPEND" | "SETITEM":
                added = self._pop(1 if opcode == "APPEND" else 2)
                _extend(stack[-1], added, pairs=opcode == "SETITEM")
            case "APPENDS" | "ADDITEMS" | "SETITEMS":
                _extend(self._close_mark()[-1], stack, pairs=opcode == "SETITEMS")
            case "GLOBAL":
                stack.append(self._global(argument.split(" ")))
            case "STACK_GLOBAL":
                stack.append(self._global(self._pop(2)))
            case "REDUCE" | "NEWOBJ" | "NEWOBJ_EX":
                stack.append(self._call(*self._pop(3 if opcode == "NEWOBJ_EX" else 2)[:2]))
            case "BINPERSID" if self._persistent:
                stack.append(_build(self._persistent, stack.pop()))
            case "BUILD":  # of a dict, these are only attributes, such as the `_metadata` of a state dict
                state = stack.pop()
                if isinstance(stack[-1], PickledObject):
                    stack[-1].state = state
            case "POP":
                stack.pop()
            case "POP_MARK":
                self._close_mark()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _:
                raise Unreadable(self.why_refused(f"its pickle uses the instruction {opcode}, which is not read"))

    def why_refused(self, reason: str) -> str:
        if not self._last_global:
            return reason
        return f"{reason}. The last class or function that it names before that point is {quoted(self._last_global)}"

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _close_mark(self) -> list[Any]:
        self.stack = self._marked_stacks.pop()
        return self.stack

    def _global(self, parts: list[Any]) -> Global:
        self._last_global = checked_name(".".join(parts))
        return Global(self._last_global)

    def _call(self, function: object, arguments: object) -> object:
        if not isinstance(function, Global | PickledObject) or not isinstance(arguments, tuple):
            raise TypeError
        if isinstance(function, Global) and function.name in self._builders:
            return _build(self._builders[function.name], arguments)
        return PickledObject(function.name, arguments)


def _build(builder: Callable[..., object], arguments: object) -> object:
    if not isinstance(arguments, tuple) or len(arguments) > 9:
        raise TypeError
    return builder(*arguments)


def _extend(container: object, added: list[Any], *, pairs: bool) -> None:
    if isinstance(container, PickledObject):
        container = container.items if pairs else container.elements
    if pairs and isinstance(container, PickledDict) and len(added) % 2 == 0:
        container.flat += added
    elif not pairs and isinstance(container, list):
        container += added
    else:
        raise TypeError

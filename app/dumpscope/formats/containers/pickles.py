"""Reads the data in a pickle without running it: nothing is imported, and no name in the file is called."""

import pickletools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.contents import checked_name, quoted

MOST_OPCODES = 4_000_000
_MOST_NAMED_GLOBALS = 5
#: Stands for an unknown global, and for whatever is made from one.
_UNKNOWN = object()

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


@dataclass(frozen=True, slots=True)
class Global:
    """A class or function that the pickle names. It is never imported."""

    name: str


#: For each known global, our own function that stands in for calling it; None if it may only be mentioned.
Builders = Mapping[str, Callable[..., object] | None]


def read_pickle(data: bytes, builders: Builders, persistent: Callable[..., object]) -> tuple[object, list[str]]:
    """Returns the data, and the first few unknown globals.

    An object that needs an unknown global is left out, with all that it holds.
    """
    interpreter = _Interpreter(builders, persistent)
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
            if count > MOST_OPCODES:
                raise Unreadable(f"its pickle has more than {MOST_OPCODES:,} instructions; save only tensors in it")
            interpreter.run(opcode.name, argument)
        return interpreter.stack.pop(), interpreter.unknown_globals
    except (ValueError, TypeError, LookupError, OverflowError):
        reason = (
            unknown_globals_reason(interpreter.unknown_globals)
            if interpreter.unknown_globals
            else "its pickle is damaged; save it again"
        )
        raise Unreadable(reason) from None


def unknown_globals_reason(names: list[str]) -> str:
    return (
        f"its pickle needs {', '.join(map(quoted, names))}, and code that a dump names is never run; "
        "save only tensors, numbers and strings in dicts and lists, such as a state_dict()"
    )


class _Interpreter:
    """A stack machine for the pickle opcodes that build data. It calls only the functions that it is given."""

    def __init__(self, builders: Builders, persistent: Callable[..., object]) -> None:
        self.stack: list[Any] = []
        self.unknown_globals: list[str] = []
        self._marked_stacks: list[list[Any]] = []
        self._memo: dict[int, Any] = {}
        self._builders = builders
        self._persistent = persistent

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
                stack.append(self._global(argument.replace(" ", ".")))
            case "STACK_GLOBAL":
                stack.append(self._global(".".join(map(_name, self._pop(2)))))
            case "REDUCE":
                function, arguments = self._pop(2)
                stack.append(_UNKNOWN if function is _UNKNOWN else _build(self._builder(function), arguments))
            case "NEWOBJ" | "NEWOBJ_EX":
                if self._pop(2 if opcode == "NEWOBJ" else 3)[0] is not _UNKNOWN:
                    raise TypeError
                stack.append(_UNKNOWN)
            case "BINPERSID":
                stack.append(_build(self._persistent, stack.pop()))
            case "BUILD":  # attributes, such as the `_metadata` of a state dict
                stack.pop()
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if self.unknown_globals:
                raise Unreadable(unknown_globals_reason(self.unknown_globals))
            case _:
                raise Unreadable(f"its pickle uses the instruction {opcode}, which is not read; save only tensors")

    def _pop(self, count: int) -> list[Any]:
        return [self.stack.pop() for _ in range(count)][::-1]

    def _close_mark(self) -> list[Any]:
        self.stack = self._marked_stacks.pop()
        return self.stack

    def _global(self, name: str) -> object:
        if name in self._builders:
            return Global(name)
        if len(self.unknown_globals) < _MOST_NAMED_GLOBALS and name not in self.unknown_globals:
            self.unknown_globals.append(name)
        return _UNKNOWN

    def _builder(self, function: object) -> Callable[..., object]:
        builder = self._builders[function.name] if isinstance(function, Global) else None
        if builder is None:
            raise TypeError
        return builder


def _name(part: object) -> str:
    if not isinstance(part, str):
        raise TypeError
    return checked_name(part)


def _build(builder: Callable[..., object], arguments: object) -> object:
    if not isinstance(arguments, tuple) or len(arguments) > 8:
        raise TypeError
    return _UNKNOWN if any(argument is _UNKNOWN for argument in arguments) else builder(*arguments)


def _extend(container: object, added: list[Any], *, pairs: bool) -> None:
    if container is _UNKNOWN:
        return
    if pairs and isinstance(container, PickledDict) and len(added) % 2 == 0:
        container.flat += added
    elif not pairs and isinstance(container, list):
        container += added
    else:
        raise TypeError

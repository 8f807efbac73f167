"""Turns the `# In file` comments of a graph's node into stacks."""

import re
from functools import lru_cache
from typing import NamedTuple

from dumpscope.formats.records import Frame, Stack

_FRAME = re.compile(
    r"[ #]*+(- )?(?:inlined:)?In file (.+?)(?::(\d{1,9})(?:~(\d{1,9}))?(?:, \d{1,9}~\d{1,9})?|\((\d{1,9})\))/(.*)"
)
_FORWARD = "# Corresponding forward node"
_DEFINITION = re.compile(r"(?:async )?def (\w+)|@")


class Stacks(NamedTuple):
    """A node's own stack, and the stacks of the forward operations that it may have come from."""

    own: Stack
    """For an operation that the compiler rewrote, the stack of the code that it came from."""
    forward: tuple[Stack, ...]


class _Line(NamedTuple):
    frame: Frame
    opens_candidate: bool
    last_line: int | None
    """Set on the frame of an enclosing `def`."""
    is_block: bool
    """An enclosing `if` or loop."""


def parse_stacks(pb_source: str, ir_source: str) -> Stacks:
    """Combines the stacks of a node's `.pb` and `.ir` comments.

    Only the `.pb` tells several forward candidates apart. But where a library function has several callers, it can give
    the first one's line, while the `.ir` gives the right one.
    """
    binary = _parse(pb_source, innermost_first=True)
    if binary.own and not binary.forward and _FORWARD not in ir_source:
        return binary
    text = _parse(ir_source, innermost_first=False)
    forward = binary.forward if len(binary.forward) > 1 else (text.forward or binary.forward)
    return Stacks(binary.own or text.own, forward)


def _parse(source: str, innermost_first: bool) -> Stacks:
    own: list[list[_Line]] = [[]]
    forward: list[list[_Line]] = []
    section = own
    for text in source.split("\n"):
        if line := _parse_line(text):
            if line.opens_candidate:
                section.append([])
            section[-1].append(line)
        elif "# Corresponding " in text:
            section = forward if _FORWARD in text else own
            section.append([])
    own_stacks = _stacks(own, innermost_first)
    forward_stacks = _stacks(forward, innermost_first)
    return Stacks(own_stacks[0] if own_stacks else (), tuple(dict.fromkeys(forward_stacks)))


def _stacks(candidates: list[list[_Line]], innermost_first: bool) -> list[Stack]:
    stacks = [_stack(lines[::-1] if innermost_first else lines) for lines in candidates]
    return [stack for stack in stacks if stack]


@lru_cache(maxsize=4096)
def _parse_line(text: str) -> _Line | None:
    match = _FRAME.match(text)
    if not match:
        return None
    dash, file, first, last, old_style, code = match.groups()
    code = code.rstrip().removesuffix("/").strip()
    # A statement of several lines has a range too.
    definition = _DEFINITION.match(code) if last else None
    function = definition[1] if definition else None
    frame = Frame(file, int(first or old_style), code, function or "")
    return _Line(frame, bool(dash), int(last) if definition else None, bool(last) and code.endswith(":"))


def _stack(outermost_first: list[_Line]) -> Stack:
    frames: list[Frame] = []
    enclosing: dict[str, tuple[range, str]] = {}
    for depth, (frame, _, last_line, is_block) in enumerate(outermost_first, 1):
        if last_line is not None:
            enclosing[frame.file] = range(frame.line, last_line + 1), frame.function
            continue
        if is_block and depth < len(outermost_first):
            continue
        lines, function = enclosing.get(frame.file, (range(0), ""))
        frame = _within(frame, function) if frame.line in lines else frame
        # Calls nested in one line differ only in their columns.
        if not frames or frames[-1] != frame:
            frames.append(frame)
    return tuple(reversed(frames))


@lru_cache(maxsize=4096)
def _within(frame: Frame, function: str) -> Frame:
    return frame._replace(function=function)

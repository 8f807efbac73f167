"""Picks the frame of the user's own code from a node's stack traces, or from those of its forward operation."""

import re
from collections.abc import Sequence
from functools import lru_cache

from dumpscope.formats import records
from dumpscope.formats.framework_names import is_framework_file
from dumpscope.formats.records import NodeRecord, Stack
from dumpscope.model.nodes import Frame

_LIBRARY = re.compile(r"[/\\](site|dist)-packages[/\\]|[/\\]lib[/\\]python\d[\d.]*[/\\]|^<frozen ")
_CALLS_HOOK = re.compile(r"\bhook\w*\(")


@lru_cache(4096)
def user_frame(stack: Stack) -> records.Frame | None:
    """The innermost frame outside libraries; in a program that is itself installed, outside the framework."""
    outside = [frame for frame in stack if not is_framework_file(frame.file)]
    own = (frame for frame in (*outside, *stack) if not _is_library(frame))
    return next(own, None) or next(iter(outside or stack), None)


def stack_of(record: NodeRecord | None) -> Stack:
    """A backward operation's own stack, if it has one, is that of a derivative rule, so its forward one's counts."""
    stacks = filter(None, (*record.forward_stacks, record.stack) if record else ())
    return min(stacks, key=lambda stack: _is_library(user_frame(stack) or stack[0]), default=())


def source_frame(record: NodeRecord | None) -> records.Frame | None:
    return user_frame(stack_of(record))


@lru_cache(4096)
def library_frame(stack: Stack) -> records.Frame | None:
    """The line that did the arithmetic, where that is not the user's: a model library's before the framework's."""
    inner = stack[: stack.index(own)] if (own := user_frame(stack)) else ()
    if inner and _CALLS_HOOK.search(inner[0].code):  # a module's stack, whose framework lines only pass the call on
        return next((frame for frame in inner if not is_framework_file(frame.file)), None)
    return min(inner, key=lambda frame: is_framework_file(frame.file), default=None)


def _is_library(frame: records.Frame) -> bool:
    return bool(_LIBRARY.search(frame.file))


def frame_of(record: NodeRecord | None) -> Frame | None:
    frame = source_frame(record)
    return Frame(**frame._asdict()) if frame else None


def frames(stack: Stack) -> list[Frame]:
    return [Frame(**frame._asdict()) for frame in stack]


def forward_pairs(record: NodeRecord, stacks: dict[str, Stack]) -> Sequence[tuple[str | None, Stack]]:
    """Forward names with their stacks. `stacks` has the named nodes' own, which the backward node's overrule."""
    names, given = record.forward, record.forward_stacks
    if len(names) == len(given):
        return list(zip(names, given, strict=True))
    pairs: list[tuple[str | None, Stack]] = [
        (name, own if (own := stacks.get(name, ())) in given or not given else given[0]) for name in names
    ]
    return pairs + [(None, stack) for stack in given if stack not in {each for _, each in pairs}]

"""Captures Python stacks, each as a number, and knows which module or optimizer is running."""

from __future__ import annotations

import linecache
import os
from types import CodeType, FrameType
from typing import NamedTuple

import torch

from .records import FORWARD
from .torch_internals import MODULE_CALL_FUNCTIONS

#: A file, a line number and a function.
Frame = tuple[str, int, str]

_OWN_FOLDER = os.path.dirname(__file__) + os.sep
_MODULE_FILE = torch.nn.modules.module.__file__
_DEEPEST = 100


class Scope(NamedTuple):
    """A module call, a backward pass or an optimizer's step that has not returned."""

    frame: FrameType | None = None
    """A stack is walked only up to here, since the rest is known."""
    stack: int = 0
    phase: str = FORWARD
    module: str = ""
    name: str = ""
    """What the names of its operations begin with."""
    model_grad: bool | None = None
    """Inside a model: whether gradients were on when it was called."""
    is_step: bool = False


class Stacks:
    """Stack 0 is empty."""

    def __init__(self) -> None:
        self.frames: list[tuple[Frame, ...]] = [()]
        """For each stack, innermost first."""
        self._numbers: dict[tuple[int, ...], int] = {}
        self._by_frames: dict[tuple[Frame, ...], int] = {(): 0}
        self._codes: dict[int, CodeType] = {}
        """They are kept, so that no other takes their ids."""

    def capture(self, innermost: FrameType | None, scope: Scope) -> int:
        # A code object's hash and a frame's line number are both slow to get.
        key, frame, stop = [scope.stack], innermost, scope.frame
        while frame is not stop and frame is not None:
            key += id(frame.f_code), frame.f_lasti
            frame = frame.f_back
        number = self._numbers.get(tuple(key))
        if number is None:
            number = self._numbers[tuple(key)] = self._resolve(innermost, scope)
        return number

    def code_at(self, stack: int) -> str:
        frames = self.frames[stack]
        return linecache.getline(*frames[0][:2]) if frames else ""

    def _resolve(self, frame: FrameType | None, scope: Scope) -> int:
        found = []
        while frame is not scope.frame and frame is not None:
            code = self._codes[id(frame.f_code)] = frame.f_code
            calls_module = code.co_filename == _MODULE_FILE and code.co_name in MODULE_CALL_FUNCTIONS
            if not calls_module and not code.co_filename.startswith(_OWN_FOLDER):
                found.append((code.co_filename, frame.f_lineno or 0, code.co_name))
            frame = frame.f_back
        frames = (*found, *self.frames[scope.stack])[:_DEEPEST]
        if frames not in self._by_frames:
            self._by_frames[frames] = len(self.frames)
            self.frames.append(frames)
        return self._by_frames[frames]


def is_running(outer: FrameType | None, frame: FrameType | None) -> bool:
    """Whether `frame` was called from `outer`, directly or not."""
    while frame is not None and frame is not outer:
        frame = frame.f_back
    return frame is outer

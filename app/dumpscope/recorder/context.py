"""`Recorder`: records the body of a `with` statement."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from .options import DEFAULT_KEEP, checked

if TYPE_CHECKING:
    from .hooks import Hooks


class Recorder:
    """Records the training in a `with` statement into a new directory. It has the options of `dumpscope record`."""

    def __init__(
        self,
        directory: str | Path,
        level: str = "ops",
        steps: str | int | Iterable[int] | None = None,
        keep: int = DEFAULT_KEEP,
        values: bool = False,
        keep_going: bool = False,
    ) -> None:
        self._options = checked(directory, level, steps, keep, values, keep_going)
        self._hooks: Hooks | None = None

    def __enter__(self) -> Recorder:
        from .hooks import Hooks  # imports torch

        if self._hooks:
            raise ValueError("This Recorder has been used. Make another, with a new directory.")
        self._hooks = Hooks(self._options._replace(joins_late=True))
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._hooks:
            self._hooks.close(kind is not None)

    def step(self) -> None:
        """Ends an iteration. From the first call on, nothing else does."""
        if self._hooks is None:
            raise ValueError("Call step() inside the Recorder's with statement.")
        self._hooks.end_iteration()

"""What a worker runs: a module-level function whose first argument is the dump's `Files`."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Generic, TypeVar
from uuid import uuid4

from dumpscope.errors import Unavailable
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files

Tag = TypeVar("Tag")
Result = TypeVar("Result")

THIS_PROCESS = uuid4().hex
#: Parsing less than this takes less time than starting a process.
LARGE_PARSE_BYTES = 4 << 20


@dataclass(frozen=True)
class CpuBound(Generic[Result]):
    """A task's function whose work is Python's: about as much as parsing `size` bytes of JSON."""

    function: Callable[..., Result]
    size: int

    def __call__(self, *arguments: Any) -> Result:
        return self.function(*arguments)


#: A tag that comes back with the result, the function, and its arguments after the `Files`.
Task = tuple[Tag, Callable[..., Result] | None, tuple[Any, ...]]


def with_files(place: Place, sender: str | None, task: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    """`sender` is the server's `THIS_PROCESS`, or None for a dump that may still be empty."""
    with Files(place) as files:
        # A worker that lacks the mount would otherwise report every file as gone.
        if sender not in (None, THIS_PROCESS) and not _has_content(place.path):
            raise Unavailable(
                f"A worker on {os.uname().nodename} cannot see {place.path}. "
                "If the dump still exists, mount it there at the same path."
            )
        return task(files, *arguments)


def _has_content(path: str) -> bool:
    with suppress(OSError), os.scandir(path) as entries:
        return any(entries)
    return False

"""What to record, and where. It imports no torch, so that the `record` command can use it."""

from __future__ import annotations

import re
import uuid
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

LEVELS = ("ops", "light")
DEFAULT_KEEP = 3
#: The folder through which the ranks tell each other which iterations to keep, and when to stop.
SIGNALS = ".signals"
STOP = "stop-"

_SPAN = re.compile(r"([0-9]{1,15})(-([0-9]{1,15})?)?")
_NO_END = 10**15


class RunStopped(SystemExit):
    """The recorder ends the run with this once a weight is NaN or Inf. `except Exception` does not catch it."""


class Options(NamedTuple):
    """The options of one recording."""

    directory: str
    launch: str
    """A random id that all processes of one command share."""
    level: str
    steps: list[tuple[int, int]] | None
    keep: int
    values: bool
    keep_going: bool
    joins_late: bool = False
    """The program may have built its optimizers already."""

    def wants_operations(self, first: int, last: int) -> bool:
        """Whether for any of these iterations."""
        chosen = self.steps is None or any(low <= last and first <= high for low, high in self.steps)
        return chosen and self.level == "ops"


def checked(
    directory: str | Path,
    level: str,
    steps: str | int | Iterable[int] | None,
    keep: int,
    values: bool,
    keep_going: bool,
) -> Options:
    """Raises `ValueError`, with the next step, for options that make no sense or a directory that is in use."""
    if level not in LEVELS:
        raise ValueError(f"The level {level!r} is unknown. Choose ops or light.")
    if level == "light" and (steps is not None or values):
        raise ValueError("Steps and values are for the level ops. Leave out the level, or those.")
    if keep < 0:
        raise ValueError(f"Cannot keep {keep} iterations. Give 0 or more.")
    path = Path(directory).expanduser().resolve()
    if path.exists() and not path.is_dir():
        raise ValueError(f"{path} is a file. Give a new or empty directory.")
    # The commands on a job's other hosts have made only hidden files by now.
    if path.exists() and (
        any(not each.name.startswith(".") for each in path.iterdir()) or stopped_at(path) is not None
    ):
        held = "an earlier recording" if any(path.glob("rank*/process-*.json")) else "other files"
        raise ValueError(f"{path} holds {held}. Give a new or empty directory, or remove that one.")
    return Options(
        str(path), uuid.uuid4().hex, level, None if steps is None else _spans(steps), keep, values, keep_going
    )


def stopped_at(directory: Path) -> int | None:
    """The iteration after which the recorder stopped the run, if it did."""
    return min((int(each.name[len(STOP) :]) for each in directory.glob(f"{SIGNALS}/{STOP}*")), default=None)


def _spans(steps: str | int | Iterable[int]) -> list[tuple[int, int]]:
    if not isinstance(steps, (str, int)):
        return [(each, each) for each in steps]
    spans = []
    for part in str(steps).replace(" ", "").split(","):
        found = _SPAN.fullmatch(part)
        span = found and (int(found[1]), int(found[3] or _NO_END) if found[2] else int(found[1]))
        if not span or span[0] > span[1]:
            raise ValueError(f"The steps {steps!r} are not understood. Give them as 5, 100-200 or 0,50-.")
        spans.append(span)
    return spans

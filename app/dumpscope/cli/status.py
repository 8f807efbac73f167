"""How a command ends."""

from enum import IntEnum


class Status(IntEnum):
    CLEAN = 0
    FOUND = 1
    ERROR = 2
    """Also: the verdict is `incomplete`."""
    BROKEN_PIPE = 141
    """As a shell reports a process that SIGPIPE ended."""


class RunAgain(Exception):
    """What stopped a command has been repaired."""

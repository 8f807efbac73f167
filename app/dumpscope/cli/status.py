"""The exit statuses of the commands."""

from enum import IntEnum


class Status(IntEnum):
    """A command's exit status."""

    CLEAN = 0
    FOUND = 1
    ERROR = 2
    """An error, or the verdict `incomplete`."""
    BROKEN_PIPE = 141
    """As a shell reports a process that SIGPIPE ended."""


class RunAgain(Exception):
    """Tells `run` to start the command again, because what stopped it has been repaired."""

"""Exit statuses."""

from enum import IntEnum


class Status(IntEnum):
    CLEAN = 0
    FOUND = 1
    ERROR = 2
    """Also: nothing was checked, or nothing was found while some tensor was unreadable."""
    BROKEN_PIPE = 141
    """As a shell reports a process that SIGPIPE ended."""

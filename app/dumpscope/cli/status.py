"""Exit statuses."""

from enum import IntEnum


class Status(IntEnum):
    CLEAN = 0
    FOUND = 1
    ERROR = 2
    # As a shell reports a process that the signal ended.
    INTERRUPTED = 130
    BROKEN_PIPE = 141

"""What a server says about itself."""

from typing import Any

from dumpscope.model.base import Record


class Version(Record):
    version: str


class Access(Record):
    read: bool
    write: bool
    """Whether this token may register dumps, change watchpoints and start jobs."""


class Config(Record):
    settings: dict[str, Any]
    """With secrets masked."""
    origins: dict[str, str]
    """Where each value came from."""

"""The records that describe a server: its version, its settings and a token's rights."""

from typing import Any

from dumpscope.model.base import Record


class Version(Record):
    """The server's version of Dumpscope."""

    version: str


class Access(Record):
    """What a token may do."""

    read: bool
    write: bool
    """Whether this token may register dumps, change watchpoints and start jobs."""


class Config(Record):
    """The server's effective settings."""

    settings: dict[str, Any]
    """With secrets masked."""
    origins: dict[str, str]
    """Where each value came from."""

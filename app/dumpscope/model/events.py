"""The record of one event in the ordered log that clients follow."""

from typing import Literal

from dumpscope.model.base import Record
from dumpscope.model.dumps import Dump
from dumpscope.model.jobs import Job
from dumpscope.model.watchpoints import Hit, Watchpoint

EventType = Literal["hit", "job", "dump", "health", "watchpoint", "heartbeat"]


class Event(Record):
    """One entry of the event log."""

    seq: int
    type: EventType
    dump: int | None
    job: int | None
    data: Hit | Job | Dump | Watchpoint | None
    """The resource that `type` names; the dump for `health`, and null for a heartbeat."""

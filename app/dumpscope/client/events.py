"""Follows the server's event log over a WebSocket, and reconnects without losing an event."""

from __future__ import annotations

import math
from collections.abc import AsyncGenerator, Generator, Sequence
from contextlib import aclosing
from typing import Generic, TypedDict

from pydantic_core import from_json

from dumpscope.client.connection import Connection
from dumpscope.client.dumps import Dump
from dumpscope.client.filters import Outcomes, as_query
from dumpscope.client.jobs import Job
from dumpscope.client.resource import Resource
from dumpscope.client.sync_async import Mode, iterate
from dumpscope.client.watchpoints import Hit, Watchpoint
from dumpscope.errors import Busy, Unavailable
from dumpscope.model import events
from dumpscope.model.base import Page, Record
from dumpscope.model.events import EventType

_RESOURCES: dict[str, type[Record]] = {"hit": Hit, "job": Job, "dump": Dump, "health": Dump, "watchpoint": Watchpoint}
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.05, 5.0


class EventFilters(TypedDict, total=False):
    """The keywords that narrow a stream of events."""

    dump: int | None
    job: int | None
    type: EventType | Sequence[EventType] | None
    outcome: Outcomes


class Event(Resource[Mode], events.Event):
    """One entry of the event log, with its resource as a client object."""

    data: Hit[Mode] | Job[Mode] | Dump[Mode] | Watchpoint[Mode]

    def __repr__(self) -> str:
        return f"<Event {self.seq}: {self.data!r}>"


class Events(Generic[Mode]):
    """A stream of events, for `for` or `async for`. After a `break`, another loop goes on where the last stopped."""

    def __init__(
        self, connection: Connection, after: int | None, filters: EventFilters, patience: float | None
    ) -> None:
        self.after = after
        """The last `seq` seen."""
        self._connection = connection
        self._query = as_query(filters)
        self._patience = math.inf if patience is None else patience

    async def position(self) -> None:
        """Pins "now" to the log's current `seq`, so that a connection lost before the first event loses none."""
        if self.after is None:
            self.after = (await self._connection.get(Page[Record], "/events", limit=1)).seq

    async def __aiter__(self) -> AsyncGenerator[Event[Mode], None]:
        await self.position()
        waited, pause = 0.0, _SHORTEST_PAUSE
        while True:
            try:
                async with aclosing(
                    self._connection.messages("/events", self._query | {"after": self.after})
                ) as messages:
                    async for message in messages:
                        fields = from_json(message)
                        self.after = fields["seq"]
                        if kind := _RESOURCES.get(fields["type"]):
                            fields["data"] = kind.model_validate(fields["data"], context=self._connection)
                            yield Event.model_validate(fields, context=self._connection)
                        waited, pause = 0.0, _SHORTEST_PAUSE
            except (Unavailable, Busy):
                if waited >= self._patience:
                    raise
            await self._connection.sleep(pause)
            waited += pause
            pause = min(pause * 2, _LONGEST_PAUSE)

    def __iter__(self) -> Generator[Event[Mode], None, None]:
        return iterate(self.__aiter__(), self._connection.mode)

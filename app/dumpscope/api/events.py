"""The event log, over HTTP and WebSocket. A socket is only a cursor, so a slow or absent client costs no memory."""

import asyncio
from contextlib import suppress
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Response, WebSocket, WebSocketDisconnect
from sqlalchemy import Connection
from starlette.concurrency import run_in_threadpool

from dumpscope.api.access import SUBPROTOCOL
from dumpscope.api.context import Served, Service
from dumpscope.api.hits import OutcomeQuery
from dumpscope.api.query_parameters import ListQuery, Several, as_json_page
from dumpscope.catalog import dumps, events, jobs
from dumpscope.catalog.events import EventFilter
from dumpscope.errors import Busy, CursorExpired, NotFound
from dumpscope.model.base import Id, Page
from dumpscope.model.events import Event, EventType

router = APIRouter(tags=["events"])

_EVENTS_PER_READ = 500
_CLOSED_FOR_EXPIRY = 4410


class EventQuery(OutcomeQuery):
    """Query parameters that choose events."""

    after: Id | None = None
    """The last `seq` seen. Without it, events start from now."""
    dump: Id | None = None
    job: Id | None = None
    type: Several[EventType] = []


class EventListQuery(EventQuery, ListQuery):
    """Query parameters for a page of events."""


def _read(service: Service, query: EventQuery, after: int | None, limit: int) -> tuple[list[str], int, bool]:
    """The next events as JSON, the `seq` that they reach, and whether the log goes on."""
    wanted = EventFilter(query.dump, query.job, tuple(query.type) or None, query.met)
    with service.catalog.reading() as connection:
        newest = events.newest(connection)
        messages, reached = events.read(connection, newest if after is None else after, wanted, limit)
    return messages, reached, reached < newest


@router.get("/events", response_model=Page[Event])
def list_events(service: Served, query: Annotated[EventListQuery, Query()]) -> Response:
    """The events after a `seq`; this page's `seq` is the next `after`. The same path takes a WebSocket."""
    (after,) = query.paging.after(1) or (query.after,)
    with service.catalog.reading() as connection:
        _ensure_known(connection, query)
    messages, reached, more = _read(service, query, after, query.limit)
    while more and not messages:
        messages, reached, more = _read(service, query, reached, query.limit)
    return as_json_page(Page[str].model_construct(items=messages, next=str(reached) if more else None, seq=reached))


def _ensure_known(connection: Connection, query: EventQuery) -> None:
    """A client that resumes may have missed the end of its dump or job, and is still told of that."""
    for name, get in ("dump", dumps.get), ("job", jobs.get):
        if (wanted := getattr(query, name)) is not None:
            try:
                get(connection, wanted)
            except NotFound:
                if query.after is None or not events.any_after(connection, query.after, name, wanted):
                    raise


def _start(service: Service, query: EventQuery) -> int:
    with service.catalog.reading() as connection:
        _ensure_known(connection, query)
        if query.after is None:
            return events.newest(connection)
        events.ensure_resumable(connection, query.after)
        return query.after


@router.websocket("/events")
async def stream_events(service: Served, socket: WebSocket, query: Annotated[EventQuery, Query()]) -> None:
    if service.sockets >= service.settings.max_sockets:
        raise Busy(f"Too many WebSockets: max_sockets is {service.sockets:,}. Close one, or raise that setting.")
    service.sockets += 1
    try:
        after = await run_in_threadpool(_start, service, query)
        await socket.accept(SUBPROTOCOL if SUBPROTOCOL in socket.scope["subprotocols"] else None)
        async with asyncio.TaskGroup() as tasks:
            pushing = tasks.create_task(_push(service, socket, query, after))
            while (await socket.receive())["type"] != "websocket.disconnect":
                pass
            pushing.cancel()
    finally:
        service.sockets -= 1


async def _push(service: Service, socket: WebSocket, query: EventQuery, after: int) -> None:
    now = asyncio.get_running_loop().time
    interval = service.settings.heartbeat_seconds
    next_heartbeat = now() + interval
    # Sending on a socket that the client has just closed raises RuntimeError.
    with suppress(WebSocketDisconnect, RuntimeError):
        while not service.changes.closing:
            change = service.changes.next
            messages: list[str] = []
            more = False
            if after < service.catalog.seq:
                try:
                    messages, after, more = await to_thread.run_sync(
                        _read, service, query, after, _EVENTS_PER_READ, limiter=service.push_limiter
                    )
                except CursorExpired as error:
                    return await socket.close(_CLOSED_FOR_EXPIRY, error.detail)
            if not messages and now() >= next_heartbeat:
                messages = [events.heartbeat(after)]
            for message in messages:
                await socket.send_text(message)
            if messages:
                next_heartbeat = now() + interval
            if not more:
                await service.changes.wait(change, next_heartbeat)
    return None

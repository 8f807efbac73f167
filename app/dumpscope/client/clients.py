"""The synchronous and asynchronous clients, and how they find their server."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, Generic, Literal, Self, TypedDict, Unpack
from urllib.parse import unquote

import httpx

from dumpscope.client.connection import Connection
from dumpscope.client.dumps import Dump, Registration
from dumpscope.client.events import EventFilters, Events
from dumpscope.client.jobs import Job
from dumpscope.client.listing import Listing
from dumpscope.client.nodes import Node
from dumpscope.client.progress import Observer
from dumpscope.client.sync_async import Async, Mode, Sync, call, run_sync
from dumpscope.client.tensors import Tensor
from dumpscope.client.watchpoints import Watchpoint
from dumpscope.errors import Invalid, Unauthorized
from dumpscope.model.base import Page
from dumpscope.model.jobs import JobKind, JobState
from dumpscope.model.select import OnError
from dumpscope.model.service import Access, Config, Version
from dumpscope.model.watchpoints import ConditionInfo
from dumpscope.storage.local_roots import local_roots

if TYPE_CHECKING:
    from dumpscope.server import Server


class JobFilters(TypedDict, total=False):
    """The keywords that narrow a list of jobs."""

    dump: int | None
    kind: JobKind | None
    state: JobState | None
    following: bool | None
    order: Literal["oldest", "newest"]


def _address(given: str, token: str | None) -> tuple[str, str]:
    """The base URL and the token, from an address as people paste it. The sign-in link works too."""
    url, _, linked_token = given.strip().partition("#token=")
    url = (url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/api/v1")
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise Invalid(f"{url!r} is not a server's address. Write it as http://HOST:PORT.")
    token = (token or unquote(linked_token) or os.environ.get("DUMPSCOPE_TOKEN", "")).strip()
    if not token or not (token.isascii() and token.isprintable()):
        raise Unauthorized(f"{url} needs its token. Set DUMPSCOPE_TOKEN to the one that it was given or printed.")
    return str(parsed).rstrip("/"), token


class _Client(Generic[Mode]):
    """The methods that `Client` and `AsyncClient` share."""

    _mode: Mode

    def __init__(
        self,
        server: str | Server | None = None,
        token: str | None = None,
        *,
        ca_file: str | os.PathLike[str] | None = None,
    ) -> None:
        """Without `server`, one runs inside this process. `token` defaults to DUMPSCOPE_TOKEN."""
        if server is None:
            from dumpscope.client.embedded_server import shared_server

            server = shared_server()
        self._local = None if isinstance(server, str) else server
        self.url, token = _address(server, token) if isinstance(server, str) else (server.url, server.token)
        self._connection = Connection(self._mode, self.url, token, None if ca_file is None else Path(ca_file))

    @call
    async def open(
        self,
        path: str | os.PathLike[str],
        *,
        on_error: OnError | None = None,
        progress: bool | Observer | None = None,
        lazy: bool = False,
        **options: Unpack[Registration],
    ) -> Dump[Mode]:
        """Registers a directory or a file on the server, or indexes a known one again, and waits until it is indexed.

        With `lazy`, checks and diagnoses index the iterations as they come to them, and listings show only those.
        """
        if self._local:
            path = Path(os.path.expanduser(path)).absolute()
            for root in local_roots(path):
                self._local.allow(root)
        dump = await self._connection.request(
            Dump, "POST", "/dumps", {"path": os.fspath(path), "on_error": on_error, "lazy": lazy, **options}
        )
        await Job.wait(await _Client.job(self, dump.job), progress=progress)
        # Indexing has just looked at the files.
        return await self._connection.get(Dump, f"/dumps/{dump.id}", refresh=False)

    def dumps(self, *, name: str | None = None) -> Listing[Mode, Dump[Mode]]:
        return Listing(self._connection, Dump, "/dumps", {"name": name})

    def jobs(self, **filters: Unpack[JobFilters]) -> Listing[Mode, Job[Mode]]:
        return Listing(self._connection, Job, "/jobs", filters)

    @call
    async def conditions(self) -> list[ConditionInfo]:
        return (await self._connection.get(Page[ConditionInfo], "/conditions")).items

    def events(
        self, after: int | None = None, *, patience: float | None = None, **filters: Unpack[EventFilters]
    ) -> Events[Mode]:
        """Each event after a `seq`, or from now, once and in order.

        It reconnects by itself: for ever, or until the server has been away for `patience` seconds.
        """
        events = Events[Mode](self._connection, after, filters, patience)
        if isinstance(self._mode, Sync):
            run_sync(events.position())
        return events

    @call
    async def dump(self, id: int) -> Dump[Mode]:
        return await self._connection.get(Dump, f"/dumps/{id:d}")

    @call
    async def tensor(self, id: int) -> Tensor[Mode]:
        return await self._connection.get(Tensor, f"/tensors/{id:d}", include="summary")

    @call
    async def node(self, id: int, *, rank: int | None = None, graph: int | None = None) -> Node[Mode]:
        return await self._connection.get(Node, f"/nodes/{id:d}", rank=rank, graph=graph)

    @call
    async def watchpoint(self, id: int, *, revision: int | None = None) -> Watchpoint[Mode]:
        return await self._connection.get(Watchpoint, f"/watchpoints/{id:d}", revision=revision)

    @call
    async def job(self, id: int) -> Job[Mode]:
        return await self._connection.get(Job, f"/jobs/{id:d}")

    @call
    async def version(self) -> str:
        return (await self._connection.get(Version, "/version")).version

    @call
    async def access(self) -> Access:
        return await self._connection.get(Access, "/access")

    @call
    async def config(self) -> Config:
        return await self._connection.get(Config, "/config")

    @call
    async def close(self) -> None:
        await self._connection.close()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.url}{' (in this process)' if self._local else ''}>"


class Client(_Client[Sync]):
    """A Dumpscope server, called synchronously."""

    _mode = Sync()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Client[Async]):
    """A Dumpscope server, for asyncio: `await` its calls, and go through its lists with `async for`."""

    _mode = Async()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

"""The state that all routes share, and the FastAPI dependency that gives it to them."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from anyio import CapacityLimiter, to_thread
from fastapi import Depends, Path
from starlette.requests import HTTPConnection

from dumpscope.catalog.database import Catalog
from dumpscope.following.registration import Registrar
from dumpscope.jobs.runner import Runner
from dumpscope.settings import Settings

Result = TypeVar("Result")


class ChangeNotifier:
    """Wakes the requests that wait for the catalog to change."""

    def __init__(self) -> None:
        self.loop: asyncio.AbstractEventLoop | None = None
        self.next = asyncio.Event()
        """Set at the next change. Take it before querying and wait on it afterwards, to miss no change in between."""
        self.closing = False

    def notify(self) -> None:
        """Wakes all that wait. Safe to call from any thread."""
        if self.loop:
            with suppress(RuntimeError):  # the loop has closed
                self.loop.call_soon_threadsafe(self._wake)

    def close(self) -> None:
        self.closing = True
        self.notify()

    def _wake(self) -> None:
        self.next.set()
        self.next = asyncio.Event()

    async def wait(self, change: asyncio.Event, deadline: float) -> bool:
        """Waits for a change. Returns False once the loop's clock passes the deadline, or the server is stopping."""
        with suppress(TimeoutError):
            async with asyncio.timeout_at(deadline):
                await change.wait()
                return not self.closing and asyncio.get_running_loop().time() < deadline
        return False


@dataclass
class Service:
    """The server's parts and limits, as routes use them."""

    settings: Settings
    catalog: Catalog
    runner: Runner
    registrar: Registrar
    changes: ChangeNotifier = field(default_factory=ChangeNotifier)
    push_limiter: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(2))
    """Sockets take turns to read the log, so that a burst for a hundred of them starves no request."""
    read_limiter: CapacityLimiter = field(default_factory=lambda: CapacityLimiter(64))
    """Values are read on threads of their own, so that a hung mount cannot take those that ask the catalog."""
    sockets: int = 0
    reserved_bytes: int = 0
    """The memory reserved for the buffers of the reads in progress."""

    async def read(self, call: Callable[..., Result], *arguments: Any) -> Result:
        return await to_thread.run_sync(call, *arguments, limiter=self.read_limiter)


async def _service(connection: HTTPConnection) -> Service:
    service: Service = connection.app.state.service
    return service


Served = Annotated[Service, Depends(_service)]
PathId = Annotated[int, Path(ge=0, lt=2**53)]

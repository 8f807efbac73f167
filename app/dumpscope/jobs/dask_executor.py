"""Workers on a Dask cluster that sees the same filesystem."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from threading import Thread
from typing import Any

from dumpscope.errors import Unavailable
from dumpscope.storage.thread_pool import Workers

_CLOSE_SECONDS = 1


class _Remote(Future[Any]):
    """Stays pending until it ends, so it can always be cancelled."""

    def __init__(self, has_turn: Callable[["_Remote"], bool]) -> None:
        super().__init__()
        self._has_turn = has_turn

    def running(self) -> bool:
        return not self.done() and self._has_turn(self)

    def end_as(self, call: Future[Any]) -> None:
        if call.cancelled() or not self.set_running_or_notify_cancel():
            return
        if error := call.exception():
            self.set_exception(error)
        else:
            self.set_result(call.result())


class Cluster(Workers):
    """Calls fail once the cluster has had no workers for `patience_seconds`."""

    def __init__(self, address: str, patience_seconds: float) -> None:
        try:
            from dumpscope.jobs.dask_connection import Scheduler
            from dumpscope.jobs.dask_tasks import pack
        except ModuleNotFoundError as error:
            raise Unavailable(
                f"A scheduler needs Dask ({error}). Install Dumpscope with its extra: pip install '.[cluster]'."
            ) from None
        self._pack = pack
        self._scheduler = Scheduler(address, patience_seconds)
        self._unfinished: dict[Future[Any], Future[Any]] = {}
        """The futures handed out, oldest first, each with its call on the event loop."""
        self._ready: Future[None] = Future()
        self._closing: Future[None] = Future()
        self._thread = Thread(target=asyncio.run, args=(self._attend(),), name="dumpscope-cluster", daemon=True)
        self._thread.start()
        self._ready.result()

    @property
    def size(self) -> int:  # type: ignore[override]
        return max(self._scheduler.threads, 1)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        parcel = self._pack(partial(fn, *args, **kwargs))
        future = _Remote(self._has_turn)
        call = self._unfinished[future] = asyncio.run_coroutine_threadsafe(self._scheduler.call(parcel), self._loop)
        future.add_done_callback(lambda ended: self._unfinished.pop(ended).cancel())
        call.add_done_callback(future.end_as)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if not self._closing.done():
            self._closing.set_result(None)
        self._thread.join(_CLOSE_SECONDS)

    def _has_turn(self, future: _Remote) -> bool:
        """Dask does not say when a task starts. It takes them in order, so the oldest have the threads."""
        return future in list(self._unfinished)[: self._scheduler.threads]

    async def _attend(self) -> None:
        self._loop = asyncio.get_running_loop()
        try:
            await self._scheduler.connect()
        except Exception as error:
            self._ready.set_exception(error)
        else:
            self._ready.set_result(None)
            watching = asyncio.create_task(self._scheduler.watch())
            await asyncio.wrap_future(self._closing)
            watching.cancel()
        await self._scheduler.close()

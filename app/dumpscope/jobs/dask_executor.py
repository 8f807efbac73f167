"""An executor that runs calls on a Dask cluster, whose workers see the same filesystem."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from threading import Thread
from typing import Any

from dumpscope.errors import Unavailable
from dumpscope.storage.thread_pool import Workers

_CLOSE_SECONDS = 1


class _RemoteFuture(Future[Any]):
    """The future of a call on the cluster. It stays pending until it ends, so it can always be cancelled."""

    def __init__(self, is_running: Callable[["_RemoteFuture"], bool]) -> None:
        super().__init__()
        self._is_running = is_running

    def running(self) -> bool:
        return not self.done() and self._is_running(self)

    def copy_outcome(self, call: Future[Any]) -> None:
        if call.cancelled() or not self.set_running_or_notify_cancel():
            return
        if error := call.exception():
            self.set_exception(error)
        else:
            self.set_result(call.result())


class Cluster(Workers):
    """Runs calls on a Dask cluster. They fail once it has had no workers for `patience_seconds`."""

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
        self._thread = Thread(target=asyncio.run, args=(self._run_connection(),), name="dumpscope-cluster", daemon=True)
        self._thread.start()
        self._ready.result()

    @property
    def size(self) -> int:  # type: ignore[override]
        return max(self._scheduler.threads, 1)

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        payload = self._pack(partial(fn, *args, **kwargs))
        future = _RemoteFuture(self._is_running)
        call = self._unfinished[future] = asyncio.run_coroutine_threadsafe(self._scheduler.call(payload), self._loop)
        future.add_done_callback(lambda ended: self._unfinished.pop(ended).cancel())
        call.add_done_callback(future.copy_outcome)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        if not self._closing.done():
            self._closing.set_result(None)
        self._thread.join(_CLOSE_SECONDS)

    def _is_running(self, future: _RemoteFuture) -> bool:
        """Dask does not say when a task starts. It takes them in order, so the oldest are on the threads."""
        return future in list(self._unfinished)[: self._scheduler.threads]

    async def _run_connection(self) -> None:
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

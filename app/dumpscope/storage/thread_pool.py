"""A pool of threads for calls that can hang on a dead mount."""

from collections.abc import Callable
from concurrent.futures import Executor, Future
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Any


class Workers(Executor):
    """An executor that knows its size, and can give up on a call that hangs."""

    size = 1

    def submit_cpu_bound(self, size: int, fn: Callable[..., Any], /, *args: Any) -> Future[Any]:
        """For a call that gains from a process of its own: as much Python as parsing `size` bytes of JSON."""
        return self.submit(fn, *args)

    def abandon(self, future: Future[Any]) -> None:
        future.cancel()


class Inline(Workers):
    """Runs each call at once, on the caller's thread."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        _run(future, partial(fn, *args, **kwargs))
        return future


class ThreadPool(Workers):
    """Unlike a ThreadPoolExecutor, it replaces a thread that is stuck on a hung mount, and exits without it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        for _ in range(size):
            self._add_thread()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._queue.put((future, partial(fn, *args, **kwargs)))
        return future

    def abandon(self, future: Future[Any]) -> None:
        if not future.cancel() and not future.done():
            self._add_thread()
            future.add_done_callback(lambda _: self._queue.put(None))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in range(self.size):
            self._queue.put(None)

    def _add_thread(self) -> None:
        Thread(target=self._work, name="dumpscope-worker", daemon=True).start()

    def _work(self) -> None:
        while task := self._queue.get():
            _run(*task)
            del task


def _run(future: Future[Any], call: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

"""The default executors: a pool of threads, and none at all."""

import math
import os
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Thread
from typing import Any


def usable_cores(cgroup: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """What CPU affinity allows, or the CPU quota of this process's control group or one above it, if less."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    own = Path()
    with suppress(OSError):
        own = Path(membership.read_text().rpartition("0::/")[2].strip())
    limits = [[cgroup / group / "cpu.max"] for group in (own, *own.parents)]
    for files in (*limits, [cgroup / "cpu/cpu.cfs_quota_us", cgroup / "cpu/cpu.cfs_period_us"]):
        # No limit is spelt as a missing file, as "max" or as -1.
        with suppress(OSError, ValueError):
            quota, period = (int(word) for file in files for word in file.read_text().split())
            if quota > 0:
                cores = min(cores, math.ceil(quota / period))
    return cores


class Workers(Executor):
    """An executor that knows its size, and can give up on a call that hangs."""

    size = 1

    def abandon(self, future: Future[Any]) -> None:
        future.cancel()


def _run(future: Future[Any], call: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)


class Inline(Workers):
    """Runs each call at once, on the caller's thread."""

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        _run(future, partial(fn, *args, **kwargs))
        return future


class Threads(Workers):
    """Unlike a ThreadPoolExecutor, it replaces a thread that is stuck on a hung mount, and exits without it."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._queue: SimpleQueue[tuple[Future[Any], Callable[[], Any]] | None] = SimpleQueue()
        for _ in range(size):
            self._hire()

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._queue.put((future, partial(fn, *args, **kwargs)))
        return future

    def abandon(self, future: Future[Any]) -> None:
        if not future.cancel() and not future.done():
            self._hire()
            future.add_done_callback(lambda _: self._queue.put(None))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        for _ in range(self.size):
            self._queue.put(None)

    def _hire(self) -> None:
        Thread(target=self._work, name="dumpscope-worker", daemon=True).start()

    def _work(self) -> None:
        while task := self._queue.get():
            _run(*task)
            del task

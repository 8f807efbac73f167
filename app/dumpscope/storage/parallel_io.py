"""Overlaps the waits of a filesystem that is slow per call, as cluster filesystems are."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from threading import Semaphore
from typing import TypeVar, cast

from dumpscope.storage.thread_pool import ThreadPool

Item = TypeVar("Item")
Result = TypeVar("Result")

_SAMPLE = 4
SLOW_SECONDS = 0.0001
_THREADS_PER_CALL = 32
# For the whole process, however many workers ask at once.
_spare_helpers = Semaphore(256)
# A call may wait this many times its own work for its turns at the interpreter lock.
_BUSY_THREADS = 6


def overlapped(call: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[call(item) for item in items]`, on many threads if a few sampled calls all spend their time waiting.

    On a local disk threads would only fight over the interpreter lock, so there it stays a plain loop.
    """
    results = []
    for item in items[:_SAMPLE]:
        before = _clocks()
        results.append(call(item))
        passed, own, everyone = (now - then for now, then in zip(_clocks(), before, strict=True))
        for_the_lock = min(everyone - own, _BUSY_THREADS * own)
        if passed - own - for_the_lock < SLOW_SECONDS:
            return results + [call(item) for item in items[len(results) :]]
    return results + on_threads(call, items[_SAMPLE:])


def _clocks() -> tuple[float, float, float]:
    return time.perf_counter(), time.thread_time(), time.process_time()


def on_threads(call: Callable[[Item], Result], items: Sequence[Item], most: int = _THREADS_PER_CALL) -> list[Result]:
    """The caller works too, so a call within a call goes on by itself when no helper is left."""
    results: list[Result | None] = [None] * len(items)
    pending = enumerate(items)

    def work() -> None:
        for index, item in pending:
            results[index] = call(item)

    helpers = sum(_spare_helpers.acquire(blocking=False) for _ in range(min(most, len(items)) - 1))
    with ThreadPool(helpers) as pool:
        futures = [pool.submit(work) for _ in range(helpers)]
        for future in futures:
            future.add_done_callback(lambda _: _spare_helpers.release())
        try:
            work()
        finally:
            wait(futures)
    for future in futures:
        future.result()
    return cast(list[Result], results)

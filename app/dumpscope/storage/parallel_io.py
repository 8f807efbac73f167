"""Runs file calls on many threads when each call is slow, as it is on cluster filesystems."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from threading import Semaphore
from typing import TypeVar, cast

from dumpscope.storage.thread_pool import ThreadPool

Item = TypeVar("Item")
Result = TypeVar("Result")

_SAMPLED_CALLS = 4
SLOW_SECONDS = 0.0001
_THREADS_PER_CALL = 32
# One limit for the whole process, however many workers ask at once.
_free_threads = Semaphore(256)
# Up to this multiple of a call's CPU time may be spent waiting for the GIL, and not for the filesystem.
_GIL_WAIT_FACTOR = 6


def overlapped(call: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`[call(item) for item in items]`, on many threads if a few sampled calls all spend their time waiting.

    On a local disk threads would only contend for the GIL, so there it stays a plain loop.
    """
    if len(items) <= _SAMPLED_CALLS:
        return list(map(call, items))
    results = []
    for item in items[:_SAMPLED_CALLS]:
        before = _clocks()
        results.append(call(item))
        elapsed, thread_cpu, process_cpu = (now - then for now, then in zip(_clocks(), before, strict=True))
        gil_wait = min(process_cpu - thread_cpu, _GIL_WAIT_FACTOR * thread_cpu)
        if elapsed - thread_cpu - gil_wait < SLOW_SECONDS:
            return results + [call(item) for item in items[len(results) :]]
    return results + on_threads(call, items[_SAMPLED_CALLS:])


def _clocks() -> tuple[float, float, float]:
    return time.perf_counter(), time.thread_time(), time.process_time()


def on_threads(
    call: Callable[[Item], Result], items: Sequence[Item], max_threads: int = _THREADS_PER_CALL
) -> list[Result]:
    """Maps `call` over `items` on helper threads and the caller's own.

    Since the caller works too, a nested call still finishes when no helper thread is free.
    """
    results: list[Result | None] = [None] * len(items)
    pending = enumerate(items)

    def work() -> None:
        for index, item in pending:
            results[index] = call(item)

    helpers = sum(_free_threads.acquire(blocking=False) for _ in range(min(max_threads, len(items)) - 1))
    with ThreadPool(helpers) as pool:
        futures = [pool.submit(work) for _ in range(helpers)]
        for future in futures:
            future.add_done_callback(lambda _: _free_threads.release())
        try:
            work()
        finally:
            wait(futures)
    for future in futures:
        future.result()
    return cast(list[Result], results)

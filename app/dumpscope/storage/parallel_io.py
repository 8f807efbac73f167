"""Overlaps the waits of a filesystem that is slow per call, as cluster filesystems are."""

import time
from collections.abc import Callable, Sequence
from threading import Thread
from typing import TypeVar, cast

Item = TypeVar("Item")
Result = TypeVar("Result")

_SAMPLE = 4
SLOW_SECONDS = 0.0001
_THREADS = 32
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


def on_threads(call: Callable[[Item], Result], items: Sequence[Item], most: int = _THREADS) -> list[Result]:
    results: list[Result | None] = [None] * len(items)
    failures: list[Exception] = []
    pending = enumerate(items)

    def work() -> None:
        try:
            for index, item in pending:
                results[index] = call(item)
        except Exception as error:
            failures.append(error)

    # Daemon threads, unlike a ThreadPoolExecutor's, let the process end while a mount hangs.
    threads = [Thread(target=work, daemon=True) for _ in range(min(most, len(items)))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    if failures:
        raise failures[0]
    return cast(list[Result], results)

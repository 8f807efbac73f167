"""The local workers: threads for reading, and processes for the work that would hold the interpreter lock."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from threading import Condition, Lock
from typing import Any

from dumpscope.errors import Unavailable
from dumpscope.storage.thread_pool import ThreadPool

#: How many bytes of files are parsed at once, which takes about six times as much memory.
PARSED_AT_ONCE_BYTES = 512 << 20


class _Call:
    """One call that runs in a process."""

    def __init__(self, size: int, function: Callable[[], Any]) -> None:
        self.size = min(size, PARSED_AT_ONCE_BYTES)
        self.function = function
        self.process: subprocess.Popen[bytes] | None = None
        self.abandoned = False


class LocalWorkers(ThreadPool):
    """A thread that takes a CPU-bound call hands it to a process and waits, so `size` bounds both.

    Processes start when they are first needed. Unlike `multiprocessing`'s, they never import the program that embeds
    us, get no Ctrl-C of its terminal, and can be killed one at a time.
    """

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._calls: dict[Future[Any], _Call] = {}
        self._idle: list[subprocess.Popen[bytes]] = []
        self._lock = Lock()
        self._room = PARSED_AT_ONCE_BYTES
        self._room_freed = Condition()

    def submit_cpu_bound(self, size: int, fn: Callable[..., Any], /, *args: Any) -> Future[Any]:
        call = _Call(size, partial(fn, *args))
        future = self.submit(self._run, call)
        self._calls[future] = call
        future.add_done_callback(self._calls.pop)
        return future

    def abandon(self, future: Future[Any]) -> None:
        super().abandon(future)
        if call := self._calls.get(future):
            self._kill(call)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        super().shutdown()
        for call in list(self._calls.values()):
            self._kill(call)
        with self._lock:
            idle, self._idle = self._idle, []
        for process in idle:
            _end(process)

    def _kill(self, call: _Call) -> None:
        with self._lock:
            call.abandoned = True
            if call.process:
                call.process.kill()

    def _run(self, call: _Call) -> Any:
        with self._reserved(call.size):
            while not call.abandoned:
                if outcome := self._attempt(call):
                    result, error = outcome
                    if error:
                        raise error
                    return result
        return None

    def _attempt(self, call: _Call) -> tuple[Any, Exception | None] | None:
        """None if the call was abandoned, or the process ended for being idle just as the call came."""
        with self._lock:
            if call.abandoned:
                return None
            while self._idle and self._idle[-1].poll() is not None:
                _end(self._idle.pop())
            process = call.process = self._idle.pop() if self._idle else _start()
        assert process.stdin
        assert process.stdout
        try:
            pickle.dump(call.function, process.stdin)
            process.stdin.flush()
            outcome: tuple[Any, Exception | None] = pickle.load(process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            status = process.wait()
            _end(process)
            if status and not call.abandoned:
                raise Unavailable(
                    f"A worker process died with status {status}, most likely for lack of memory. "
                    "Parsing a file takes six times its size. Give Dumpscope more memory, or fewer workers."
                ) from None
            return None
        with self._lock:
            call.process = None
            if not call.abandoned:
                self._idle.append(process)
                return outcome
        _end(process)
        return None

    @contextmanager
    def _reserved(self, size: int) -> Iterator[None]:
        with self._room_freed:
            self._room_freed.wait_for(lambda: self._room >= size)
            self._room -= size
        try:
            yield
        finally:
            with self._room_freed:
                self._room += size
                self._room_freed.notify_all()


def _start() -> "subprocess.Popen[bytes]":
    # -P keeps the working directory, which may be a dump, off the module path.
    command = [sys.executable, "-P", "-m", "dumpscope.jobs.worker_main"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path)), "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, start_new_session=True
    )


def _end(process: "subprocess.Popen[bytes]") -> None:
    with suppress(BrokenPipeError), process:
        process.kill()

"""What a running job works with: the workers, and commits that carry its progress."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, suppress
from itertools import islice
from threading import Event
from typing import Any, TypeVar
from uuid import uuid4

from sqlalchemy import Connection

from dumpscope.catalog import jobs, problems
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.dumps import Registration
from dumpscope.errors import Forbidden, Unavailable
from dumpscope.model.base import Record
from dumpscope.model.jobs import Job
from dumpscope.model.select import OnError
from dumpscope.settings import Settings
from dumpscope.storage.confinement import Place, root_of
from dumpscope.storage.files import Files
from dumpscope.storage.thread_pool import Workers

Tag = TypeVar("Tag")
Result = TypeVar("Result")
Task = tuple[Tag, Callable[..., Result] | None, tuple[Any, ...]]

_ANNOUNCE_SECONDS = 0.25
_WAKE_SECONDS = 0.1
_THIS_PROCESS = uuid4().hex
_NOTHING: Future[Any] = Future()
_NOTHING.set_result(None)


class Stopped(Exception):
    """The job was cancelled, or the server is stopping."""


def place_at(settings: Settings, path: str) -> Place:
    return Place(tuple(map(str, settings.roots)), path, str(settings.state))


def place_of(settings: Settings, dump: Registration) -> Place:
    place = place_at(settings, dump.path)
    if root_of(place.roots, dump.path) is None:
        raise Forbidden(f"{dump.path} is no longer under a root. Serve its directory again, or delete the dump.")
    return place


def _with_files(place: Place, sender: str | None, task: Callable[..., Result], arguments: tuple[Any, ...]) -> Result:
    """`sender` is None for a dump that may still be empty."""
    with Files(place) as files:
        # A worker that lacks the mount would otherwise report every file as gone.
        if sender not in (None, _THIS_PROCESS) and not _has_content(place.path):
            raise Unavailable(
                f"A worker on {os.uname().nodename} cannot see {place.path}. "
                "If the dump still exists, mount it there at the same path."
            )
        return task(files, *arguments)


def _has_content(path: str) -> bool:
    with suppress(OSError), os.scandir(path) as entries:
        return any(entries)
    return False


class TaskContext:
    """Hands tasks to the workers. A task is a module-level function whose first argument is the dump's `Files`."""

    def __init__(self, catalog: Catalog, settings: Settings, workers: Workers, on_error: OnError | None = None) -> None:
        self.catalog = catalog
        self.settings = settings
        self.on_error = on_error or settings.on_error
        self.problem_policy = problems.Policy(self.on_error != "skip", settings.settle_seconds)
        self.stall_seconds = settings.stall_seconds
        self.stop = Event()
        self._workers = workers

    def committing(self) -> AbstractContextManager[Connection]:
        return self.catalog.writing()

    def rounds(
        self, dump: Registration, tasks: Iterable[Task[Tag, Result]], linger_seconds: float
    ) -> Iterator[list[tuple[Tag, Result]]]:
        """Results in order, each with its task's tag, gathered for a moment so that one commit can take several.

        Few tasks are in flight, so jobs take turns. A task of None only keeps its tag's place in line, and gives None.
        """
        place = place_of(self.settings, dump)
        sender = None if dump.follow and dump.format is None else _THIS_PROCESS
        waiting = iter(tasks)
        flying: deque[tuple[Tag, Future[Result]]] = deque()
        gathered: list[tuple[Tag, Result]] = []
        deadline = 0.0
        try:
            while True:
                for tag, task, arguments in islice(waiting, max(2 * self._workers.size + 1 - len(flying), 0)):
                    future = self._workers.submit(_with_files, place, sender, task, arguments) if task else _NOTHING
                    flying.append((tag, future))
                left = deadline - time.monotonic()
                if gathered and not (flying and left > 0 and wait([flying[0][1]], left).done):
                    yield gathered
                    gathered = []
                if not flying:
                    return
                result = self._result(flying[0][1], dump)
                deadline = deadline if gathered else time.monotonic() + linger_seconds
                gathered.append((flying.popleft()[0], result))
        finally:
            for _, future in flying:
                self._workers.abandon(future)

    def map(self, dump: Registration, tasks: Iterable[Task[Tag, Result]]) -> Iterator[tuple[Tag, Result]]:
        """As `rounds`, one result at a time."""
        for gathered in self.rounds(dump, tasks, 0):
            yield from gathered

    def call(self, dump: Registration, task: Callable[..., Result], *arguments: Any) -> Result:
        ((_, result),) = self.map(dump, [(None, task, arguments)])
        return result

    def _result(self, future: Future[Result], dump: Registration) -> Result:
        """The watchdog. Time in the queue does not count: whoever holds the workers up is the one to fail."""
        deadline = time.monotonic() + self.stall_seconds
        while not self.stop.is_set():
            if future.done() or wait([future], _WAKE_SECONDS).done:
                return future.result()
            if not future.running():
                deadline = time.monotonic() + self.stall_seconds
            elif time.monotonic() > deadline:
                raise Unavailable(
                    f"Reading {dump.path} made no progress for {self.stall_seconds:g} seconds. "
                    "Check that its filesystem answers, or raise stall_seconds."
                )
        raise Stopped


class JobContext(TaskContext):
    """One job. After a restart it runs again, and `checkpoint` holds what it last committed."""

    def __init__(
        self, catalog: Catalog, settings: Settings, workers: Workers, job: Job, checkpoint: str | None
    ) -> None:
        super().__init__(catalog, settings, workers, job.request.get("on_error"))
        self.job = job
        self.checkpoint = checkpoint
        self.progress = job.progress
        self.coverage = job.coverage
        self.partial_result: Record | None = None
        """What the job has to show if it fails."""
        self._announced = time.monotonic()

    @contextmanager
    def committing(self, checkpoint: Record | None = None) -> Iterator[Connection]:
        """A write that also saves progress, coverage and checkpoint as they are at its end; undone if cancelled."""
        with self.catalog.writing() as connection:
            yield connection
            due = time.monotonic() - self._announced > _ANNOUNCE_SECONDS
            self._announced = time.monotonic() if due else self._announced
            state = {"done": self.progress.done, "total": self.progress.total, "coverage": self.coverage}
            state |= {"checkpoint": checkpoint} if checkpoint else {}
            if self.stop.is_set() or not jobs.advance(connection, self.job.id, due, **state):
                raise Stopped

    def report_progress(self) -> None:
        """For a job with nothing else to write; cheap enough to call for every batch."""
        if self.stop.is_set() or time.monotonic() - self._announced > _ANNOUNCE_SECONDS:
            with self.committing():
                pass

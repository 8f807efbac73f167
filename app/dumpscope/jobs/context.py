"""The contexts through which a job or a request gives tasks to the workers, and a job commits its progress."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager
from itertools import islice
from threading import Event
from typing import Any

from sqlalchemy import Connection

from dumpscope.catalog import jobs, problems
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.dumps import Registration
from dumpscope.errors import Forbidden, Unavailable
from dumpscope.jobs.tasks import LARGE_PARSE_BYTES, THIS_PROCESS, CpuBound, Result, Tag, Task, with_files
from dumpscope.model.base import Record
from dumpscope.model.jobs import Coverage, Job, Progress
from dumpscope.model.select import OnError
from dumpscope.settings import Settings
from dumpscope.storage.confinement import Place, root_of
from dumpscope.storage.thread_pool import Workers

_ANNOUNCE_SECONDS = 0.25
_WAKE_SECONDS = 0.1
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


class TaskContext:
    """Hands tasks to the workers, for a job or for a request."""

    def __init__(self, catalog: Catalog, settings: Settings, workers: Workers, on_error: OnError | None = None) -> None:
        self.catalog = catalog
        self.settings = settings
        self.on_error = on_error or settings.on_error
        self.problem_policy = problems.Policy(self.on_error != "skip", settings.settle_seconds)
        self.stall_seconds = settings.stall_seconds
        self.stop = Event()
        self._workers = workers

    @property
    def worker_count(self) -> int:
        return self._workers.size

    def for_other_thread(self) -> "TaskContext":
        """One that is stopped by itself, and saves nothing of a job."""
        return TaskContext(self.catalog, self.settings, self._workers, self.on_error)

    def committing(self) -> AbstractContextManager[Connection]:
        return self.catalog.writing()

    def rounds(
        self, dump: Registration, tasks: Iterable[Task[Tag, Result]], linger_seconds: float
    ) -> Iterator[list[tuple[Tag, Result]]]:
        """Results in order, each with its task's tag, gathered for a moment so that one commit can take several.

        Few tasks are in flight, so jobs take turns. A task of None only keeps its tag's place in line, and gives None.
        """
        place = place_of(self.settings, dump)
        waiting = iter(tasks)
        in_flight: deque[tuple[Tag, Future[Result]]] = deque()
        gathered: list[tuple[Tag, Result]] = []
        deadline = 0.0
        try:
            while True:
                for tag, task, arguments in islice(waiting, max(2 * self._workers.size + 1 - len(in_flight), 0)):
                    in_flight.append((tag, self._submit(dump, place, task, arguments) if task else _NOTHING))
                left = deadline - time.monotonic()
                if gathered and not (in_flight and left > 0 and wait([in_flight[0][1]], left).done):
                    yield gathered
                    gathered = []
                if not in_flight:
                    return
                result = self._result(in_flight[0][1], dump)
                deadline = deadline if gathered else time.monotonic() + linger_seconds
                gathered.append((in_flight.popleft()[0], result))
        finally:
            for _, future in in_flight:
                self._workers.abandon(future)

    def map(self, dump: Registration, tasks: Iterable[Task[Tag, Result]]) -> Iterator[tuple[Tag, Result]]:
        """As `rounds`, one result at a time."""
        for gathered in self.rounds(dump, tasks, 0):
            yield from gathered

    def call(self, dump: Registration, task: Callable[..., Result], *arguments: Any) -> Result:
        ((_, result),) = self.map(dump, [(None, task, arguments)])
        return result

    @contextmanager
    def started(
        self, dump: Registration, task: Callable[..., Result], *arguments: Any
    ) -> Iterator[Callable[[], Result]]:
        """Gives the call that waits for the task's result. Leaving gives the task up."""
        future = self._submit(dump, place_of(self.settings, dump), task, arguments)
        try:
            yield lambda: self._result(future, dump)
        finally:
            self._workers.abandon(future)

    def _submit(
        self, dump: Registration, place: Place, task: Callable[..., Result], arguments: tuple[Any, ...]
    ) -> Future[Result]:
        sender = None if dump.follow and dump.format is None else THIS_PROCESS
        if isinstance(task, CpuBound) and task.size >= LARGE_PARSE_BYTES:
            return self._workers.submit_cpu_bound(task.size, with_files, place, sender, task, arguments)
        return self._workers.submit(with_files, place, sender, task, arguments)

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
        self.steps = job.steps or Progress()
        self.coverage = job.coverage
        self.partial_result: Record | None = None
        """What the job has to show if it fails."""
        self._started = self._announced = time.monotonic()
        self._done_at_start = job.progress.done

    @contextmanager
    def committing(self, checkpoint: Record | None = None) -> Iterator[Connection]:
        """A write that also saves progress, coverage and checkpoint as they are at its end; undone if cancelled."""
        with self.catalog.writing() as connection:
            yield connection
            due = time.monotonic() - self._announced > _ANNOUNCE_SECONDS
            self._announced = time.monotonic() if due else self._announced
            state = self.standing | {"seconds_left": self._seconds_left()}
            state |= {"checkpoint": checkpoint} if checkpoint else {}
            if self.stop.is_set() or not jobs.advance(connection, self.job.id, due, **state):
                raise Stopped

    def restart(self) -> None:
        """For a job that has no checkpoint: forgets the progress and coverage of a run that was interrupted."""
        self.progress, self.steps, self.coverage, self._done_at_start = Progress(), Progress(), Coverage(), 0

    @property
    def standing(self) -> dict[str, Any]:
        """Progress and coverage, as the columns of `jobs.advance`."""
        found = {"done": self.progress.done, "total": self.progress.total, "coverage": self.coverage}
        return found | {"steps_done": self.steps.done, "steps_total": self.steps.total}

    def _seconds_left(self) -> float | None:
        gained, left = self.progress.done - self._done_at_start, self.progress.total - self.progress.done
        return round((time.monotonic() - self._started) * max(left, 0) / gained, 1) if gained > 0 else None

    def report_progress(self) -> None:
        """For a job with nothing else to write; cheap enough to call for every batch."""
        if self.stop.is_set() or time.monotonic() - self._announced > _ANNOUNCE_SECONDS:
            with self.committing():
                pass

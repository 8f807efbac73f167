"""Starts queued jobs when their turn comes, ends them, and picks them up again after a restart."""

import logging
from collections.abc import Callable, Mapping
from threading import Event, Lock, Thread
from typing import Any

from sqlalchemy import Connection

from dumpscope.catalog import jobs
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.jobs import Unfinished
from dumpscope.errors import Busy, DumpscopeError, Unavailable
from dumpscope.jobs.context import JobContext, Stopped, TaskContext
from dumpscope.model.base import Record
from dumpscope.model.jobs import UNFINISHED, Job, JobKind, JobState
from dumpscope.settings import Settings
from dumpscope.storage.thread_pool import Workers

_log = logging.getLogger("dumpscope")
_RETRY_SECONDS = 1
_STOP_SECONDS = 1


class Runner:
    """Each running job has a thread that plans and commits; the reading is the shared workers'."""

    def __init__(
        self,
        catalog: Catalog,
        settings: Settings,
        workers: Workers,
        kinds: Mapping[str, Callable[[JobContext], Record]],
    ) -> None:
        self._catalog = catalog
        self._settings = settings
        self._workers = workers
        self._kinds = kinds
        self._running: dict[int, tuple[JobContext, Thread]] = {}
        self._lock = Lock()
        self._wake = Event()
        self._stopping = Event()
        self._dispatcher = Thread(target=self._dispatch, name="dumpscope-jobs", daemon=True)
        self.on_finish: list[Callable[[], None]] = []
        self.unrecorded: dict[int, dict[str, Any]] = {}
        """How jobs ended while the catalog's disk was full, until that can be written."""

    def start(self) -> None:
        if not self._settings.resume_jobs:
            with self._catalog.writing() as connection:
                for job in jobs.unfinished(connection):
                    error = "The server stopped before this job ended, and resume_jobs is off. Start it again."
                    jobs.finish(connection, job.id, "failed", error=error)
        self._wake.set()
        self._dispatcher.start()

    def stop(self) -> None:
        """Leaves running jobs unfinished in the catalog, for the next start."""
        self._stopping.set()
        self._wake.set()
        with self._lock:
            running = list(self._running.values())
        for context, _ in running:
            context.stop.set()
        for thread in (*(thread for _, thread in running), self._dispatcher):
            if thread.is_alive():
                thread.join(_STOP_SECONDS / (len(running) + 1))

    def task_context(self) -> TaskContext:
        """The workers, for a request that finds a changed file."""
        return TaskContext(self._catalog, self._settings, self._workers, "report")

    def submit(self, connection: Connection, kind: JobKind, dump: int, request: Record, **details: Any) -> Job:
        """Queues a job in the caller's write. Takes the `details` of `jobs.add`."""
        job = jobs.add(connection, kind, dump, request, **details)
        # The dispatcher looks through a write of its own, so it waits for this one to commit.
        self._wake.set()
        return job

    def ensure_room(self, connection: Connection) -> None:
        limit = self._settings.max_queued_jobs
        if sum(not job.following for job in jobs.unfinished(connection)) >= limit:
            raise Busy(f"The job queue is full: max_queued_jobs is {limit:,}. Wait for a job to end, or cancel one.")

    def cancel(self, connection: Connection, job: int) -> None:
        jobs.finish(connection, job, "cancelled")
        with self._lock:
            if job in self._running:
                self._running[job][0].stop.set()
        self._wake.set()

    def with_unrecorded_failure(self, job: Job) -> Job:
        ending = self.unrecorded.get(job.id)
        if self._catalog.damage and job.state in UNFINISHED:  # it may never be started, or never be ended
            ending = {"error": self._catalog.damage.detail}
        if not ending:
            return job
        verdict = jobs.verdict_of(job.kind, "failed", None, ending["error"])
        return job.model_copy(update={"state": "failed", "error": ending["error"], **verdict})

    def _dispatch(self) -> None:
        troubled = False
        while not self._stopping.is_set():
            self._wake.wait(_RETRY_SECONDS if troubled or self.unrecorded else None)
            self._wake.clear()
            try:
                for job, ending in list(self.unrecorded.items()):
                    self._end(job, "failed", **ending)
                self._start_due()
                troubled = False
            except Exception:
                if not (troubled or self._stopping.is_set() or self._catalog.damage):
                    _log.exception("Jobs cannot be started; trying again every second.")
                troubled = True

    def _due(self, unfinished: list[Unfinished]) -> list[Unfinished]:
        """A job waits for the index jobs that were queued before it on its dumps.

        A check or a diagnosis that a client asked for waits only until they run: it takes iterations as they come.
        """
        room = (1 if self._settings.debug else self._settings.max_running_jobs) - len(self._running)
        due: list[Unfinished] = []
        indexing, not_started = set[int](), set[int]()
        for job in unfinished:
            if job.id in self.unrecorded:
                continue
            runs_beside = job.kind in ("check", "diagnose") and not job.following
            blocked = not {job.dump, job.other_dump}.isdisjoint(not_started if runs_beside else indexing)
            starts = job.id not in self._running and not blocked and len(due) < room
            if starts:
                due.append(job)
            if job.kind == "index":
                indexing.add(job.dump)
                if not starts and job.id not in self._running:
                    not_started.add(job.dump)
        return due

    def _start_due(self) -> None:
        with self._catalog.writing() as connection, self._lock:
            due = [] if self._stopping.is_set() else self._due(jobs.unfinished(connection))
            for job in due:
                found, checkpoint = jobs.get(connection, job.id), jobs.checkpoint(connection, job.id)
                context = JobContext(self._catalog, self._settings, self._workers, found, checkpoint)
                self._running[job.id] = (
                    context,
                    Thread(target=self._work, args=(context,), name=f"job-{job.id}", daemon=True),
                )
                if not self._settings.debug:
                    self._running[job.id][1].start()
        if self._settings.debug and due:
            self._work(self._running[due[0].id][0])

    def _work(self, context: JobContext) -> None:
        job = context.job
        try:
            with self._catalog.writing() as connection:
                if not jobs.advance(connection, job.id, True, state="running"):
                    raise Stopped
            result = self._kinds[job.kind](context)
            self._end(job.id, "succeeded", result=result, **context.standing)
        except Stopped:
            pass
        except Exception as error:
            if not context.stop.is_set():
                self._fail(context, error)
        finally:
            with self._lock:
                del self._running[job.id]
            self._wake.set()

    def _fail(self, context: JobContext, error: Exception) -> None:
        if isinstance(error, DumpscopeError):
            message = error.detail
            _log.warning("Job %d failed: %s", context.job.id, message)
        else:
            message = f"An internal error ({type(error).__name__}) stopped this job. The server's log has the details."
            _log.exception("Job %d failed.", context.job.id)
        shown = {"result": context.partial_result, "coverage": context.coverage} if context.partial_result else {}
        self._end(context.job.id, "failed", error=message, **shown)

    def _end(self, job: int, state: JobState, **columns: Any) -> None:
        try:
            with self._catalog.writing() as connection:
                jobs.finish(connection, job, state, **columns)
            self.unrecorded.pop(job, None)
        except Unavailable as error:
            self.unrecorded[job] = {"error": columns.get("error", error.detail)}
        for listener in self.on_finish:
            listener()

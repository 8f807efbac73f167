"""Indexes the changed parts of a dump that a job or a request needs, before it answers."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Thread
from typing import Self

from sqlalchemy import Connection

from dumpscope.catalog import dumps, jobs
from dumpscope.catalog.dumps import Registration
from dumpscope.errors import Conflict, DumpscopeError, NotFound, Unavailable
from dumpscope.formats.records import Folder
from dumpscope.indexing import folder_queries
from dumpscope.indexing.indexer import Indexer
from dumpscope.jobs.context import JobContext, Stopped, TaskContext, place_of
from dumpscope.jobs.runner import Runner
from dumpscope.model.jobs import IndexRequest
from dumpscope.model.select import Numbers, Select, as_spans, within

# A request that has seen the dump change leaves the rest of the indexing to a job after this long.
_REQUEST_SECONDS = 1
_REQUEST_STALL_SECONDS = 30
# A job indexes ahead of the iteration that it needs for about this long, so that small steps come in batches.
_WINDOW_SECONDS = 0.5
# After each batch the job lists the dump's steps, so with very many of them the batches are longer.
_FOLDERS_PER_SECOND = 10_000


class FreshDump:
    """A dump as it is on disk now, for a job. Pending iterations are indexed as the job comes to them.

    It notes on the job which version it covers. With `iterations`, known folders of other iterations are not looked at.
    """

    def __init__(self, context: JobContext, dump_id: int, iterations: Numbers | None = None) -> None:
        self._context = context
        self._wanted = as_spans(iterations)
        self._pending: dict[int, list[Folder]] = {}
        self._window_folders = context.worker_count
        self._is_slow = False
        self._read_ahead: set[int] = set()
        """The iterations that were last given to the background thread."""
        self._background: Thread | None = None
        self._background_context = context.for_other_thread()
        with context.catalog.reading() as connection:
            dump = dumps.get(connection, dump_id)
            if not dump.indexed and jobs.get(connection, dump.job).state == "cancelled":
                raise Conflict(f"Indexing {dump.name} was cancelled, so index it again.")
            just_looked = context.job.following and dump.indexed and not dumps.pending_steps(connection, dump_id)
        place_of(context.settings, dump)
        self._indexer = Indexer(context, dump_id)
        if not just_looked:
            with _announcing(context, dump):
                for folder in self._indexer.look(IndexRequest(iterations=iterations if dump.indexed else None)):
                    self._pending.setdefault(folder.iteration or 0, []).append(folder)
        self._window_seconds = max(_WINDOW_SECONDS, sum(map(len, self._pending.values())) / _FOLDERS_PER_SECOND)
        with context.committing() as connection:
            if not dump.indexed and not self._pending:
                dumps.change(connection, dump_id, indexed=True)
            self.dump = dumps.get(connection, dump_id)
            # A job that resumes has done part of its work on the version that it began with.
            if context.job.version is None:
                _note_version(connection, context, self.dump)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Leaves what is still pending to an index job, unless the dump is indexed lazily."""
        self._background_context.stop.set()
        if self._background:
            self._background.join()
        with suppress(NotFound, Unavailable), self._context.catalog.writing() as connection:
            latest = jobs.get(connection, dumps.get(connection, self.dump.id).job)
            was_whole = latest.state == "succeeded" and not latest.request.get("lazy")
            if was_whole and dumps.pending_steps(connection, self.dump.id):
                jobs.add(connection, "index", self.dump.id, jobs.follow_up_request(connection, self.dump.id))

    @property
    def pending_steps(self) -> set[tuple[int, int]]:
        """The iterations and ranks that are on disk, and that this job has not yet asked for."""
        return {(iteration, folder.rank or 0) for iteration, folders in self._pending.items() for folder in folders}

    @property
    def pending_count(self) -> int:
        """How many iterations those are."""
        return len(self._pending)

    def is_pending(self, iteration: int) -> bool:
        return iteration in self._pending

    def index(self, iteration: int) -> bool:
        """Makes sure of one iteration, and perhaps some after it. Says whether it was pending."""
        if iteration not in self._pending:
            return False
        started, window = time.monotonic(), self._window(iteration)
        folders = [folder for each in window for folder in self._pending.pop(each)]
        self._read(folders)
        if time.monotonic() - started >= self._window_seconds:
            self._window_folders = max(self._window_folders // 2, self._context.worker_count)
            self._is_slow = True
        elif iteration not in self._read_ahead:
            self._window_folders, self._is_slow = 2 * len(folders), False
        return True

    def index_next_meanwhile(self, iteration: int) -> None:
        """Keeps the workers busy while the job judges this iteration, in a dump that is slow to index."""
        later = next((each for each in self._pending if each > iteration and within(each, self._wanted)), None)
        if later is None or not self._is_slow or (self._background and self._background.is_alive()):
            return
        self._read_ahead = set(self._window(later))
        folders = [folder for each in sorted(self._read_ahead) for folder in self._pending[each]]

        def read() -> None:
            started = time.monotonic()
            with suppress(Stopped, DumpscopeError):  # the job meets the same error when it comes to these
                Indexer(self._background_context, self.dump.id).read(folders)
            if time.monotonic() - started < self._window_seconds:
                self._window_folders, self._is_slow = 2 * len(folders), False

        self._background = Thread(target=read, name="dumpscope-index-ahead", daemon=True)
        self._background.start()

    def _window(self, first: int) -> list[int]:
        """This iteration, and as many after it as make the workers' time worth while."""
        found, count = [first], len(self._pending[first])
        for later in (each for each in self._pending if each > first and within(each, self._wanted)):
            if count >= self._window_folders:
                break
            found.append(later)
            count += len(self._pending[later])
        return found

    def index_before(self, iteration: int | None = None) -> None:
        """Makes sure of all earlier iterations; without a number, of all."""
        if earlier := [each for each in self._pending if iteration is None or each < iteration]:
            self._read([folder for each in earlier for folder in self._pending.pop(each)])

    def _read(self, folders: list[Folder]) -> None:
        self._indexer.read(folders)
        if not self._pending:
            with self._context.committing() as connection:
                if not dumps.pending_steps(connection, self.dump.id):
                    dumps.change(connection, self.dump.id, indexed=True)
                dumps.announce(connection, self.dump.id)


def refresh_folder(context: TaskContext, dump_id: int, folder: int) -> None:
    """For a request that finds a tensor's file to be another than the one that was indexed."""
    with context.catalog.reading() as connection:
        dump, paths = dumps.get(connection, dump_id), folder_queries.paths(connection, [folder])
    with _announcing(context, dump):
        indexer = Indexer(context, dump_id)
        indexer.read([each for each in indexer.look(IndexRequest(folders=paths)) if each.path in paths])


def refresh_dump(runner: Runner, dump_id: int) -> None:
    """For a request that must know whether the dump has changed, and need not wait for all of the change."""
    context, started = runner.task_context(), time.monotonic()
    context.stall_seconds = min(context.stall_seconds, _REQUEST_STALL_SECONDS)
    with context.catalog.reading() as connection:
        dump = dumps.get(connection, dump_id)

    def changed() -> bool:
        with context.catalog.reading() as connection:
            return dumps.get(connection, dump.id).version != dump.version

    indexer = Indexer(context, dump_id, enough=lambda: time.monotonic() - started > _REQUEST_SECONDS and changed())
    try:
        with _announcing(context, dump):
            pending = indexer.look(IndexRequest(), retry=False)
            if changed():
                indexer.read(pending)
    except Stopped:
        with context.catalog.writing() as connection:
            if not any(job.kind == "index" and job.dump == dump.id for job in jobs.unfinished(connection)):
                runner.submit(connection, "index", dump.id, jobs.follow_up_request(connection, dump.id))


@contextmanager
def _announcing(context: TaskContext, dump: Registration) -> Iterator[None]:
    """Tells listeners if the dump has changed by the end."""
    try:
        yield
    finally:
        with suppress(NotFound), context.catalog.writing() as connection:
            if dumps.get(connection, dump.id).version != dump.version:
                dumps.announce(connection, dump.id)


def _note_version(connection: Connection, context: JobContext, dump: Registration) -> None:
    if dump.id == context.job.dump:
        given = Select.model_validate(context.job.request.get("select") or {})
        selections = [each.model_dump(exclude_none=True) for each in (given, dump.select) if each and each.narrows]
        jobs.advance(connection, context.job.id, False, version=dump.version, selections=json.dumps(selections))
    else:
        jobs.advance(connection, context.job.id, False, other_version=dump.version)

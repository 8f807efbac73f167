"""Yields the hits and diagnoses of a dump that is still being written, as they appear."""

import signal
import threading
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress

import psutil

from dumpscope.cli.dump_access import Access, finished
from dumpscope.cli.terminal import warn
from dumpscope.cli.wording import unusable
from dumpscope.client import Dump, Hit, Job, Sync, Watchpoint
from dumpscope.errors import DumpscopeError, NotFound
from dumpscope.model.jobs import UNFINISHED
from dumpscope.model.select import listed

# Long enough for a server to restart. After that, silence would pass for a healthy run.
_RECONNECT_SECONDS = 300
_POLL_SECONDS = 1
_POLLING_SHARE = 0.2
_PROCESS_POLL_SECONDS = 0.2


class Watcher:
    """Yields the hits of the watchpoints in `ids` as they appear."""

    def __init__(self, access: Access, pid: int | None) -> None:
        self.ids: list[int] = []
        self.check: Job[Sync] | None = None
        """The last check of the whole selection, once one has ended."""
        self._access = access
        self._pid = pid
        self._dump = access.dump
        self._start = access.client.events().after
        self._reported: set[tuple[str, str]] = set()

    def present_hits(self) -> Generator[Hit[Sync], None, None]:
        if self._dump.counts.tensors:
            for selector in listed(self._access.select.node) or ():
                try:
                    self._dump.ensure_node(selector)
                except NotFound as error:
                    warn(f"Warning: so far, {error}")
        yield from self._checked()

    def news(self) -> Generator[Hit[Sync] | Job[Sync], None, None]:
        """Yields hits and finished diagnoses until it is interrupted. A hit can come more than once."""
        with _interrupted_at_exit_of(self._pid):
            if self._dump.follow:
                if (job := self._dump.refresh().health.job) and not self._dump.health.stale:
                    yield from self._diagnoses(self._access.client.job(job))
                yield from self._followed()
            yield from self._polled()

    def diagnosis(self) -> Job[Sync]:
        return finished(self._dump.diagnose(**self._access.job_options))

    def last_hits(self) -> Generator[Hit[Sync], None, None]:
        """Runs a last check, which also covers what was written since the last poll."""
        if self._access.local and self._dump.refresh().counts.tensors:
            # A half-written file then counts as unreadable, where following would wait for it.
            self._dump.change(follow=False)
        yield from self._checked()

    def _checked(self) -> Iterator[Hit[Sync]]:
        job = self._dump.check(self.ids, **self._access.job_options)
        try:
            for event in self._access.client.events(job.seq, job=job.id, patience=_RECONNECT_SECONDS):
                if isinstance(event.data, Hit):
                    yield event.data
                elif isinstance(event.data, Job) and event.data.state not in UNFINISHED:
                    self.check = event.data.wait()
                    return self._warn_of_problems(event.data)
        finally:
            with suppress(DumpscopeError):
                job.cancel()

    def _diagnoses(self, job: Job[Sync]) -> Iterator[Job[Sync]]:
        """The server's own are about the whole dump, so a fault is looked for again within a selection."""
        if job.kind == "diagnose" and job.verdict == "fault":
            yield self.diagnosis() if self._access.select.narrows else job

    def _followed(self) -> Iterator[Hit[Sync] | Job[Sync]]:
        """Yields what the server's own jobs find, until somebody tells it to stop following."""
        for event in self._access.client.events(self._start, dump=self._dump.id, patience=_RECONNECT_SECONDS):
            data = event.data
            if isinstance(data, Hit) and data.watchpoint in self.ids:
                yield data
            elif isinstance(data, Job) and data.following and data.state not in UNFINISHED:
                self._warn_of_problems(data)
                yield from self._diagnoses(data)
            elif isinstance(data, Watchpoint) and data.id in self.ids and (data.deleted or not data.enabled):
                raise NotFound(f"The watchpoint {data.name!r} was disabled or deleted. Start the command again.")
            elif isinstance(data, Dump) and (data.deleted or not data.follow):
                yield from self._checked()
                return

    def _polled(self) -> Iterator[Hit[Sync] | Job[Sync]]:
        """Indexes, checks and diagnoses in a loop.

        This is for a dump that the server does not follow, and whose registration is not ours to change.
        """
        diagnosed = None
        while True:
            started = time.monotonic()
            self._dump.index(on_error="report").wait(progress=False)
            if self.check is None or self.check.refresh().stale:
                yield from self._checked()
            elif diagnosed != self.check.version:  # once it has paused, so that no half-written step is blamed
                diagnosed = self.check.version
                if (job := self.diagnosis()).version == diagnosed:
                    yield job
            time.sleep(max(_POLL_SECONDS, (time.monotonic() - started) / _POLLING_SHARE))

    def _warn_of_problems(self, job: Job[Sync]) -> None:
        if job.error:
            warn(f"Warning: the {job.kind} failed, and will be tried again: {job.error}")
        for problem in self._access.problems() if job.coverage.unreadable else ():
            if (problem.file, problem.reason) not in self._reported:
                self._reported.add((problem.file, problem.reason))
                warn(f"Warning: {unusable(problem)}")


@contextmanager
def _interrupted_at_exit_of(pid: int | None) -> Iterator[None]:
    """Sends this thread SIGTERM once that process has ended."""
    left, own = threading.Event(), threading.get_ident()

    def wait() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                if left.wait(_PROCESS_POLL_SECONDS):
                    return
        if not left.is_set():
            signal.pthread_kill(own, signal.SIGTERM)

    try:
        if pid:
            threading.Thread(target=wait, name="dumpscope-pid", daemon=True).start()
        yield
    finally:
        left.set()

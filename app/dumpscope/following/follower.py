"""Follows live dumps: indexes what a poll finds, checks the iterations that it touched, and diagnoses the run."""

import logging
import time
from collections.abc import Sequence
from threading import Condition, Event, Lock, Thread

from dumpscope.catalog import dumps, jobs, problems, steps
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.dumps import Registration
from dumpscope.catalog.steps import StepTotals
from dumpscope.checks import watchpoint_queries
from dumpscope.checks.checkpoint import CheckPlan
from dumpscope.checks.rules import Rule
from dumpscope.errors import Forbidden, Invalid, NotFound
from dumpscope.following.diagnoses import POLLS_AFTER_FAILURE, DiagnosisSchedule
from dumpscope.following.poller import Poller
from dumpscope.following.webhook import Webhook
from dumpscope.formats import detection
from dumpscope.jobs.context import place_of
from dumpscope.jobs.runner import Runner
from dumpscope.model.jobs import UNFINISHED, CheckRequest, Job
from dumpscope.model.select import Select
from dumpscope.settings import Settings
from dumpscope.storage.files import Files, printable

_log = logging.getLogger("dumpscope")


class Follower:
    """Runs a thread for each followed dump, so that one hung mount holds up no other."""

    def __init__(self, catalog: Catalog, settings: Settings, runner: Runner, webhook: Webhook) -> None:
        self._catalog = catalog
        self._settings = settings
        self._runner = runner
        self._webhook = webhook
        self._followed: set[int] = set()
        self._settled: dict[int, int | None] = {}
        """For each dump: its version at its latest check, or None if it was still growing then."""
        self._lock = Lock()
        self._stopping = Event()
        self._job_ended = Condition()
        runner.on_finish.append(self._wake)

    def resume(self) -> None:
        with self._catalog.reading() as connection:
            followed = dumps.followed(connection)
        for dump in followed:
            self.follow(dump.id)

    def follow(self, dump: int) -> None:
        """Starts a dump's thread, which ends by itself when the dump is no longer marked `follow`."""
        with self._lock:
            if dump not in self._followed:
                self._followed.add(dump)
                Thread(target=self._poll_loop, args=(dump,), name=f"follow-{dump}", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._wake()

    def _wake(self) -> None:
        with self._job_ended:
            self._job_ended.notify_all()

    def _still_followed(self, dump: int) -> Registration | None:
        with self._lock, self._catalog.reading() as connection:
            found = next(iter(dumps.followed(connection, dump)), None)
            if found is None:
                self._followed.remove(dump)
                self._settled.pop(dump, None)
            return found

    def _poll_loop(self, dump_id: int) -> None:
        poller = Poller(self._catalog)
        diagnoses = DiagnosisSchedule(self._catalog, self._settings, self._runner, self._webhook)
        check = None
        pause = 0.0
        pending, growing = 0, False
        while not self._stopping.wait(pause):
            started = time.monotonic()
            succeeded = False
            try:
                dump = self._still_followed(dump_id)
                if dump is None:
                    return
                succeeded = self._index(dump, poller)
                if succeeded:
                    check, succeeded = self._check(dump, check)
                    diagnoses.advance(dump_id)
                pending, growing = self._announce_if_settled(dump_id, pending, growing)
            except (NotFound, Forbidden):
                pass  # deleted meanwhile, or not under this server's roots
            except Exception:
                if not self._stopping.is_set():
                    _log.exception("Following dump %d failed; it will be tried again.", dump_id)
            polls = 1 if succeeded else POLLS_AFTER_FAILURE
            pause = max(polls * self._settings.poll_seconds - (time.monotonic() - started), 0.01)

    def _announce_if_settled(self, dump_id: int, was_pending: int, was_growing: bool) -> tuple[int, bool]:
        """Logs a dump event if a wait has ended. Returns the number of pending files, and whether it is growing.

        Time alone turns a pending file into a problem, and ends the wait for a late rank.
        """
        with self._catalog.reading() as connection:
            pending = problems.count_pending(connection, dump_id)
            growing = dumps.get(connection, dump_id).is_growing
        if pending < was_pending or (was_growing and not growing):
            with self._catalog.writing() as connection:
                dumps.announce(connection, dump_id)
        return pending, growing

    def _job(self, job: int) -> Job:
        with self._catalog.reading() as connection:
            return self._runner.with_unrecorded_failure(jobs.get(connection, job))

    def _wait_for(self, job: int) -> Job:
        with self._job_ended:
            while (found := self._job(job)).state in UNFINISHED and not self._stopping.is_set():
                self._job_ended.wait(1)
        return found

    def _index(self, dump: Registration, poller: Poller) -> bool:
        if self._job(dump.job).state in UNFINISHED:
            return self._wait_for(dump.job).result is not None
        if dump.format is None:
            dump = self._relocate(dump)
        with Files(place_of(self._settings, dump)) as files:
            changed = poller.poll(files, dump)
        if changed is None and dump.indexed:
            return True
        with self._catalog.writing() as connection:
            request = jobs.follow_up_request(connection, dump.id, folders=changed if dump.indexed else None)
            job = self._runner.submit(connection, "index", dump.id, request, following=True)
        return self._wait_for(job.id).result is not None

    def _relocate(self, dump: Registration) -> Registration:
        """Moves the registration if a directory that was empty has got its dump further down."""
        try:
            path, _ = detection.locate(place_of(self._settings, dump))
        except Invalid:
            return dump
        with self._catalog.writing() as connection:
            if printable(path) == path and dumps.at(connection, path) is None:
                dumps.change(connection, dump.id, path=path)
            return dumps.get(connection, dump.id)

    def _check(self, dump: Registration, last: int | None) -> tuple[int | None, bool]:
        """Returns the check that is under way, and whether the one before it went well."""
        if last is not None and (state := self._job(last).state) != "succeeded":
            return (last, True) if state in UNFINISHED else (None, False)
        with self._catalog.reading() as connection:
            own = (job for job in jobs.unfinished(connection) if job.following and job.dump == dump.id)
            if any(job.kind != "diagnose" for job in own):  # resumed
                return None, True
            # Answers that wait for ranks yet to appear are due once the dump has settled, even if no step changed.
            dump = dumps.get(connection, dump.id)
            settled = None if dump.is_growing else dump.version
            if settled in (None, self._settled.get(dump.id)) and not steps.any_unchecked(connection, dump.id):
                return None, True
            self._settled[dump.id] = settled
        with self._catalog.writing() as connection:
            enabled = {
                key: each for key, each in watchpoint_queries.current(connection, dump.id).items() if each.enabled
            }
            rules = [Rule(each.condition, each.parameters) for each in enabled.values()]
            due = _steps_due(steps.of_dump(connection, dump.id), rules)
            steps.start_checking(connection, dump.id, due)
            if not (enabled and due):
                steps.finish_checking(connection, dump.id)
                return None, True
            request = CheckRequest(select=_bounding_select(due))
            plan = CheckPlan(revision_ids=list(enabled), steps=due)
            return self._runner.submit(connection, "check", dump.id, request, following=True, checkpoint=plan).id, True


def _steps_due(every: Sequence[StepTotals], rules: Sequence[Rule]) -> list[tuple[int, int]]:
    """The steps to check: unchecked steps, steps whose answers depend on those, and steps that were waiting."""
    positions = {iteration: position for position, iteration in enumerate(sorted({step.iteration for step in every}))}
    unchecked = {(positions[step.iteration], step.rank) for step in every if step.unchecked}
    lookback = max((rule.lookback for rule in rules), default=0)
    touched = {(position + later, rank) for position, rank in unchecked for later in range(lookback + 1)}
    shared = {position for position, _ in unchecked} if any(rule.needs_peers for rule in rules) else set()
    return [
        (step.iteration, step.rank)
        for step in every
        if step.waiting or positions[step.iteration] in shared or (positions[step.iteration], step.rank) in touched
    ]


def _bounding_select(due: Sequence[tuple[int, int]]) -> Select:
    """A selection that covers all these steps: one range of iterations, and their ranks."""
    iterations = [max(iteration, -1) for iteration, _ in due]
    return Select(iterations=f"{min(iterations)}-{max(*iterations, 0)}", ranks=sorted({rank for _, rank in due}))

"""Decides when a followed dump is diagnosed again, and raises the alerts for what each diagnosis finds."""

import time

from dumpscope.catalog import dumps, jobs
from dumpscope.catalog.cursors import Paging
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.dumps import Registration
from dumpscope.diagnosis.growing_dump import quiet_periods
from dumpscope.following.webhook import Webhook
from dumpscope.jobs.runner import Runner
from dumpscope.model.diagnosis import DiagnoseRequest
from dumpscope.model.jobs import UNFINISHED, Job
from dumpscope.settings import Settings

_LONGEST_REST_SECONDS = 60
# A run that goes on after its origin is diagnosed ever less often: this share of the time since, at most.
_REST_AFTER_ORIGIN = 0.25
POLLS_AFTER_FAILURE = 30


class DiagnosisSchedule:
    """Of one dump. It has one diagnosis under way at a time."""

    def __init__(self, catalog: Catalog, settings: Settings, runner: Runner, webhook: Webhook) -> None:
        self._catalog = catalog
        self._settings = settings
        self._runner = runner
        self._webhook = webhook
        self._noted: int | None = None
        self._rests_until = 0.0
        self._origin_since: float | None = None
        self._quiet_at_start = 0
        self._began_growing = False

    def advance(self, dump_id: int) -> None:
        with self._catalog.reading() as connection:
            dump = dumps.get(connection, dump_id)
            latest = jobs.listing(connection, Paging(1), True, dump=dump_id, kind="diagnose", following=True).items
        last = self._runner.with_unrecorded_failure(latest[0]) if latest else None
        if last and last.state in UNFINISHED:
            return
        if last and last.id != self._noted:
            self._note(last)
        if dump.format and dump.indexed and time.monotonic() >= self._rests_until and self._is_due(dump, last):
            self._quiet_at_start, self._began_growing = quiet_periods(dump, self._settings), dump.is_growing
            with self._catalog.writing() as connection:
                dumps.get(connection, dump.id)
                self._runner.submit(
                    connection, "diagnose", dump.id, DiagnoseRequest(), following=True, sets_health=True
                )

    def _is_due(self, dump: Registration, last: Job | None) -> bool:
        if last is None or last.state == "failed" or last.stale:
            return True
        if not dump.is_growing:
            return self._began_growing
        # Silence decides what was held back, so look again whenever it has lasted twice as long.
        return last.verdict != "clean" and quiet_periods(dump, self._settings) > 2 * self._quiet_at_start

    def _note(self, job: Job) -> None:
        self._webhook.note(job)
        now = time.monotonic()
        self._origin_since = (self._origin_since or now) if job.result and job.result["origin"] else None
        rests = [
            (job.finished - job.created).total_seconds() if job.finished and self._noted else 0,
            (now - (self._origin_since or now)) * _REST_AFTER_ORIGIN,
            POLLS_AFTER_FAILURE * self._settings.poll_seconds * (job.state != "succeeded"),
        ]
        self._noted, self._rests_until = job.id, now + min(max(rests), _LONGEST_REST_SECONDS)

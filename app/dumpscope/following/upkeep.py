"""Periodic maintenance of a long-running server: expires old records, purges deleted dumps, and finds new ones."""

import logging
import time
from collections.abc import Callable
from threading import Event, Thread

from dumpscope.catalog import events, retention
from dumpscope.catalog.database import Catalog
from dumpscope.following.registration import Registrar
from dumpscope.settings import Settings

_ROWS_PER_WRITE = 2000
_PAUSE_SECONDS = 0.005
_CLEAN_UP_SECONDS = 10
# Walking large roots is slow, so it gets at most this share of the time.
_DISCOVERY_SHARE = 0.05
_FIRST_DISCOVERY_SECONDS = 20


class Upkeep:
    """Runs the clean-up of the catalog, and the discovery of dumps, each on a thread of its own."""

    def __init__(self, catalog: Catalog, settings: Settings, registrar: Registrar) -> None:
        self._catalog = catalog
        self._settings = settings
        self._registrar = registrar
        self._stopping = Event()
        self._discovered = Event()

    def start(self, discover: bool) -> None:
        """Returns once the roots' dumps are registered, unless that takes long."""
        Thread(target=self._repeat, args=(self._clean_up,), name="dumpscope-tidy", daemon=True).start()
        if discover:
            Thread(target=self._repeat, args=(self._discover,), name="dumpscope-discover", daemon=True).start()
            self._discovered.wait(_FIRST_DISCOVERY_SECONDS)

    def stop(self) -> None:
        self._stopping.set()

    def _repeat(self, task: Callable[[], float | None]) -> None:
        """Runs a task until the server stops. It returns the seconds until it is due again, or None for never."""
        pause: float | None = 0
        while not self._stopping.wait(pause):
            try:
                pause = task()
            except Exception:
                if not (self._stopping.is_set() or self._catalog.damage):
                    logging.getLogger("dumpscope").exception("Upkeep failed; it will be tried again.")
                pause = _CLEAN_UP_SECONDS

    def _clean_up(self) -> float:
        settings = self._settings
        now = time.time()
        with self._catalog.writing() as connection:
            removed = (
                events.expire(connection, now - settings.keep_events_seconds, _ROWS_PER_WRITE)
                or retention.expire_jobs(connection, now - settings.keep_jobs_seconds, _ROWS_PER_WRITE)
                or retention.purge_deleted(connection, _ROWS_PER_WRITE)
            )
        if removed:
            return _PAUSE_SECONDS
        return min(_CLEAN_UP_SECONDS, settings.keep_events_seconds, settings.keep_jobs_seconds)

    def _discover(self) -> float | None:
        started = time.monotonic()
        try:
            self._registrar.discover()
        finally:
            self._discovered.set()
        spent = time.monotonic() - started
        return max(self._settings.poll_seconds, spent / _DISCOVERY_SHARE) if self._settings.follow else None

"""Tells the operator's webhook of each new fault of a followed dump, in JSON that Slack accepts."""

import html
import json
import logging
import time
from collections.abc import Iterator
from http import HTTPStatus
from threading import Event, Thread

import httpx

from dumpscope.catalog import dumps
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.dumps import Registration
from dumpscope.diagnosis import explanation
from dumpscope.following import alert_queries
from dumpscope.following.alert_queries import Alert
from dumpscope.model.diagnosis import Diagnosis
from dumpscope.model.jobs import Job
from dumpscope.settings import Settings

_log = logging.getLogger("dumpscope")
_MOST_ATTEMPTS = 8
_FIRST_PAUSE_SECONDS, _PAUSE_FACTOR = 1, 3
_TIMEOUT_SECONDS = 10
_STOP_SECONDS = 2
_LONGEST_TEXT = 3000
_MAY_PASS = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class Webhook:
    """Alerts wait in the catalog, so a restart neither loses nor repeats one."""

    def __init__(self, catalog: Catalog, settings: Settings) -> None:
        self._catalog = catalog
        self._url = settings.webhook.get_secret_value() if settings.webhook else ""
        self._wake = Event()
        self._stopping = Event()
        self._thread = Thread(target=self._deliver_all, name="dumpscope-webhook", daemon=True)

    def start(self) -> None:
        if self._url:
            self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(_STOP_SECONDS)

    def note(self, job: Job) -> None:
        """Takes a diagnosis that has ended. Faults are noted without a webhook too, so that setting one sends none."""
        if job.state != "succeeded":
            return
        with self._catalog.writing() as connection:
            if job.verdict == "clean":
                alert_queries.drop_origins(connection, job.dump)
            dump = dumps.get(connection, job.dump)
            messages = dict(_messages(dump, job))
            alert_queries.add_new(connection, dump.id, messages, job.version == dump.version, deliver=bool(self._url))
        self._wake.set()

    def _deliver_all(self) -> None:
        while not self._stopping.is_set():
            self._wake.clear()
            try:
                with self._catalog.reading() as connection:
                    alert = alert_queries.next_due(connection)
                if alert and alert.due <= time.time():
                    self._attempt(alert)
                else:
                    self._wake.wait(alert and alert.due - time.time())
            except Exception:
                if not self._stopping.wait(_TIMEOUT_SECONDS):
                    _log.exception("The webhook could not be told; it will be tried again.")

    def _attempt(self, alert: Alert) -> None:
        attempts = alert.attempts + 1
        again = time.time() + _FIRST_PAUSE_SECONDS * _PAUSE_FACTOR**alert.attempts
        with self._catalog.writing() as connection:  # first, so that a crash counts as an attempt
            alert_queries.reschedule(connection, alert.id, attempts, again if attempts < _MOST_ATTEMPTS else None)
        failure, may_pass = self._post(alert.message)
        if not may_pass:
            with self._catalog.writing() as connection:
                alert_queries.reschedule(connection, alert.id, attempts, None)
        if failure and may_pass and attempts < _MOST_ATTEMPTS:
            _log.warning("The webhook %s; it will be tried again.", failure)
        elif failure:
            _log.error("The webhook %s; check its address. This alert is given up: %s", failure, alert.message)

    def _post(self, message: str) -> tuple[str | None, bool]:
        """What went wrong, in words that leave out the secret address, and whether that may pass."""
        headers = {"Content-Type": "application/json"}
        try:
            with httpx.stream("POST", self._url, content=message, headers=headers, timeout=_TIMEOUT_SECONDS) as answer:
                failure = None if answer.is_success else f"answered {answer.status_code}"
                return failure, answer.is_server_error or answer.status_code in _MAY_PASS
        except httpx.HTTPError as error:
            return f"could not be reached ({type(error).__name__})", True


def _messages(dump: Registration, job: Job) -> Iterator[tuple[str, str]]:
    """Each with what tells its fault from others, however many more iterations and ranks come to show it."""
    result = Diagnosis.model_validate(job.result)

    def message(kind: str, *lines: str | None) -> str:
        text = "\n".join(filter(None, (f"Dumpscope found a fault in {dump.name} ({dump.path}).", *lines)))
        # Slack reads <...> as a link or a mention, and asks for just these three escapes.
        escaped = html.escape(text[:_LONGEST_TEXT], quote=False)
        return json.dumps({"text": escaped, "mrkdwn": False, "dump": dump.id, "job": job.id, "kind": kind})

    if origin := result.origin:
        code = origin.source.code if origin.source else None
        place = f"{origin.source.file}:{origin.source.line}" if origin.source else origin.node
        yield f"origin {place}", message("origin", explanation.event(origin), code, origin.advice)
    for finding in result.findings:
        line = f"{finding.source.file}:{finding.source.line}" if finding.source else ""
        yield f"{finding.kind} {line}", message(finding.kind, finding.explanation, line, finding.advice)

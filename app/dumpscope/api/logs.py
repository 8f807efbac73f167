"""The server's log: one line per record on standard error, with the request's id and without any token."""

import json
import logging
from datetime import UTC, datetime

from dumpscope.api.monitoring import request_id
from dumpscope.settings import Settings

# Shorter tokens would be found inside ordinary words.
_SHORTEST_MASKED = 8


class _Formatter(logging.Formatter):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self._json = settings.log_format == "json"
        tokens = [token.get_secret_value() for token in (settings.token, settings.read_token) if token]
        self._secrets = []
        for token in tokens:
            if len(token) >= _SHORTEST_MASKED:
                json_escaped = json.dumps(token)[1:-1]
                self._secrets += [token, json_escaped]

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            "request_id": request_id.get(),
            "traceback": record.exc_info and self.formatException(record.exc_info),
        }
        entry = {key: value for key, value in entry.items() if value}
        line = json.dumps(entry | getattr(record, "facts", {})) if self._json else " ".join(map(str, entry.values()))
        for secret in self._secrets:
            line = line.replace(secret, "***")
        return line


def log_to_stderr(settings: Settings) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(settings))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    # Dask gives its logger a handler and a format of its own when it is imported.
    dask = logging.getLogger("distributed")
    dask.handlers = []
    dask.propagate = True
    dask.setLevel(logging.WARNING)
    logging.getLogger("dumpscope").setLevel(settings.log_level.upper())

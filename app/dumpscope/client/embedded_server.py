"""The server that a process runs for itself when it is given no address."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from multiprocessing.util import Finalize
from pathlib import Path
from threading import Lock
from typing import Any

from pydantic import SecretStr

from dumpscope.client.temporary_folders import remove_abandoned, temporary_folder
from dumpscope.server import Server
from dumpscope.settings import Settings

# A settings file may describe a public server. These overrides leave only its settings for reading in effect.
_LOCAL_ONLY = {"host": "127.0.0.1", "port": 0, "root_path": "", "follow": False, "cors_origins": []}
_LOCAL_ONLY |= dict.fromkeys(("read_token", "tls_cert", "tls_key", "webhook"))

_server_by_pid: dict[int, Server] = {}
_starting = Lock()


@contextmanager
def embedded(settings: Settings, state: Path | None = None) -> Iterator[Server]:
    """Runs a server in this process. Without a `state` directory, its catalog is temporary."""
    sources = {recorded: os.path.abspath(os.path.expanduser(local)) for recorded, local in settings.source_map.items()}
    remove_abandoned()
    with ExitStack() as parts:
        own: Mapping[str, Any] = _LOCAL_ONLY | {
            "roots": list(map(Path, sources.values())),
            "source_map": sources,
            "token": SecretStr(secrets.token_hex(20)),
            "state": state or parts.enter_context(temporary_folder()),
        }
        yield parts.enter_context(Server(settings.model_copy(update=own), embedded=True))


def shared_server() -> Server:
    """The server that this process's clients share. It starts on first use, and stops when the process ends."""
    with _starting:
        if os.getpid() not in _server_by_pid:
            file = os.environ.get("DUMPSCOPE_CONFIG")
            parts = ExitStack()
            _server_by_pid[os.getpid()] = parts.enter_context(embedded(Settings.load(Path(file) if file else None)))
            # Unlike `atexit`, this runs in the right process, and in a `multiprocessing` child too.
            Finalize(None, parts.close, exitpriority=0)
        return _server_by_pid[os.getpid()]

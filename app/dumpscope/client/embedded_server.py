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

# A settings file may describe a public server; of it, only what concerns reading applies here.
_PRIVATE = {"host": "127.0.0.1", "port": 0, "root_path": "", "follow": False, "cors_origins": []}
_PRIVATE |= dict.fromkeys(("read_token", "tls_cert", "tls_key"))

_shared: dict[int, Server] = {}
_starting = Lock()


@contextmanager
def embedded(settings: Settings, state: Path | None = None) -> Iterator[Server]:
    """Without a `state`, its catalog is temporary."""
    sources = {recorded: os.path.abspath(os.path.expanduser(local)) for recorded, local in settings.source_map.items()}
    remove_abandoned()
    with ExitStack() as parts:
        own: Mapping[str, Any] = _PRIVATE | {
            "roots": list(map(Path, sources.values())),
            "source_map": sources,
            "token": SecretStr(secrets.token_hex(20)),
            "state": state or parts.enter_context(temporary_folder()),
        }
        yield parts.enter_context(Server(settings.model_copy(update=own), embedded=True))


def shared() -> Server:
    """This process's own, which ends with it."""
    with _starting:
        if os.getpid() not in _shared:
            file = os.environ.get("DUMPSCOPE_CONFIG")
            parts = ExitStack()
            _shared[os.getpid()] = parts.enter_context(embedded(Settings.load(Path(file) if file else None)))
            # Unlike `atexit`, this runs in the right process, and in a `multiprocessing` child too.
            Finalize(None, parts.close, exitpriority=0)
        return _shared[os.getpid()]

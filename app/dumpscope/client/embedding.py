"""The server that a process runs for itself when it is given no address."""

import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.util import Finalize
from pathlib import Path
from threading import Lock
from typing import Any

from pydantic import SecretStr

from dumpscope.errors import DumpscopeError
from dumpscope.server import Server
from dumpscope.settings import Settings

# A settings file may describe a public server; of it, only what concerns reading applies here.
_PRIVATE = {"host": "127.0.0.1", "port": 0, "root_path": "", "follow": False, "cors_origins": []}
_PRIVATE |= dict.fromkeys(("read_token", "tls_cert", "tls_key"))

_shared: dict[int, Server] = {}
_starting = Lock()


@contextmanager
def embedded(settings: Settings, state: Path | None = None) -> Iterator[Server]:
    """Its catalog is temporary if there is no `state`, or if that one is in use, unwritable or of a newer release."""
    sources = {recorded: os.path.abspath(os.path.expanduser(local)) for recorded, local in settings.source_map.items()}
    own: Mapping[str, Any] = _PRIVATE | {
        "roots": list(map(Path, sources.values())),
        "source_map": sources,
        "token": SecretStr(secrets.token_hex(20)),
    }
    with ExitStack() as parts:
        server = None
        if state is not None:
            with suppress(DumpscopeError):
                server = parts.enter_context(Server(settings.model_copy(update={**own, "state": state}), embedded=True))
        if server is None:
            # Not `TemporaryDirectory`, which a forked child would remove from under its parent.
            state = Path(tempfile.mkdtemp(prefix="dumpscope-"))
            parts.callback(shutil.rmtree, state, ignore_errors=True)
            server = parts.enter_context(Server(settings.model_copy(update={**own, "state": state}), embedded=True))
        yield server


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

"""Builds and runs the server: the catalog, the workers, the background work and the HTTP API."""

import gc
import signal
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from threading import Event, Thread
from typing import Self

import uvicorn
from loky import cpu_count

from dumpscope.api.app import create_app
from dumpscope.api.context import Service
from dumpscope.api.logs import log_to_stderr
from dumpscope.catalog import state_directory
from dumpscope.catalog.database import Catalog, ensure_usable_sqlite
from dumpscope.checks.job import check
from dumpscope.comparison.job import compare
from dumpscope.diagnosis.job import Diagnoser
from dumpscope.errors import Invalid, Unavailable
from dumpscope.following.follower import Follower
from dumpscope.following.registration import Registrar
from dumpscope.following.upkeep import Upkeep
from dumpscope.following.webhook import Webhook
from dumpscope.indexing.job import index
from dumpscope.indexing.summarise_job import summarise
from dumpscope.jobs.context import place_at
from dumpscope.jobs.dask_executor import Cluster
from dumpscope.jobs.runner import Runner
from dumpscope.jobs.worker_processes import LocalWorkers
from dumpscope.settings import Settings
from dumpscope.storage.thread_pool import Inline, Workers

_GRACE_SECONDS = 2
_SWITCH_SECONDS = 0.0005


class Server:
    """One running service. Use it as a context manager, or call `start` and `stop`.

    An embedded one serves a single process: it registers, follows and resumes only what that process asks for.
    """

    def __init__(self, settings: Settings, embedded: bool = False) -> None:
        self.settings = settings.model_copy(update={"roots": []} | ({"resume_jobs": False} if embedded else {}))
        self.settings.state = settings.state.resolve()
        self.url = ""
        self.token = ""
        self._embedded = embedded
        self._parts = ExitStack()
        for root in settings.roots:
            self.allow(root)

    def allow(self, root: Path) -> None:
        """Adds a root, also while running."""
        if not root.is_dir():
            raise Invalid(f"{root} is not a directory that can be reached. Check the path.")
        if root.resolve().is_relative_to(self.settings.state):
            raise Invalid(f"{root} is inside the state directory, which is never read as data. Pass another --state.")
        self.settings.roots = list(dict.fromkeys([*self.settings.roots, root.resolve()]))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Returns once the server answers."""
        settings = self.settings
        with ExitStack() as parts:
            ensure_usable_sqlite()
            parts.enter_context(state_directory.claimed(settings.state))
            settings.token = settings.token or state_directory.kept_token(settings.state)
            self.token = settings.token.get_secret_value()
            listener = parts.enter_context(self._listen())
            catalog = self.catalog = Catalog(settings.state / state_directory.CATALOG_FILE, partial(place_at, settings))
            parts.callback(catalog.close)
            workers = parts.enter_context(_workers(settings))
            kinds = {"index": index, "check": check, "diagnose": Diagnoser().diagnose, "compare": compare}
            runner = Runner(catalog, settings, workers, kinds | {"summarise": summarise})
            webhook = Webhook(catalog, settings)
            follower = Follower(catalog, settings, runner, webhook)
            registrar = Registrar(catalog, settings, runner, follower)
            upkeep = Upkeep(catalog, settings, registrar)
            service = Service(settings, catalog, runner, registrar)
            http = _Http(service)
            for part in runner, webhook, follower, upkeep:
                parts.callback(part.stop)
            runner.start()
            webhook.start()
            if not self._embedded:
                follower.resume()
            upkeep.start(discover=not self._embedded)
            parts.callback(http.stop)
            http.start(listener)
            self._parts = parts.pop_all()

    def stop(self) -> None:
        self._parts.close()

    def _listen(self) -> socket.socket:
        host, port = self.settings.host, self.settings.port
        try:
            family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
            listener = socket.create_server(address, family=family, backlog=2048)
        except (OSError, UnicodeError) as error:
            raise Invalid(
                f"Cannot listen on {host}:{port}: {error}. Pass another --host or --port; 0 picks one."
            ) from None
        self.settings.port = listener.getsockname()[1]
        shown = {"0.0.0.0": "127.0.0.1", "::": "[::1]"}.get(host, f"[{host}]" if ":" in host else host)
        self.url = f"{'https' if self.settings.tls_cert else 'http'}://{shown}:{self.settings.port}"
        return listener


def serve(settings: Settings, on_ready: Callable[[Server], None]) -> None:
    """Runs a server as this process's main job, until SIGINT or SIGTERM."""
    # Unlike `Event.set`, `put` may be called again by a signal that arrives during its own handler.
    signals: SimpleQueue[int] = SimpleQueue()
    server = Server(settings)
    log_to_stderr(server.settings)
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda received, _: signals.put(received))
    with server:
        log_to_stderr(server.settings)  # again, now that the token is known and Dask is loaded
        on_ready(server)
        # Jobs make millions of short-lived tuples, and by default the collector walks every module again for them.
        gc.freeze()
        # A request gives up the interpreter lock dozens of times, and each time waits this long for a busy job.
        sys.setswitchinterval(_SWITCH_SECONDS)
        signals.get()


def _workers(settings: Settings) -> Workers:
    if settings.debug:
        return Inline()
    if settings.scheduler:
        return Cluster(settings.scheduler, settings.stall_seconds)
    return LocalWorkers(settings.workers or cpu_count())


class _Http(uvicorn.Server):
    """uvicorn on a thread of its own."""

    def __init__(self, service: Service) -> None:
        settings = service.settings
        config = uvicorn.Config(
            create_app(service),
            log_config=None,
            access_log=False,
            server_header=False,
            ssl_certfile=settings.tls_cert,
            ssl_keyfile=settings.tls_key,
            ws="websockets-sansio",  # the one that waits for a slow client
            ws_max_size=4096,
            ws_per_message_deflate=False,
            # A client may stop reading for as long as it likes; TCP notices one that is gone.
            ws_ping_interval=None,
            timeout_keep_alive=30,
            timeout_graceful_shutdown=_GRACE_SECONDS,
        )
        try:
            config.load()
        except (OSError, ssl.SSLError) as error:
            raise Invalid(
                f"Cannot use the certificate {settings.tls_cert}: {error}. Give PEM files that match."
            ) from None
        super().__init__(config)
        self._changes = service.changes
        self._ready = Event()

    def start(self, listener: socket.socket) -> None:
        self._thread = Thread(target=self.run, args=([listener.dup()],), name="dumpscope-http", daemon=True)
        self._thread.start()
        self._ready.wait()
        if not self.started:
            raise Unavailable("The HTTP server did not start. The log has the cause.")

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        try:
            await super().startup(sockets)
        finally:
            self._ready.set()

    def stop(self) -> None:
        self._changes.close()
        self.should_exit = True
        self._thread.join(_GRACE_SECONDS + 1)

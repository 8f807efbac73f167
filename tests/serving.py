"""A real server for tests, and the few calls that most of them make."""

import json
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread

import numpy as np

from benchmarks.api import Api
from dumpscope.server import Server
from dumpscope.settings import Settings


def eventually(question):
    """Asks until the answer is true, and returns it."""
    deadline = time.monotonic() + 90
    while not (answer := question()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return answer


def receive_until(socket, last):
    """Events up to and including the first for which `last` holds."""
    events = [json.loads(socket.recv(30))]
    while not last(events[-1]):
        events.append(json.loads(socket.recv(30)))
    return events


def job_ended(event):
    return event["type"] == "job" and event["data"]["state"] not in ("queued", "running")


@contextmanager
def serving(roots, state, discover=False, **settings):
    """A server on a free port. Unless it discovers, it registers only what the test asks for."""
    with (
        Server(Settings(roots=roots, state=state, port=0, **settings), embedded=not discover) as server,
        Api(server.url, server.token) as api,
    ):
        yield api


def save_tensor(dump, name, values, iteration=0, rank=0, io="output", timestamp=1, graph=0):
    """Writes one file of a MindSpore dump. `name` is an operation such as `Add-op1`, or else a parameter."""
    kind = name.partition("-op")[0] if "-op" in name else "Parameter"
    file = dump / f"rank_{rank}/Net/{graph}/{iteration}/{kind}.{name}.0.0.{timestamp}.{io}.0.DefaultFormat.npy"
    file.parent.mkdir(parents=True, exist_ok=True)
    np.save(file, values if isinstance(values, np.ndarray) else np.array(values, np.float32))
    return file


@contextmanager
def webhook_receiver(*statuses):
    """Yields an address on loopback, and the list of what is posted there. It answers these statuses, and then 200."""
    posted, left = [], list(statuses)

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            posted.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(left.pop(0) if left else 200)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/secret-key", posted
        finally:
            server.shutdown()


def diagnosed(api, dump, last_iteration):
    """Waits until following has diagnosed the dump up to that iteration, and returns the job."""

    def current():
        found = api.ok("GET", f"/dumps/{dump}", refresh=False)
        health = found["health"]
        return found["iterations"][-1:] == [last_iteration] and not health["stale"] and health["job"]

    return api.ok("GET", f"/jobs/{eventually(current)}")

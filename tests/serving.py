"""A real server for tests, and the few calls that most of them make."""

import json
import time
from contextlib import contextmanager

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

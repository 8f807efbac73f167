"""A real server for tests, and the few calls that most of them make."""

import json
from contextlib import contextmanager

import httpx
import numpy as np
from websockets.sync.client import connect

from dumpscope.server import Server
from dumpscope.settings import Settings


class Api(httpx.Client):
    """Plain HTTP under /api/v1. The lower-case verbs are httpx's; `ok` and the rest insist on success."""

    def __init__(self, url, token):
        super().__init__(
            base_url=f"{url}/api/v1", headers={"Authorization": f"Bearer {token}"}, timeout=60, trust_env=False
        )
        self.url, self.token = url, token

    def ok(self, method, path, body=None, **params):
        response = self.request(method, path, json=body, params=params or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def all(self, path, **params):
        page = self.ok("GET", path, **params)
        items = page["items"]
        while page["next"]:
            page = self.ok("GET", path, **params, cursor=page["next"])
            items += page["items"]
        return items

    def ended(self, job):
        return self.ok("GET", f"/jobs/{job if isinstance(job, int) else job['id']}", wait=50)

    def run(self, path, body=None):
        """Starts a job, and returns it once it has succeeded."""
        job = self.ended(self.ok("POST", path, body))
        assert job["state"] == "succeeded", job
        return job

    def register(self, path, **options):
        """Returns the dump's id once it is indexed."""
        dump = self.ok("POST", "/dumps", {"path": str(path), **options})
        job = self.ended(dump["job"])
        assert job["state"] == "succeeded", job
        return dump["id"]

    def watch(self, dump, condition, targets=None, **parameters):
        body = {"condition": condition, "parameters": parameters, "targets": targets}
        return self.ok("POST", f"/dumps/{dump}/watchpoints", body)["id"]

    def check(self, dump, condition, targets=None, outcome="met", **parameters):
        """The job and hits of one new watchpoint."""
        job = self.run(f"/dumps/{dump}/checks", {"watchpoints": [self.watch(dump, condition, targets, **parameters)]})
        return job, self.all(f"/jobs/{job['id']}/hits", outcome=outcome)

    def socket(self, query="", **options):
        url = f"{self.url.replace('http', 'ws', 1)}/api/v1/events?{query}"
        return connect(
            url, **{"additional_headers": {"Authorization": f"Bearer {self.token}"}, "proxy": None} | options
        )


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

"""Starting and stopping the server's process, and what it logs."""

import base64
import json
import resource
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from websockets.exceptions import ConnectionClosed

from benchmarks.kills import await_progress, start_jobs
from benchmarks.served import NotStarted, served
from benchmarks.training import Training, files_of
from tests.serving import serving

READ_TOKEN = "token-for-reading"


@pytest.fixture(scope="module")
def state(tmp_path_factory):
    return tmp_path_factory.mktemp("state")


@pytest.fixture(scope="module")
def server(samples, state):
    """With a token of its own making."""
    with served([samples / "ms20-conv-fault"], state, token="", read_token=READ_TOKEN) as server:
        yield server


def test_port_zero_picks_a_port_and_prints_it(server):
    (listening,) = {link.laddr for link in server.process.net_connections() if link.status == "LISTEN"}
    assert server.url == f"http://127.0.0.1:{listening.port}"
    assert listening.ip == "127.0.0.1"


def test_a_second_server_on_the_same_state_is_refused(server, samples, state):
    with pytest.raises(NotStarted, match=r"Exit status 2: .*Another Dumpscope server"), served([samples], state):
        pass
    assert len(server.api.all("/dumps")) == 1


def test_it_takes_all_the_open_files_that_it_may(samples, tmp_path):
    with served([samples / "ms20-conv-fault"], tmp_path, launcher=["prlimit", "--nofile=100:1000"]) as server:
        assert server.process.rlimit(resource.RLIMIT_NOFILE) == (1000, 1000)


def test_the_log_has_request_ids_and_no_token(server):
    api, token = server.api, server.token
    offered = base64.urlsafe_b64encode(token.encode()).decode().rstrip("=")
    api.get("/version", headers={"X-Request-Id": "from-the-proxy"})
    api.get("/version", params={"token": token})
    api.get(f"/{token}/{READ_TOKEN}", headers={"X-Request-Id": token})
    api.get("/config", headers={"Authorization": f"Bearer {READ_TOKEN}"})
    with api.socket(additional_headers={}, subprotocols=["dumpscope", f"bearer.{offered}"]):
        pass
    given = api.get("/dumps/999").headers["X-Request-Id"]
    api.get("/version")  # the line of the request before is written by now
    log = server.log.read_text()
    assert [secret for secret in (token, offered, READ_TOKEN) if secret in log] == []
    by_id = {entry.get("request_id"): entry for entry in map(json.loads, log.splitlines())}
    assert by_id["from-the-proxy"]["path"] == "/api/v1/version"
    assert (by_id[given]["path"], by_id[given]["status"]) == ("/api/v1/dumps/999", 404)


def test_sigterm_waits_for_no_job_or_client_and_the_job_can_be_failed(tmp_path):
    # A terabyte to read, so a server that waited for its job would not stop.
    training = Training(tmp_path / "dump", nodes=16_000, fault_share=0.001, elements=16 << 20)
    training.link([0])
    state = tmp_path / "state"
    with served([training.dump], state) as server, server.api.socket("type=heartbeat") as socket:
        check = start_jobs(server.api)["check"]
        await_progress(server.api, check, 0)
        with server.api.stream("GET", "/tensors/1/data") as unread:
            assert unread.status_code == 200
            server.process.send_signal(signal.SIGTERM)
            assert server.process.wait(30) == 0
        with pytest.raises(ConnectionClosed) as closed:
            list(iter(socket.recv, None))
        assert closed.value.rcvd.code == 1012  # "service restart"
    with closing(sqlite3.connect(state / "catalog.sqlite")) as catalog:
        assert catalog.execute("SELECT state FROM jobs WHERE id = ?", (check,)).fetchone() == ("running",)
    with serving([training.dump], state, discover=True, resume_jobs=False) as api:
        job = api.ok("GET", f"/jobs/{check}")
        assert job["state"] == "failed"
        assert "resume_jobs is off" in job["error"]
        assert set(files_of(api.all(f"/jobs/{check}/hits"))) <= set(training.faults([0]))


# The profile hook delivers a second signal at every call that the first one's handler makes.
TWO_SIGNALS = """
import signal, sys
from dumpscope.server import serve
from dumpscope.settings import Settings

def on_ready(server):
    handler = signal.getsignal(signal.SIGTERM)
    sys.setprofile(lambda *_: handler(signal.SIGTERM, None))
    signal.raise_signal(signal.SIGTERM)
    sys.setprofile(None)

serve(Settings(state=sys.argv[1], port=0), on_ready)
"""


def test_a_signal_during_the_handling_of_another_stops_the_server(tmp_path):
    subprocess.run([sys.executable, "-c", TWO_SIGNALS, tmp_path / "state"], check=True, timeout=30)

"""Events across a restart, and waiting for jobs."""

from itertools import islice
from threading import Event

import pytest

from dumpscope import Client
from dumpscope.client import JobFailed
from dumpscope.errors import CursorExpired, Unauthorized, Unavailable
from dumpscope.server import Server
from dumpscope.settings import Settings
from tests.serving import save_tensor


def started(tmp_path, port=0, **settings):
    return Server(Settings(roots=[tmp_path], state=tmp_path / "state", port=port, **settings), embedded=True)


def test_events_resume_after_a_restart_with_no_gap_or_repeat(tmp_path):
    save_tensor(tmp_path / "dump", "Add-op1", [1])
    with started(tmp_path, heartbeat_seconds=0.01) as server:
        client, port = Client(server), server.settings.port
        dump = client.open(tmp_path / "dump")
        names = (event.data.name for event in client.events(type="watchpoint", patience=20))
        dump.add_watchpoint("has_nan", name="before")
        assert next(names) == "before"
    with started(tmp_path, port) as server:
        for name in "missed", "too":
            Client(server).dump(dump.id).add_watchpoint("has_nan", name=name)
        assert list(islice(names, 2)) == ["missed", "too"]
        names.close()


def test_events_give_up_on_what_retrying_cannot_cure(tmp_path):
    with started(tmp_path) as server:
        client = Client(server)
        with pytest.raises(CursorExpired):
            next(iter(client.events(10**9)))
        with pytest.raises(Unauthorized):
            next(iter(Client(server.url, "wrong").events(0)))
    with pytest.raises(Unavailable):
        next(iter(client.events(0, patience=0.1)))


def test_waiting_reports_progress_times_out_and_refuses_a_cancelled_job(tmp_path, monkeypatch, capsys):
    save_tensor(tmp_path / "dump", "Add-op1", [1])
    release = Event()
    monkeypatch.setattr("dumpscope.server.check", lambda run: release.wait(20))
    with started(tmp_path) as server:
        job, seen = Client(server).open(tmp_path / "dump").check(), []
        for progress in seen.append, None:
            with pytest.raises(TimeoutError):
                job.wait(0.01, progress=progress)
        assert (seen, capsys.readouterr().err) == ([job], "")
        monkeypatch.setenv("FORCE_COLOR", "1")
        monkeypatch.setenv("TERM", "xterm")
        with pytest.raises(TimeoutError):
            job.wait(0.01, progress=True)
        assert "Checking" in capsys.readouterr().err
        job.cancel()
        release.set()
        with pytest.raises(JobFailed, match="cancelled"):
            job.wait()

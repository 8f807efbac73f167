import os
import resource
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from benchmarks.kills import catalog_copy
from benchmarks.served import served
from benchmarks.training import Training, files_of
from tests.mounts import CAN_MOUNT, with_tmpfs

# Enough to queue a job, and too little to finish it.
ROOM = 200_000


@contextmanager
def nearly_full(process, state):
    if CAN_MOUNT:
        space = os.statvfs(state)
        (state / "ballast").write_bytes(bytes(space.f_bavail * space.f_frsize - ROOM))
        yield
        (state / "ballast").unlink()
    else:
        before = process.rlimit(resource.RLIMIT_FSIZE)
        process.rlimit(resource.RLIMIT_FSIZE, ((state / "catalog.sqlite-wal").stat().st_size + ROOM, before[1]))
        yield
        process.rlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.skipif(not psutil.LINUX, reason="only Linux lets a test limit another process's disk")
def test_a_full_disk_fails_the_job_and_harms_nothing(tmp_path):
    root, state = tmp_path / "root", tmp_path / "state"
    root.mkdir()
    state.mkdir()
    training = Training(root / "dump", nodes=1000, fault_share=0.5)
    with served([root], state, launcher=with_tmpfs(state, "32m") if CAN_MOUNT else ()) as server:
        api, state = server.api, Path(f"/proc/{server.process.pid}/root{state}")
        training.link(range(6))

        def fails_for_lack_of_room(start_job):
            with nearly_full(server.process, state):
                job = api.ended(start_job())
                assert job["state"] == "failed"
                assert "disk is full" in job["error"]
                refusals = (api.post(f"/dumps/{job['dump']}/checks", json={"watchpoints": []}) for _ in range(200))
                refusal = next(response for response in refusals if not response.is_success)
                assert refusal.status_code == 503
                assert "Free space in" in refusal.json()["detail"]
                assert len(api.all("/dumps")) == 1
            return job

        index = fails_for_lack_of_room(lambda: api.ok("POST", "/dumps", {"path": "dump"})["job"])
        dump = api.register(training.dump)
        api.watch(dump, "has_nan")
        check = fails_for_lack_of_room(lambda: api.ok("POST", f"/dumps/{dump}/checks"))

        again = api.run(f"/dumps/{dump}/checks")
        assert files_of(api.all(f"/jobs/{again['id']}/hits", limit=10_000)) == training.faults(range(6))
        assert [api.ended(job)["state"] for job in (index, check)] == ["failed", "failed"]
        server.process.suspend()  # so that the copy is of one moment
        with catalog_copy(state) as catalog:
            server.process.resume()
            assert catalog.execute("PRAGMA integrity_check").fetchall() == [("ok",)]

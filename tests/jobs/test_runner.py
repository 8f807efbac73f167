import subprocess
import sys
import threading
from contextlib import contextmanager

import numpy as np
import pytest

from tests.opening import on_open
from tests.serving import job_ended, receive_until, save_tensor, serving


@contextmanager
def hanging_on(word):
    """Opening a file with this word in its name hangs, until the block ends. Yields an event set by the first."""
    reached, released = threading.Event(), threading.Event()

    def hang(name):
        if word in name:
            reached.set()
            released.wait(60)

    with on_open(hang):
        try:
            yield reached
        finally:
            released.set()


@pytest.fixture
def dumps(tmp_path):
    save_tensor(tmp_path / "slow", "Add-op1", [np.nan])
    # Too large to share a batch with the first.
    save_tensor(tmp_path / "slow", "Hung-op1", np.full(32 << 20, np.nan, np.float16), iteration=1)
    save_tensor(tmp_path / "quick", "Add-op1", [np.nan])
    return tmp_path / "slow", tmp_path / "quick"


def start_check(api, path):
    dump = api.get("/dumps", params={"path": str(path)}).json()["items"][0]["id"]
    return api.ok("POST", f"/dumps/{dump}/checks", {"watchpoints": [api.watch(dump, "has_nan")]})


def test_hits_arrive_while_a_check_runs_and_it_holds_up_no_other(tmp_path, dumps):
    with serving([tmp_path], tmp_path / "state", workers=2) as api:
        slow, quick = map(api.register, dumps)
        with hanging_on("Hung"), api.socket(f"dump={slow}") as socket:
            job = start_check(api, dumps[0])
            receive_until(socket, lambda event: event["type"] == "hit")
            assert api.check(quick, "has_nan")[1]
            waited = api.ok("GET", f"/jobs/{job['id']}", wait=0.05)
            assert (waited["state"], waited["progress"]) == ("running", {"done": 1, "total": 2})
        assert api.ended(job)["result"]["hits"] == 2


def test_a_cancelled_job_ends_at_once_and_adds_nothing_later(tmp_path, dumps):
    with serving([tmp_path], tmp_path / "state", max_queued_jobs=1, workers=1) as api:
        slow, quick = map(api.register, dumps)
        with hanging_on("Hung") as reached:
            job = start_check(api, dumps[0])
            assert reached.wait(30)
            assert api.post(f"/dumps/{quick}/checks").status_code == 429
            assert api.ok("POST", f"/jobs/{job['id']}/cancel")["state"] == "cancelled"
            assert api.check(quick, "has_nan")[1]
        api.run(f"/dumps/{slow}/index")
        assert job_ended(api.all("/events", after=0, job=job["id"])[-1])


def test_the_watchdog_fails_a_hung_job_and_frees_the_queue(tmp_path, dumps):
    with serving([tmp_path], tmp_path / "state", workers=1) as api:
        for path in dumps:
            api.register(path)
        api.check(2, "has_nan")  # compiles the kernel, which is no stall
        save_tensor(dumps[1], "Add-op2", [np.nan])
        api.register(dumps[1])
    with serving([tmp_path], tmp_path / "state", workers=1, stall_seconds=1.5) as api, hanging_on("Hung") as reached:
        hung = start_check(api, dumps[0])
        assert reached.wait(30)
        behind = start_check(api, dumps[1])
        assert "made no progress" in api.ended(hung)["error"]
        assert api.ended(behind)["result"]["hits"] == 2


def test_a_check_refuses_a_dump_whose_indexing_was_cancelled(tmp_path, dumps):
    with serving([tmp_path], tmp_path / "state") as api, hanging_on("Hung") as reached:
        dump = api.ok("POST", "/dumps", {"path": str(dumps[0])})
        assert reached.wait(30)
        api.ok("POST", f"/jobs/{dump['job']}/cancel")
        assert "index it again" in api.ended(start_check(api, dumps[0]))["error"]


def test_debug_runs_all_work_on_one_thread(tmp_path, dumps):
    threads = set()
    with (
        serving([tmp_path], tmp_path / "state", debug=True) as api,
        on_open(lambda _: threads.add(threading.get_ident())),
    ):
        jobs = [api.ok("POST", "/dumps", {"path": str(path)})["job"] for path in dumps]
        jobs += [start_check(api, path)["id"] for path in dumps]
        assert [api.ended(job)["state"] for job in jobs] == ["succeeded"] * 4
        assert [event["job"] for event in api.all("/events", after=0) if job_ended(event)] == jobs
    assert len(threads) == 1


def test_the_default_worker_count_respects_the_cores_that_are_allowed():
    script = (
        "import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
        "from dumpscope import server, settings; print(server._workers(settings.Settings()).size)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "1\n"

import operator
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import wait
from pathlib import Path

import dask
import numpy as np
import pytest

import dumpscope
from dumpscope.errors import Invalid, Unavailable
from dumpscope.jobs.dask_executor import Cluster
from tests.jobs.dask_cluster import WITHOUT_DUMPSCOPE, dask_cluster
from tests.mounts import needs_mounts, with_tmpfs
from tests.serving import eventually, save_tensor, serving

PATIENCE = 60


@pytest.fixture(scope="module")
def staffed(tmp_path_factory):
    """Two workers of one thread each."""
    with dask_cluster(tmp_path_factory.mktemp("dask")) as cluster:
        for _ in range(2):
            cluster.start_worker()
        cluster.await_threads(2)
        yield cluster


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    """A scheduler whose workers each test brings."""
    with dask_cluster(tmp_path_factory.mktemp("dask")) as cluster:
        cluster.await_threads(0)
        yield cluster


def answers(api, path):
    dump = api.register(path)
    found = []
    for condition, parameters in ("general_overflow", {}), ("range", {"range_percentage_gt": 10}):
        limits = {"range_start_inclusive": 0, "range_end_inclusive": 1} if parameters else {}
        job, hits = api.check(dump, condition, **parameters, **limits)
        found += [job["coverage"], job["result"], hits]
    return [*found, api.all(f"/dumps/{dump}/tensors", include="summary"), api.all(f"/dumps/{dump}/problems")]


def test_results_are_those_of_threads(staffed, copy_of, tmp_path):
    path = copy_of("ms20-conv-2rank-fault")
    several_pieces = np.random.default_rng(0).random(17 << 20, np.float32)
    save_tensor(path, "Huge-op900", several_pieces, iteration=2)
    save_tensor(path, "Cut-op901", [1.0], iteration=2).write_bytes(b"no tensor at all")
    with serving([path], tmp_path / "threads") as api:
        expected = answers(api, path)
    with serving([path], tmp_path / "dask", scheduler=staffed.address) as api:
        assert answers(api, path) == expected
    assert "Log-op47" in expected[2][0]["tensor"]["node"]
    assert len(expected[-1]) == 1


def test_calls_run_on_the_workers_and_raise_their_own_errors(staffed):
    with Cluster(staffed.address, PATIENCE) as cluster:
        assert cluster.size == 2
        assert cluster.submit(os.getpid).result() != os.getpid()
        with pytest.raises(ZeroDivisionError):
            cluster.submit(operator.truediv, 1, 0).result()


def test_dask_does_not_look_into_arguments(staffed):
    looks_like_a_task = [(len, "abc"), {"key": (abs, -1)}]
    with Cluster(staffed.address, PATIENCE) as cluster:
        assert cluster.submit(list, looks_like_a_task).result() == looks_like_a_task


def test_tasks_leave_nothing_on_the_scheduler(staffed):
    def kept(dask_scheduler):
        spans = dask_scheduler.extensions["spans"].spans.values()
        notes = sum(len(span.groups) + len((span.metadata or {}).get("collections", ())) for span in spans)
        return len(dask_scheduler.tasks), len(dask_scheduler.task_prefixes), len(spans), notes

    def work():
        for _ in range(5):
            wait([cluster.submit(abs, -1), cluster.submit(abs, "an error")])
            eventually(lambda: client.run_on_scheduler(kept)[0] == 1)
        return client.run_on_scheduler(kept)

    with Cluster(staffed.address, PATIENCE) as cluster, staffed.client() as client:
        assert work() == work()


def test_hung_calls_count_as_running_and_give_their_threads_back(staffed, tmp_path):
    os.mkfifo(tmp_path / "hung")
    with Cluster(staffed.address, PATIENCE) as cluster, staffed.client() as client:
        hung = [cluster.submit(Path.read_bytes, tmp_path / "hung") for _ in range(2)]
        eventually(lambda: all(client.run(lambda dask_worker: dask_worker.state.executing_count).values()))
        queued = cluster.submit(abs, -1)
        assert not wait([queued], 0.5).done
        assert [future.running() for future in (*hung, queued)] == [True, True, False]
        for future in hung:
            cluster.abandon(future)
        assert queued.result(60) == 1


def test_a_killed_worker_costs_only_time(staffed, tmp_path):
    # The first worker to get here is killed by its own call.
    once = "if mkdir once; then kill -9 $PPID; fi"
    with Cluster(staffed.address, PATIENCE) as cluster:
        futures = [cluster.submit(subprocess.call, once, shell=True, cwd=tmp_path)]
        futures += [cluster.submit(abs, -number) for number in range(1, 9)]
        assert [future.result(60) for future in futures] == list(range(9))
        eventually(lambda: cluster.size == 1)
        staffed.start_worker()
        eventually(lambda: cluster.size == 2)


def test_a_cluster_without_workers_fails_its_calls(bare):
    bare.await_threads(0)
    with Cluster(bare.address, patience_seconds=2) as cluster:
        future = cluster.submit(abs, -1)
        assert not future.running()
        with pytest.raises(Unavailable, match="no workers for 2 seconds"):
            future.result(60)


def test_a_call_that_kills_every_worker(bare):
    with bare.only_worker(), bare.client() as client, Cluster(bare.address, PATIENCE) as cluster:
        client.run_on_scheduler(lambda dask_scheduler: setattr(dask_scheduler, "allowed_failures", 0))
        with pytest.raises(Unavailable, match="workers died in turn"):
            cluster.submit(os._exit, 1).result(60)


def test_a_worker_without_dumpscope(bare):
    with (
        bare.only_worker(prelude=WITHOUT_DUMPSCOPE),
        Cluster(bare.address, PATIENCE) as cluster,
        pytest.raises(Unavailable, match="lacks Dumpscope"),
    ):
        cluster.submit(abs, -1).result(60)


def test_a_worker_of_another_version(bare, tmp_path):
    shutil.copytree(Path(dumpscope.__file__).parent, tmp_path / "dumpscope")
    (tmp_path / "dumpscope-99.dist-info").mkdir()
    (tmp_path / "dumpscope-99.dist-info/METADATA").write_text("Name: dumpscope\nVersion: 99\n")
    with (
        bare.only_worker(prelude=f"import sys; sys.path.insert(0, {str(tmp_path)!r})"),
        Cluster(bare.address, PATIENCE) as cluster,
        pytest.raises(Unavailable, match=r"has Dumpscope 99 .*, and the server has \d"),
    ):
        cluster.submit(abs, -1).result(60)


@needs_mounts
def test_a_worker_that_cannot_see_the_dump(bare, copy_of, tmp_path):
    path = copy_of("ms20-conv-fault")
    with (
        bare.only_worker(launcher=with_tmpfs(path.parent, "1m")),
        serving([path.parent], tmp_path / "state", scheduler=bare.address) as api,
    ):
        job = api.ended(api.ok("POST", "/dumps", {"path": str(path)})["job"])
    assert job["state"] == "failed"
    assert f"cannot see {path}" in job["error"]


def test_a_lost_scheduler_fails_calls_until_it_is_back(bare):
    with Cluster(bare.address, PATIENCE) as cluster:
        with bare.only_worker():
            assert cluster.submit(abs, -1).result(60) == 1
            under_way = cluster.submit(time.sleep, 100)
            assert not wait([under_way], 0.3).done
            bare.scheduler.kill()
            with pytest.raises(Unavailable, match=f"scheduler at {bare.address} was lost"):
                under_way.result(60)
        bare.start_scheduler()
        with bare.only_worker():
            assert cluster.submit(abs, -2).result(60) == 2


def test_a_scheduler_that_cannot_be_reached(tmp_path):
    with dask_cluster(tmp_path) as ended:
        pass
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "0.3s"}),
        pytest.raises(Unavailable, match=f"{ended.address} cannot be reached"),
    ):
        Cluster(ended.address, PATIENCE)


def test_a_malformed_address():
    with pytest.raises(Invalid, match="Write tcp://HOST:PORT"):
        Cluster("carrier-pigeon://127.0.0.1:1", PATIENCE)


def test_the_extra_is_missing():
    program = "import sys; sys.modules['distributed'] = None; from dumpscope.jobs.dask_executor import Cluster"
    said = subprocess.run([sys.executable, "-c", f"{program}; Cluster('', 1)"], capture_output=True, text=True).stderr
    assert "Unavailable: A scheduler needs Dask" in said
    assert "[cluster]" in said

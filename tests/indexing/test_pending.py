"""Checks and diagnoses index iterations as they come to them, and answer before the rest is read."""

import json
import threading

import pytest

from benchmarks import transformer_dump
from benchmarks.transformer_dump import Run
from dumpscope import cli
from dumpscope.formats.msprobe import adapter
from dumpscope.indexing import freshness, indexer, scan_tasks
from tests.serving import eventually, receive_until, save_tensor, serving

RUN = Run(150, ranks=2, steps=40, fault_step=1)


@pytest.fixture
def path(tmp_path):
    transformer_dump.write(tmp_path / "dump", RUN)
    return tmp_path / "dump"


@pytest.fixture
def server(path, tmp_path):
    with serving([path], tmp_path / "state", workers=2) as api:
        yield api


@pytest.fixture
def last_step_hangs(monkeypatch):
    release, read = threading.Event(), adapter.read_folder

    def slowly(files, folder):
        if folder.iteration == RUN.steps - 1:
            release.wait(60)
        return read(files, folder)

    monkeypatch.setattr(adapter, "read_folder", slowly)
    yield release
    release.set()


def origin_of(job):
    origin = job["result"]["origin"]
    return origin["node"], origin["iteration"], origin["rank"]


def test_a_diagnosis_of_a_lazy_dump_indexes_little_beyond_the_origin(server, path):
    dump = server.register(path, lazy=True)
    assert server.ok("GET", f"/dumps/{dump}")["iterations"] == []
    job = server.run(f"/dumps/{dump}/diagnoses")
    assert (origin_of(job), job["steps"], job["reasons"][1:]) == ((RUN.origin, 1, 1), {"done": 4, "total": 4}, [])
    described = server.ok("GET", f"/dumps/{dump}")
    assert (described["iterations"][-1] <= 2, described["indexed"]) == (True, False)

    server.run(f"/dumps/{dump}/index")
    described = server.ok("GET", f"/dumps/{dump}")
    assert (described["counts"]["tensors"], described["indexed"]) == (RUN.tensors, True)
    assert [described["health"][key] for key in ("verdict", "job", "stale")] == ["fault", job["id"], False]


def test_a_lazy_dump_is_not_clean_until_all_of_it_is_read(tmp_path):
    path = tmp_path / "dump"
    transformer_dump.write(path, Run(150, ranks=2, steps=12))
    (path / "step11/rank1/dump.json").write_text("{")
    with serving([path], tmp_path / "state", workers=2) as api:
        for route in "diagnoses", "checks":
            dump = api.register(path, lazy=True)
            job = api.run(f"/dumps/{dump}/{route}")
            assert (job["verdict"], job["coverage"]["unreadable"], job["stale"]) == ("incomplete", 1, False)
            assert "step11/rank1/dump.json" in job["reasons"][0]
            api.ok("DELETE", f"/dumps/{dump}")


def test_a_selected_node_that_only_a_later_iteration_has_is_found(tmp_path):
    path = tmp_path / "dump"
    transformer_dump.write(path, Run(150, ranks=1, steps=12))
    late = {"output": [{"type": "torch.Tensor", "dtype": "torch.float32", "shape": [2], "Max": "nan", "Min": "nan"}]}
    (path / "step11/rank0/dump.json").write_text(json.dumps({"data": {"Torch.late.0.forward": late}}))
    with serving([path], tmp_path / "state", workers=2) as api:
        dump = api.register(path, lazy=True)
        job, hits = api.check(dump, "has_nan", [{"node": "*late*"}])
        assert (len(hits), job["result"]["unmatched"]) == (1, [])
        api.ok("DELETE", f"/dumps/{dump}")
        job = api.run(f"/dumps/{api.register(path, lazy=True)}/diagnoses", {"select": {"node": "*late*"}})
        assert origin_of(job) == ("Torch.late.0.forward", 11, 0)


@pytest.fixture
def one_folder_a_task(monkeypatch):
    monkeypatch.setattr("dumpscope.indexing.folder_reader.LARGE_PARSE_BYTES", 1)


@pytest.mark.usefixtures("one_folder_a_task")
def test_answers_come_while_the_index_job_runs(server, path, last_step_hangs):
    with server.socket() as socket:
        dump = server.ok("POST", "/dumps", {"path": str(path)})
        diagnosis = server.ok("POST", f"/dumps/{dump['id']}/diagnoses")
        server.watch(dump["id"], "has_nan")
        check = server.ok("POST", f"/dumps/{dump['id']}/checks")
        assert origin_of(server.succeeded(diagnosis)) == (RUN.origin, 1, 1)
        receive_until(socket, lambda event: event["type"] == "hit")
        running = receive_until(socket, lambda event: event["type"] == "job" and event["data"]["seconds_left"])[-1][
            "data"
        ]
    assert 0 < running["steps"]["done"] < running["steps"]["total"] == 80
    assert [server.ok("GET", f"/jobs/{job}")["state"] for job in (dump["job"], check["id"])] == ["running"] * 2
    last_step_hangs.set()
    assert server.succeeded(dump["job"])["result"]["added"] == RUN.tensors
    done = server.succeeded(check)
    assert (done["steps"], done["seconds_left"], done["stale"]) == ({"done": 80, "total": 80}, None, False)


def test_a_run_that_was_written_again_is_read_in_order_and_then_whole(server, path, monkeypatch, tmp_path):
    monkeypatch.setattr(indexer, "LARGE_PARSE_BYTES", 1)
    dump = server.register(path)
    before = server.run(f"/dumps/{dump}/diagnoses")
    path.rename(tmp_path / "earlier")
    again = Run(150, ranks=2, steps=40, fault_step=0)
    transformer_dump.write(path, again)
    job = server.run(f"/dumps/{dump}/diagnoses")
    assert (origin_of(job), server.ok("GET", f"/jobs/{before['id']}")["stale"]) == ((again.origin, 0, 1), True)
    rest = server.succeeded(server.ok("GET", f"/dumps/{dump}", refresh=False)["job"])
    assert (rest["id"] > job["id"], server.ok("GET", f"/jobs/{job['id']}")["stale"]) == (True, False)
    assert all(step["nan"] for step in server.all(f"/dumps/{dump}/overview"))


def test_a_slow_dump_is_indexed_ahead_only_while_the_walk_goes_on(server, path, monkeypatch):
    monkeypatch.setattr(freshness, "_WINDOW_SECONDS", 0)
    threads, read = {}, indexer.Indexer.read

    def noting(self, folders):
        threads.setdefault(folders[0].iteration, set()).add(threading.current_thread().name)
        return read(self, folders)

    monkeypatch.setattr(indexer.Indexer, "read", noting)
    dump = server.register(path, lazy=True)
    assert origin_of(server.run(f"/dumps/{dump}/diagnoses")) == (RUN.origin, 1, 1)
    assert (server.ok("GET", f"/dumps/{dump}")["iterations"], "dumpscope-index-ahead" in threads[1]) == ([0, 1], True)
    job, _ = server.check(dump, "has_nan")
    assert (job["steps"]["done"], server.ok("GET", f"/dumps/{dump}")["counts"]["tensors"]) == (80, RUN.tensors)


def test_a_check_beside_the_index_job_does_not_have_folders_listed_over_and_over(api, tmp_path, monkeypatch):
    count, surveyed, survey = 1500, [], scan_tasks.survey
    for iteration in range(count):
        save_tensor(tmp_path, "Add-op1", [1], iteration)

    def counting(files, name, folders, *rest):
        surveyed.extend(folders)
        return survey(files, name, folders, *rest)

    monkeypatch.setattr(scan_tasks, "survey", counting)
    dump = api.ok("POST", "/dumps", {"path": str(tmp_path)})["id"]
    assert api.run(f"/dumps/{dump}/checks", {})["coverage"]["checked"] == count
    assert count <= len(surveyed) < 5 * count


def test_a_remote_diagnosis_starts_while_the_server_still_indexes(tmp_path, monkeypatch):
    (path := tmp_path / "root/dump").parent.mkdir()
    read = adapter.read_folder
    with serving([path.parent], tmp_path / "state", workers=2) as api:

        def kinds():
            return sorted(job["kind"] for job in api.all("/jobs"))

        def once_diagnosing(files, folder):
            eventually(lambda: "diagnose" in kinds())
            return read(files, folder)

        monkeypatch.setattr(adapter, "read_folder", once_diagnosing)
        transformer_dump.write(path, Run(150, ranks=1, steps=2, fault_step=0))
        api.ok("POST", "/dumps", {"path": str(path)})
        assert cli.run(["diagnose", str(path), "--server", api.url, "--token", api.token]) == 1
        assert kinds() == ["diagnose", "index"]

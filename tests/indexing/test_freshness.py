"""A verdict that is marked current is about the files as they are."""

import os
import random
import shutil
from contextlib import ExitStack

import numpy as np
import pytest

from tests.serving import receive_until, save_tensor, serving


def diagnosed(api, dump):
    return api.run(f"/dumps/{dump}/diagnoses")


def health(api, dump):
    found = api.ok("GET", f"/dumps/{dump}")["health"]
    return found["verdict"], "stale" if found["stale"] else "current"


@pytest.fixture
def run(api, tmp_path):
    """A dump that was found clean."""
    file = save_tensor(tmp_path / "run", "Add-op1", [1, 2])
    dump = api.register(tmp_path / "run")
    assert api.ok("GET", f"/dumps/{dump}")["health"] == {"verdict": "unchecked", "job": None, "stale": False}
    job = diagnosed(api, dump)
    described = api.ok("GET", f"/dumps/{dump}")
    assert described["health"] == {"verdict": "clean", "job": job["id"], "stale": False}
    assert (job["version"], job["selections"]) == (described["version"], [])
    return dump, tmp_path / "run", file


def test_a_replaced_file_is_noticed_in_a_dump_of_any_size(api, tmp_path):
    first = save_tensor(tmp_path, "Add-op0", [1])
    for number in range(1, 10_500):
        os.link(first, first.with_name(first.name.replace("op0", f"op{number}")))
    last = save_tensor(tmp_path, "Mul-op0", [1], iteration=1)
    dump = api.register(tmp_path)
    assert api.check(dump, "has_nan")[0]["verdict"] == "clean"
    np.save(last, [np.nan])
    assert api.run(f"/dumps/{dump}/checks")["verdict"] == "fault"


def test_new_iterations_are_read_without_indexing_again(api, run):
    dump, path, _ = run
    save_tensor(path, "Add-op1", [np.nan], iteration=1)
    assert diagnosed(api, dump)["result"]["origin"]["iteration"] == 1


def test_a_clean_dump_gains_an_unusable_file(api, run):
    dump, path, _ = run
    save_tensor(path, "Add-op2", [1]).write_bytes(b"")
    assert health(api, dump) == ("clean", "stale")
    assert diagnosed(api, dump)["verdict"] == "incomplete"
    assert health(api, dump) == ("incomplete", "current")


def test_a_fixed_run_is_out_of_date_and_then_clean(api, run):
    dump, _, file = run
    np.save(file, [np.nan])
    diagnosed(api, dump)
    assert health(api, dump) == ("fault", "current")
    np.save(file, [1.0])
    assert health(api, dump) == ("fault", "stale")
    diagnosed(api, dump)
    assert health(api, dump) == ("clean", "current")


@pytest.mark.parametrize("sample", ["ms20-conv-fault", "ms20-names", "probe-tensor-mix-fault", "probe-stats-l1-fault"])
@pytest.mark.parametrize("select", [None, {"iterations": "0-1"}])
def test_the_version_moves_only_with_the_contents(api, copy_of, sample, select):
    path = copy_of(sample)
    dump = api.register(path, select=select)
    job, problems = diagnosed(api, dump), api.all(f"/dumps/{dump}/problems")
    for folder in [each for each in path.rglob("*") if each.is_dir()]:
        (folder / "train.log").write_text("no tensor")
    for _ in range(19):
        api.run(f"/dumps/{dump}/index")
    assert api.ok("GET", f"/dumps/{dump}")["version"] == job["version"]
    assert (health(api, dump)[1], api.all(f"/dumps/{dump}/problems")) == ("current", problems)


def test_only_a_job_about_the_whole_dump_sets_its_health(api, run):
    dump, path, _ = run
    save_tensor(path, "Add-op1", [np.nan], iteration=1)
    diagnosed(api, dump)
    narrow = api.run(f"/dumps/{dump}/diagnoses", {"select": {"iterations": 0}})
    assert (narrow["verdict"], [each["iterations"] for each in narrow["selections"]]) == ("clean", [0])
    assert api.check(dump, "has_inf")[0]["verdict"] == "clean"
    assert health(api, dump) == ("fault", "current")


def test_a_tensor_is_described_as_its_file_is_now(api, run):
    dump, _, file = run
    address = f"/tensors/{api.all(f'/dumps/{dump}/tensors')[0]['id']}"
    before = api.get(address, params={"include": "summary"})
    np.save(file, [[7.0, 8.0, 9.0]])
    after = api.get(address, params={"include": "summary"})
    assert (before.json()["summary"]["max"], after.json()["summary"], after.json()["shape"]) == (2, None, [1, 3])
    assert before.headers["etag"] != after.headers["etag"]


def test_a_moved_dump_says_so_and_keeps_its_results(api, run):
    dump, path, _ = run
    _, hits = api.check(dump, "max_gt", param=0)
    tensors = api.all(f"/dumps/{dump}/tensors", include="summary")
    path.rename(path.with_name("moved"))
    assert health(api, dump) == ("clean", "stale")
    jobs = [api.ended(api.ok("POST", f"/dumps/{dump}/{kind}")) for kind in ("index", "diagnoses", "checks")]
    said = [job["error"] for job in jobs] + [problem["reason"] for problem in api.all(f"/dumps/{dump}/problems")]
    said.append(api.get(f"/tensors/{tensors[0]['id']}/data").json()["detail"])
    assert [f"directory {path} no longer exists" in each for each in said] == [True] * 5
    assert (api.all(f"/dumps/{dump}/tensors", include="summary"), api.all(f"/dumps/{dump}/hits")) == (tensors, hits)
    path.with_name("moved").rename(path)
    assert (diagnosed(api, dump)["verdict"], api.all(f"/dumps/{dump}/problems")) == ("clean", [])


def test_a_cut_file_of_a_growing_dump_is_pending_and_then_a_problem(tmp_path):
    path = save_tensor(tmp_path / "run", "Add-op1", [1]).parents[4]
    with serving([tmp_path], tmp_path / "state", poll_seconds=0.05, settle_seconds=2) as api:
        dump = api.register(path, follow=True)
        with api.socket("type=dump") as socket:
            save_tensor(path, "Add-op2", [1]).write_bytes(b"\x93NUM")
            pending = receive_until(socket, lambda event: event["data"]["pending_files"])[-1]["data"]
            assert pending["counts"]["problems"] == 0
            assert [each["pending"] for each in api.all(f"/dumps/{dump}/problems", pending=True)] == [True]
            assert diagnosed(api, dump)["verdict"] == "incomplete"
            # The folder keeps changing meanwhile, which must not start the wait again.
            for number in range(3, 1000):
                save_tensor(path, f"Add-op{number}", [1])
                if (latest := receive_until(socket, lambda event: True)[-1]["data"])["counts"]["problems"]:
                    break
        assert (latest["counts"]["problems"], latest["pending_files"]) == (1, 0)


def test_a_problem_that_matures_in_a_quiet_dump_is_announced(tmp_path):
    save_tensor(tmp_path / "run", "Add-op1", [1]).write_bytes(b"")
    with serving([tmp_path], tmp_path / "state", poll_seconds=0.05, settle_seconds=1) as api, api.socket() as socket:
        api.register(tmp_path / "run", follow=True)
        assert receive_until(socket, lambda event: event["type"] == "dump" and event["data"]["counts"]["problems"])


def mindspore_file(path, choose):
    step, rank, node = choose.randrange(3), choose.randrange(2), choose.randrange(2)
    return path / f"rank_{rank}/Net/0/{step}/Add.Add-op{node}.0.0.{node}.output.0.DefaultFormat.npy"


def plain_file(path, choose):
    return path / f"step_{choose.randrange(3)}/rank{choose.randrange(2)}/{choose.choice('ab')}.npy"


def write(file, value):
    file.parent.mkdir(parents=True, exist_ok=True)
    np.save(file, np.float32([value]))


@pytest.mark.parametrize("any_file", [mindspore_file, plain_file])
@pytest.mark.parametrize("seed", range(2))
def test_a_current_verdict_is_that_of_a_fresh_server(tmp_path, any_file, seed):
    choose, path, compared = random.Random(seed), tmp_path / "run", []
    for _ in range(60):
        write(any_file(path, choose), 1)
    # Whatever is deleted, this keeps the directory a dump of its format.
    save_tensor(path, "w", [1]) if any_file is mindspore_file else write(path / "step_0/rank0/w.npy", 1)
    with ExitStack() as running, serving([path], tmp_path / "other") as other:
        api = running.enter_context(serving([path], tmp_path / "state"))
        dump, damaged = api.register(path), []
        for _ in range(40):
            file = any_file(path, choose)
            match choose.choice(["nan", "cut", "delete", "empty", "mend", "mend", "mend", "index", "restart", "none"]):
                case "nan":
                    write(file, np.nan)
                case "cut" if file.exists():
                    os.truncate(file, choose.randrange(file.stat().st_size + 1))
                case "delete":
                    file.unlink(missing_ok=True)
                case "empty" if file.parent.exists() and not any(file.parent.glob("*w.*")):
                    shutil.rmtree(file.parent)
                case "mend":
                    for each in damaged:
                        write(each, 2)
                case "index":
                    api.run(f"/dumps/{dump}/index")
                case "restart":
                    running.close()
                    api = running.enter_context(serving([path], tmp_path / "state"))
            damaged = [*damaged, file]
            if choose.random() < 0.6:
                api.run(f"/dumps/{dump}/{choose.choice(['diagnoses', 'checks'])}")
            verdict, state = health(api, dump)
            if state == "current" and verdict != "unchecked":
                fresh = other.register(path)
                compared.append((verdict, diagnosed(other, fresh)["verdict"]))
                other.ok("DELETE", f"/dumps/{fresh}")
    assert [ours for ours, _ in compared] == [fresh for _, fresh in compared]
    assert len(compared) > 15
    assert len(set(compared)) > 1

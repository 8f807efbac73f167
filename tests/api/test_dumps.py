import json
import os

import pytest

from tests.serving import save_tensor, serving


def test_every_sample_agrees_with_its_truth(api, samples):
    for name, truth in json.loads((samples / "truth.json").read_text()).items():
        dump = api.ok("GET", f"/dumps/{api.register(samples / name)}")
        assert dump["iterations"] == truth["steps"], name
        assert dump["ranks"] == truth["ranks"], name
        assert dump["counts"]["tensors"] - dump["counts"]["statistics_only"] == truth["tensor_files"], name


def test_a_known_path_answers_200_with_the_same_dump(api, copy_of):
    path = copy_of("ms20-conv-rerun")
    first = api.post("/dumps", json={"path": str(path), "name": "first"})
    again = api.post("/dumps", json={"path": f"{path}/../{path.name}/"})
    assert (first.status_code, again.status_code) == (201, 200)
    assert (again.json()["id"], again.json()["name"]) == (first.json()["id"], "first")
    assert again.json()["job"] > first.json()["job"]


def test_serving_finds_the_dumps_below_a_root(copy_of, tmp_path):
    paths = {str(copy_of(name)) for name in ("ms20-names", "probe-stats-l1-fault", "ms12-bin-constructed")}
    with serving([tmp_path / "root"], tmp_path / "state", discover=True) as api:
        assert {dump["path"] for dump in api.all("/dumps", limit=2)} == paths
        assert api.post("/dumps", json={"path": "ms20-names"}).status_code == 200


def test_a_path_too_deep_names_the_one_that_was_meant(api, copy_of):
    path = copy_of("ms20-conv-rerun")
    refusal = api.post("/dumps", json={"path": str(path / "rank_0")})
    assert refusal.status_code == 422
    assert f"{path};" in refusal.json()["detail"]
    assert api.ok("POST", "/dumps", {"path": str(path.parent)})["path"] == str(path)


def test_nothing_outside_the_roots_is_registered_or_read(tmp_path):
    secret = save_tensor(tmp_path / "outside", "Add-op1", [7])
    inside = save_tensor(tmp_path / "root/dump", "Add-op2", [1])
    (tmp_path / "root/link").symlink_to(tmp_path / "outside")
    (inside.parent / secret.name).symlink_to(secret)
    os.mkfifo(inside.parent / secret.name.replace("op1", "op3"))
    with serving([tmp_path / "root"], tmp_path / "state") as api:
        for path in tmp_path / "outside", tmp_path / "root/link", "../outside", tmp_path / "nowhere":
            assert api.post("/dumps", json={"path": str(path)}).status_code == 403
        dump = api.register(tmp_path / "root/dump")
        (tensor,) = api.all(f"/dumps/{dump}/tensors")
        reasons = " ".join(problem["reason"] for problem in api.all(f"/dumps/{dump}/problems"))
        assert "outside the roots" in reasons
        assert "not a regular file" in reasons
        inside.unlink()
        inside.symlink_to(secret)
        assert "outside the roots" in api.get(f"/tensors/{tensor['id']}/data").json()["detail"]


def test_a_registration_can_be_narrowed_and_widened(api, copy_of):
    dump = api.register(copy_of("ms20-conv-2rank-fault"), select={"iterations": "2-3", "ranks": [1], "node": "Log-*"})
    narrow = api.all(f"/dumps/{dump}/tensors")
    assert [(tensor["iteration"], tensor["rank"], tensor["op_type"]) for tensor in narrow] == [
        (2, 1, "Log"),
        (3, 1, "Log"),
    ]
    api.ended(api.ok("PATCH", f"/dumps/{dump}", {"select": None})["job"])
    wide = api.all(f"/dumps/{dump}/tensors")
    assert len(wide) == 290
    assert all(tensor in wide for tensor in narrow)


def test_deleting_forgets_everything_and_removes_no_file(api, copy_of):
    path = copy_of("ms20-conv-rerun")
    files = sorted(path.rglob("*"))
    dump = api.register(path)
    job, hits = api.check(dump, "general_overflow")
    api.ok("DELETE", f"/dumps/{dump}")
    tensor = hits[0]["tensor"]
    for route in (
        f"/dumps/{dump}",
        f"/jobs/{job['id']}",
        f"/tensors/{tensor['id']}",
        f"/watchpoints/{hits[0]['watchpoint']}",
    ):
        assert api.get(route).status_code == 404
    assert sorted(path.rglob("*")) == files
    assert api.register(path) > dump


@pytest.mark.parametrize(
    ("on_error", "state", "listed"), [("report", "succeeded", 1), ("skip", "succeeded", 0), ("fail", "failed", 1)]
)
def test_on_error_decides_what_a_bad_file_does(api, tmp_path, on_error, state, listed):
    save_tensor(tmp_path, "Add-op1", [1])
    save_tensor(tmp_path, "Add-op2", [1]).write_bytes(b"\x93NUM")
    dump = api.ok("POST", "/dumps", {"path": str(tmp_path), "on_error": on_error})
    assert api.ended(dump["job"])["state"] == state
    assert len(api.all(f"/dumps/{dump['id']}/problems")) == listed
    api.watch(dump["id"], "has_nan")
    check = api.ended(api.ok("POST", f"/dumps/{dump['id']}/checks", {"on_error": on_error}))
    assert check["state"] == state
    if on_error == "fail":
        assert "Add-op2" in check["error"]
    else:
        assert (check["coverage"]["checked"], check["coverage"]["unreadable"]) == (1, 1)

import csv
import io
import threading
from pathlib import Path

import numpy as np
import pytest

from benchmarks import transformer_dump
from benchmarks.transformer_dump import Run
from dumpscope.comparison import pair_queries
from tests.comparison.runs import blamed, compared, pairs, save_plain, started
from tests.opening import on_first_open, on_open, opened_files
from tests.serving import save_tensor, serving

ONES = np.ones(4, np.float32)


def test_renumbered_operations_pair_by_order_and_not_by_name(api, tmp_path):
    for side, first in ("left", 1), ("right", 2):
        for place in range(3):
            save_tensor(tmp_path / side, f"Add-op{first + place}", [place], timestamp=place + 1)
    job = compared(api, tmp_path / "left", tmp_path / "right")
    found = [(pair["node"], pair["right"]["node"], pair["status"], pair["paired_by"]) for pair in pairs(api, job)]
    assert found == [(f"Add-op{n}", f"Add-op{n + 1}", "identical", "order") for n in (1, 2, 3)]


def test_mapping_unmatched_and_shapes(api, tmp_path):
    left = save_plain(tmp_path / "l", {"enc.fc": ONES, "a": ONES * 2, "b": ONES, "flat": ONES, "extra": ONES})
    right = save_plain(tmp_path / "r", {"net.fc": ONES, "b": ONES * 2, "flat": ONES[:3]})
    job = compared(api, left, right, mapping={"enc": "net", "a": "b", "typo": "b"})
    assert {pair["node"]: (pair["status"], pair["paired_by"]) for pair in pairs(api, job)} == {
        "enc.fc": ("identical", "mapping"),
        "a": ("identical", "mapping"),
        "b": ("left_only", None),
        "extra": ("left_only", None),
        "flat": ("shape_mismatch", "name"),
    }
    assert (job["result"]["matched"], job["result"]["unmatched"], job["coverage"]["checked"]) == (3, 2, 2)
    assert "'typo'" in job["result"]["notes"][-1]


@pytest.mark.parametrize(("parts_at", "iteration"), [(2, 2), (4, None)])
def test_a_final_model_is_compared_after_the_checkpoints(api, tmp_path, parts_at, iteration):
    for step, folder in enumerate(["step_1", "step_2", "step_3", ""], 1):
        save_plain(tmp_path / "l" / folder, {"fc.weight": ONES * (1 + (step >= parts_at))})
        save_plain(tmp_path / "r" / folder, {"fc.weight": ONES})
    assert blamed(compared(api, tmp_path / "l", tmp_path / "r")) == ("parameter", "fc.weight", iteration)


def test_pairing_nothing_is_an_error(api, tmp_path):
    left, right = (save_plain(tmp_path / name, {name: ONES}) for name in "ab")
    job = api.ended(started(api, left, right))
    assert (job["state"], len(pairs(api, job))) == ("failed", 2)
    assert "give a mapping" in job["error"]
    assert "the right has iteration 0 on rank 0" in api.ended(started(api, left, (left, {"rank": 3})))["error"]


def test_the_suggested_mapping_reads_only_tensors_that_could_pair(api, tmp_path):
    left = save_plain(tmp_path / "l", {"x": ONES, "old": ONES, "head": ONES[:3]})
    right = save_plain(tmp_path / "r", {"x": ONES, "new": ONES, "tail": ONES[:2]})
    request = {"left": {"dump": api.register(left)}, "right": {"dump": api.register(right)}}
    with opened_files() as names:
        job = api.run("/comparisons", request)
    assert job["result"]["suggested_mapping"] == {"old": "new"}
    assert {Path(name).stem for name in names} == {"x", "old", "new"}


def test_bad_requests(api, tmp_path):
    dump = api.register(save_plain(tmp_path, {"x": ONES}))
    sides = {"left": {"dump": dump}, "right": {"dump": dump}}
    assert api.post("/comparisons", json=sides | {"right": {"dump": 10**9}}).status_code == 404
    assert api.post("/comparisons", json=sides | {"tolerance": "NaN"}).status_code == 422
    assert api.get(f"/jobs/{api.ok('GET', f'/dumps/{dump}')['job']}/pairs").status_code == 409


@pytest.fixture(scope="module")
def assorted(api, tmp_path_factory):
    folder = tmp_path_factory.mktemp("assorted")
    values = {"=1+1": 3, "-x": 3, "a,é": 1, "nan": np.nan, "same": 1, "zero": 1, "zero2": 2, "lone": 1}
    left = save_plain(folder / "l", {name: ONES * value for name, value in values.items()})
    right = save_plain(folder / "r", {name: ONES * ("zero" not in name) for name in values if name != "lone"})
    return compared(api, left, right)


@pytest.mark.parametrize(
    ("order", "errors"),
    [("asc", [0, 0, 2, 2, *["Infinity"] * 3]), ("desc", [*["Infinity"] * 3, 2, 2, 0, 0])],
)
def test_sorted_pages_keep_ties_infinities_and_unknowns(api, assorted, order, errors):
    found = pairs(api, assorted, sort="rel_l2_error", order=order, limit=1)
    # A NaN that meets a number counts as the largest error.
    assert ["Infinity" if each["node"] == "nan" else each["metrics"]["rel_l2_error"] for each in found[:7]] == errors
    assert found[7]["node"] == "lone"
    assert len({pair["id"] for pair in found}) == len(found) == 8


def test_filters_and_csv(api, assorted):
    assert {pair["node"] for pair in pairs(api, assorted, status="identical", iteration=0)} == {"a,é", "same"}
    assert pairs(api, assorted, rank=1) == []
    response = api.get(f"/jobs/{assorted['id']}/pairs", params={"format": "csv", "limit": 1})
    rows = {row["node"]: row for row in csv.DictReader(io.StringIO(response.content.decode("utf-8-sig")))}
    assert rows.keys() == {"'=1+1", "'-x", "a,é", "nan", "same", "zero", "zero2", "lone"}
    assert (rows["'=1+1"]["right_node"], rows["'=1+1"]["max_abs_error"]) == ("'=1+1", "2.0")


def test_other_verdict_settings_read_nothing(api, tmp_path):
    left, right = save_plain(tmp_path / "l", {"x": ONES * 1.5}), save_plain(tmp_path / "r", {"x": ONES})
    job = compared(api, left, right)
    with opened_files() as names:
        again = api.run("/comparisons", job["request"] | {"tolerance": 0.5})
    assert (blamed(job), blamed(again), names) == (("operation", "x", 0), None, [])


def test_lost_and_replaced_files(api, tmp_path):
    left, right = (save_plain(tmp_path / name, {"lost": ONES, "replaced": ONES}) for name in "lr")
    request = {"left": {"dump": api.register(left)}, "right": {"dump": api.register(right)}}
    with on_first_open("lost", (right / "lost.npy").unlink):
        failed = api.ended(api.ok("POST", "/comparisons", request | {"on_error": "fail", "select": {"node": "lost"}}))
    assert "lost.npy cannot be read" in failed["error"]
    api.register(save_plain(right, {"lost": ONES}))
    api.register(save_plain(left, {"replaced": ONES * 2}))
    with on_first_open("lost", (right / "lost.npy").unlink):
        job = api.run("/comparisons", request)
    assert job["verdict"] == "fault"
    lost, replaced = pairs(api, job)
    assert (lost["status"], job["coverage"]["unreadable"]) == ("unreadable", 1)
    assert "lost.npy on the right" in lost["note"]
    assert replaced["metrics"]["max_abs_error"] == 1


def test_a_file_that_indexing_refused_is_counted(api, tmp_path):
    left, right = (save_plain(tmp_path / name, {"x": ONES}) for name in "lr")
    (right / "broken.npy").write_bytes(b"not an array at all")
    assert compared(api, left, right)["coverage"]["unreadable"] == 1


def test_statistics_that_decide_nothing_are_reported(api, samples):
    job = compared(api, samples / "probe-stats-l1-fault", samples / "probe-stats-l1-fault")
    undecided = pairs(api, job, status="undecided")
    assert blamed(job) is None
    assert job["coverage"]["undecided"] == len(undecided) > 0
    assert {pair["iteration"] for pair in undecided} == {2, 3}


def test_a_restart_loses_and_doubles_nothing(tmp_path):
    root, reached, release = tmp_path / "root", threading.Event(), threading.Event()
    for side, drift in ("left", 1), ("right", 0):
        for iteration, error in enumerate([9e-5, 3e-4, 9e-4]):
            save_tensor(root / side, "fc.weight", [1 + drift * error], iteration, timestamp=100 + iteration)

    def hang(name):
        if ".101." in name and not release.is_set():
            reached.set()
            release.wait(30)

    with serving([root], tmp_path / "state", discover=True) as api:
        request = {side: {"dump": api.register(root / side)} for side in ("left", "right")}
        with on_open(hang):
            job = api.ok("POST", "/comparisons", request)
            assert reached.wait(30)
        assert len(pairs(api, job)) == 1
    release.set()
    with serving([root], tmp_path / "state", discover=True) as api:
        job = api.succeeded(job)
        assert [pair["status"] for pair in pairs(api, job)] == ["close", "inherited", "inherited"]
        assert (job["result"]["matched"], job["coverage"]["checked"], job["progress"]["done"]) == (3, 3, 3)


@pytest.mark.parametrize("order", ["asc", "desc"])
@pytest.mark.parametrize("sort", ["execution", "max_abs_error"])
def test_pages_run_on_across_blocks(api, tmp_path, monkeypatch, sort, order):
    monkeypatch.setattr(pair_queries, "CHUNK_ROWS", 50)
    transformer_dump.write(tmp_path / "left", Run(150, ranks=2, steps=2, fault_step=1))
    transformer_dump.write(tmp_path / "right", Run(150, ranks=2, steps=2, rounding=1e-6))
    job = compared(api, tmp_path / "left", tmp_path / "right")
    every = [pair for pair in pairs(api, job, limit=10_000) if pair["rank"] == 1 and pair["status"] != "diverged"]
    values = {pair["id"]: pair["id"] if sort == "execution" else pair["metrics"][sort] for pair in every}
    if sort != "execution":
        values |= {pair["id"]: np.inf for pair in every if pair["metrics"]["non_finite_mismatches"]}
    sign = 1 if order == "asc" else -1
    expected = sorted(values, key=lambda pair: (values[pair] is None, sign * (values[pair] or 0), pair))
    found = pairs(api, job, limit=70, sort=sort, order=order, rank=1, status=["close", "inherited"])
    assert [pair["id"] for pair in found] == expected
    assert len(expected) > 700

"""Following ends in a diagnosis."""

import re
import shutil

import numpy as np
import pytest

from dumpscope.diagnosis.findings import run
from dumpscope.diagnosis.findings.rules import RULES
from dumpscope.diagnosis.step_analysis import StepAnalyser
from dumpscope.diagnosis.trends import EVIDENCE
from tests.serving import diagnosed, eventually, receive_until, save_tensor


def afresh(api, dump):
    """A pattern keeps a diagnosis from resuming, and this one finds no node."""
    return api.run(f"/dumps/{dump}/diagnoses", {"set_aside": ["no such node"]})


def healths(api):
    return [event["data"]["health"] for event in api.all("/events", after=0, type="health")]


def replay(recording, path):
    """Writes a recording again, and yields after each iteration."""
    shutil.copytree(recording, path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("[0-9]*", "*.ended-*"))
    for iteration in range(len(list(recording.glob("rank0/light/*")))):
        for part in *recording.glob(f"rank*/{iteration}"), *recording.glob(f"rank*/light/{iteration}.*"):
            (shutil.copytree if part.is_dir() else shutil.copy)(part, path.parent / "part")
            (path.parent / "part").rename(path / part.relative_to(recording))
        yield iteration


def test_a_change_of_health_is_pushed_once_with_the_origin(live):
    api, dump, path = live
    for iteration in range(2):
        save_tensor(path, "Log-op1", [1], iteration)
        diagnosed(api, dump, iteration)
    with api.socket("type=health") as socket:
        save_tensor(path, "Log-op1", [np.nan], 2)
        health = receive_until(socket, lambda e: e["type"] == "health" and "origin" in e["data"]["health"])[-1]
    assert health["data"]["health"]["origin"] == {"node": "Log-op1", "iteration": 2, "rank": 0, "source": None}
    before = healths(api)
    save_tensor(path, "Log-op1", [np.nan], 3)
    assert diagnosed(api, dump, 3)["verdict"] == "fault"
    assert healths(api) == before


def test_the_rank_that_writes_first_is_not_blamed_for_a_slower_ones_fault(live, monkeypatch):
    api, dump, path = live
    monkeypatch.setattr("dumpscope.diagnosis.growing_dump._LEAST_QUIET_SECONDS", 1000)
    for rank in 0, 1:
        save_tensor(path, "Log-op1", [1], 0, rank)

    def write(iteration, rank, first):
        save_tensor(path, "Log-op1", [first], iteration, rank)
        save_tensor(path, "Add-op2", [np.nan], iteration, rank, timestamp=2)

    write(1, 0, 1)
    assert diagnosed(api, dump, 1)["verdict"] == "incomplete"
    for iteration, rank in (1, 1), (2, 0), (2, 1):
        write(iteration, rank, np.nan)
    eventually(lambda: healths(api)[-1]["verdict"] == "fault")
    assert [each["origin"]["rank"] for each in healths(api) if "origin" in each] == [1]


@pytest.mark.parametrize(("name", "origins"), [("ms210-mask-healthy", set()), ("ms210-scaler", {4})])
def test_no_mask_or_skipped_step_is_blamed_however_the_files_arrive(live, samples, name, origins):
    api, dump, path = live
    sample = samples / "hard-cases" / name
    shutil.copytree(sample, path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.npy"))
    files = sorted(sample.rglob("*.npy"), key=lambda file: int(re.search(r"\.(\d{16})\.", file.name)[1]))
    for count, file in enumerate(files, 1):
        shutil.copy(file, path / file.relative_to(sample))
        if count % (len(files) // 12) == 0 or count == len(files):
            eventually(lambda count=count: api.ok("GET", f"/dumps/{dump}")["counts"]["tensors"] == count)
            eventually(lambda: not (found := api.ok("GET", f"/dumps/{dump}")["health"])["stale"] and found["job"])
    eventually(lambda: healths(api)[-1]["verdict"] == ("fault" if origins else "clean"))
    assert {each["origin"]["iteration"] for each in healths(api) if each["verdict"] == "fault"} == origins


@pytest.mark.parametrize("name", ["faulty-vocab_extension", "faulty-gaze_angle", "healthy-sensor_amp"])
def test_a_resumed_diagnosis_says_what_a_fresh_one_does(live, recorded_scripts, name):
    api, dump, path = live
    for iteration in replay(recorded_scripts / name, path):
        diagnosed(api, dump, iteration)
    resumed, fresh = api.run(f"/dumps/{dump}/diagnoses"), afresh(api, dump)
    assert (resumed["result"], resumed["coverage"]) == (fresh["result"], fresh["coverage"])
    assert ("fault" in [each["verdict"] for each in healths(api)]) == name.startswith("faulty")


def test_the_cost_follows_what_is_new_and_a_rewritten_iteration_is_seen(live, monkeypatch):
    api, dump, path = live
    for iteration in range(100):
        save_tensor(path, "fc.weight", [1 + iteration / 100], iteration)
    diagnosed(api, dump, 99)
    looked_at = set()

    def note_calls(name, place):
        call = getattr(StepAnalyser, name)
        monkeypatch.setattr(StepAnalyser, name, lambda *given: looked_at.add(given[place]) or call(*given))

    note_calls("flawed_ranks", 2)
    note_calls("graph", 1)
    save_tensor(path, "fc.weight", [2], 100)
    assert diagnosed(api, dump, 100)["coverage"]["checked"] == 101
    assert 100 in looked_at
    assert len(looked_at) < 2 * run._STEPS_WITH_OPERATIONS + 6  # the rules for operations take a sample

    save_tensor(path, "fc.weight", [np.nan], 40)
    assert eventually(lambda: healths(api)[-1].get("origin"))["iteration"] == 40


def test_trends_hold_the_runs_own_losses(api, recorded_scripts):
    dump = api.register(recorded_scripts / "faulty-gaze_angle")
    job = api.run(f"/dumps/{dump}/diagnoses")
    trends = api.ok("GET", f"/dumps/{dump}/trends")
    curves = {plot["title"]: plot["curves"][0] for plot in trends["training"]}
    losses = api.all(f"/dumps/{dump}/tensors", node="loss", io="output", iteration="0-2", include="summary")
    assert curves["Loss"]["mean"] == pytest.approx([each["summary"]["mean"] for each in losses], rel=1e-5)
    assert (trends["job"], curves["Learning rate"]["mean"]) == (job["id"], [0.02] * 3)
    first_bad = {each["kind"]: min(each["iterations"][at] for _, at in each["non_finite"]) for each in trends["layers"]}
    assert first_bad == {"gradient": 3, "weight": 3, "output": 4}
    assert EVIDENCE.keys() <= {rule.kind for rule in RULES}

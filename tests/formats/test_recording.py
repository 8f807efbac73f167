"""Recordings as a format: copied, cut, mixed, checked, compared and followed."""

import json
import random
import shutil
import subprocess
import sys

import pytest
from safetensors.numpy import load_file

from tests.recording import with_operations
from tests.serving import eventually, serving


@pytest.fixture
def copied(recorded_scripts, tmp_path):
    return lambda name: shutil.copytree(recorded_scripts / name, tmp_path / name)


def reasons(api, dump):
    return [each["reason"] for each in api.all(f"/dumps/{api.register(dump)}/problems")]


def test_the_files_are_safetensors_and_the_figures_are_the_printed_losses(recorded_scripts, own_api):
    dump = recorded_scripts / "healthy-gaze_angle"
    assert load_file(dump / "rank0/light/0.safetensors")["0/figures"].shape[1] == 5
    losses = own_api.all(f"/dumps/{own_api.register(dump)}/tensors", node="loss", include="summary")
    printed = json.loads((recorded_scripts / "healthy-gaze_angle.plain.0").read_text())[0]
    assert [each["summary"]["max"] for each in losses] == list(map(float, printed))


def test_a_rank_that_is_still_on_its_own_host_is_missed_until_it_is_copied_in(copied, tmp_path, diagnose):
    dump = copied("healthy-two_rank_policy")
    away = (dump / "rank1").rename(tmp_path / "away")
    found = diagnose(dump)
    assert (found["verdict"], "copy their folders in" in found["reasons"][0]) == ("incomplete", True)
    described = away / "process-0.json"
    described.write_text(json.dumps(json.loads(described.read_text()) | {"launch": "its host's own command"}))
    away.rename(dump / "rank1")
    assert diagnose(dump)["verdict"] == "clean"


def test_ranks_of_two_runs_are_not_taken_for_one(copied, recorded_scripts, own_api):
    dump = copied("healthy-gaze_angle")
    shutil.copytree(recorded_scripts / "healthy-chat_chunks/rank0", dump / "rank1")
    assert "from another run" in reasons(own_api, dump)[0]


def test_a_lost_iteration_is_missed(copied, diagnose):
    dump = copied("healthy-gaze_angle")
    (dump / "rank0/light/7.safetensors").unlink()
    assert "lacks iteration 7" in diagnose(dump)["reasons"][0]


def test_a_newer_format_says_to_upgrade(copied, own_api):
    dump = copied("healthy-gaze_angle")
    (dump / "rank0/process-0.json").write_text('{"version": 2}')
    assert "upgrade" in reasons(own_api, dump)[0]


def test_damaged_files_give_problems_and_never_a_failure(copied, own_api, diagnose):
    dump, chance = copied("healthy-gaze_angle"), random.Random(0)
    for file in dump / "rank0/1/ops.safetensors", dump / "rank0/light/4.safetensors":
        whole = file.read_bytes()
        for length in 0, 7, 100, len(whole) // 2, len(whole) - 1:
            file.write_bytes(whole[:length])
            assert diagnose(dump)["verdict"] == "incomplete"
        for _ in range(15):
            place = chance.randrange(len(whole))
            file.write_bytes(whole[:place] + chance.randbytes(4) + whole[place + 4 :])
            diagnose(dump)
        file.write_bytes(whole)
    assert diagnose(dump)["verdict"] == "clean"


def test_a_check_hits_the_origin_first(recorded_scripts, recommended_hits):
    first = recommended_hits(recorded_scripts / "faulty-gaze_angle")[0]
    assert (first["tensor"]["iteration"], first["source"]["line"]) == (3, 24)


def test_two_recordings_compare(copied, recorded_scripts, own_api):
    def compared(left, right):
        sides = {"left": {"dump": own_api.register(left)}, "right": {"dump": own_api.register(right)}}
        return own_api.run("/comparisons", sides)["result"]

    healthy = recorded_scripts / "healthy-point_shapes"
    assert compared(copied("healthy-point_shapes"), healthy)["verdict"] == "clean"
    assert compared(recorded_scripts / "faulty-point_shapes", healthy)["first_divergence"]["left"]["iteration"] == 1


def test_a_followed_run_is_checked_while_its_operations_are_dropped(tmp_path):
    program = """
import sys, time, torch
from dumpscope.recorder import Recorder
model = torch.nn.Linear(3, 3)
with Recorder(sys.argv[1]):
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for turn in range(200):
        optimizer.zero_grad()
        (model(torch.randn(4, 3)).square() * (turn != 120)).log().mean().backward()
        optimizer.step()
        time.sleep(0.01)
"""
    (dump := tmp_path / "root/live").mkdir(parents=True)
    with serving([dump.parent], tmp_path / "state", poll_seconds=0.05, settle_seconds=0.5) as api:
        number = api.register(dump, follow=True)
        api.ok("POST", f"/dumps/{number}/watchpoints/recommended")
        subprocess.run([sys.executable, "-c", program, dump], capture_output=True)
        hits = eventually(lambda: api.all(f"/dumps/{number}/hits", outcome="met"))
        assert (hits[0]["tensor"]["iteration"], hits[0]["tensor"]["node"]) == (120, "log.0")
        eventually(lambda: api.ok("GET", f"/dumps/{number}")["iterations"] == list(range(121)))
        eventually(lambda: not api.all(f"/dumps/{number}/problems", pending=True))
        kept = api.all(f"/dumps/{number}/tensors", op_type="log", io="output")
        assert [each["iteration"] for each in kept] == with_operations(dump)
        assert {hit["tensor"]["iteration"] for hit in api.all(f"/dumps/{number}/hits", outcome="met")} == {120}

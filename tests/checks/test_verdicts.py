"""A watchpoint's silence counts only where it could have spoken."""

import numpy as np
import pytest

import dumpscope
from tests.serving import save_tensor


@pytest.fixture
def check(api):
    def run(path, *definitions, **select):
        dump = api.register(path)
        ids = [api.ok("POST", f"/dumps/{dump}/watchpoints", each)["id"] for each in definitions]
        job = api.run(f"/dumps/{dump}/checks", {"watchpoints": ids, "select": select or None})
        return job["verdict"], " ".join(job["reasons"])

    return run


HARMLESS = {"condition": "too_large", "parameters": {"abs_max_gt": 1e30}, "targets": [{"role": "input"}]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"targets": [{"node": "Default/netwrk-Net"}]}, "Did you mean 'Default/network-Net'?"),
        ({"targets": [{"op_type": "Log", "slots": [7]}]}, "selects no tensor"),
        ({"targets": [{"ranks": 5}]}, "selects no tensor"),
        ({"targets": []}, "selects no tensor"),
        ({"condition": "all_zero"}, "has no threshold"),
        ({"condition": "too_large", "parameters": {"max_gt": 1e30}}, "could not judge"),
        ({"condition": "rank_mismatch"}, "no other rank"),
    ],
)
def test_a_watchpoint_that_could_not_speak(check, samples, fields, cause):
    dump, watchpoint = samples / "ms20-conv-fault", {"condition": "has_nan"} | fields
    verdict, reasons = check(dump, watchpoint, HARMLESS)
    assert (verdict, cause in reasons) == ("incomplete", True), reasons
    assert check(dump, watchpoint | {"optional": True}, HARMLESS) == ("clean", "")


def test_a_first_iteration_needs_no_previous_one(check, tmp_path):
    for iteration in range(2):
        save_tensor(tmp_path, "fc.weight", [iteration], iteration)
    assert check(tmp_path, {"condition": "not_changed"}) == ("clean", "")
    assert check(tmp_path, {"condition": "not_changed"}, iterations=0)[0] == "incomplete"
    save_tensor(tmp_path, "fc.weight", [1], 0).write_bytes(b"")
    assert check(tmp_path, {"condition": "not_changed"}, iterations=1)[0] == "incomplete"


def test_masks_leave_a_threshold_undecided_unless_they_are_excused(check, samples):
    dump, large = samples / "hard-cases/probe-mask-healthy", {"condition": "max_gt", "parameters": {"param": 1e30}}
    assert "excuse_expected" in check(dump, large)[1]
    assert check(dump, large | {"excuse_expected": True}) == ("clean", "")


def test_an_empty_list_of_watchpoints_checks_nothing(check, samples):
    assert check(samples / "ms20-conv-healthy")[0] == "incomplete"


def test_a_dump_with_no_watchpoints_gets_the_recommended_set_and_keeps_none(api, tmp_path):
    save_tensor(tmp_path, "Log-op1", [np.nan])
    with dumpscope.Client(api.url, api.token) as client:
        dump = client.open(tmp_path)
        for _ in range(2):
            job = dump.check().wait()
            assert (job.verdict, [hit.name for hit in job.hits()]) == ("fault", ["NaN or Inf"])
        assert (len(dump.hits().all()), dump.watchpoints().all()) == (1, [])
        assert dump.refresh().health.model_dump() == {"verdict": "fault", "job": job.id, "stale": False}

"""Faults with no NaN, on real training: each is found at its line, and healthy programs that look alike are not."""

import json

import numpy as np
import pytest

from dumpscope.diagnosis.findings import run
from dumpscope.diagnosis.findings.rules import RULES
from tests.recording import dumps_in, record_all

SCRIPTS = {
    "activity_classes": "activation_applied_twice",
    "draft_model": "updates_rounded_away",
    "keyword_spotter": "gradients_never_zeroed",
    "point_shapes": "same_batch",
    "two_rank_policy": "replicas_drift",
    "vocab_extension": "not_in_optimizer",
}


@pytest.fixture(scope="module")
def faults(tmp_path_factory):
    return record_all(tmp_path_factory.mktemp("faults"), "silent_faults")


def kinds(found, key="findings"):
    return [each["kind"] for each in found[key]]


def unapplied(found):
    return {kind for group in found["not_applied"] for kind in group["kinds"]}


@pytest.mark.parametrize("name", SCRIPTS)
def test_reported_mistakes(samples, recorded_scripts, diagnose, name):
    truth = json.loads((samples / "training-scripts/truth.json").read_text())[name]
    found = diagnose(recorded_scripts / f"faulty-{name}")
    (finding,) = found["findings"]
    assert (found["verdict"], finding["kind"], found["not_applied"]) == ("fault", SCRIPTS[name], [])
    assert finding["source"]["line"] in truth["lines"]
    assert truth["subject"] is None or finding["subjects"] == [truth["subject"]]
    assert finding["explanation"] in found["reasons"]


def test_each_fault_is_one_finding_at_its_line(faults, diagnose):
    found = {dump.name: diagnose(dump)["findings"] for dump in dumps_in(faults)}
    places = {name: [(f["kind"], f["source"]["code"].endswith("# here")) for f in own] for name, own in found.items()}
    assert places == {name: [(name.partition("-")[0], True)] for name in found}
    elsewhere = {"never_changed", "masked_row_breaks_softmax", "evaluation_in_train_mode"}
    assert {name.partition("-")[0] for name in found} == {rule.kind for rule in RULES} - elsewhere


@pytest.mark.parametrize(
    ("name", "subjects", "first", "ranks"),
    [
        ("not_in_optimizer-head_replaced_later", ["head.weight", "head.bias"], 4, [0]),
        ("not_in_optimizer-layers_in_a_list", [f"extra.{n}.{e}" for n in "01" for e in ("weight", "bias")], 0, [0]),
        ("training_in_eval_mode-after_validation", ["body.1", "body.3"], 4, [0]),
        ("replicas_drift-changed_on_one_rank", ["head.weight"], 5, [0]),
        ("rank_far_from_peers-data_not_normalised", ["input"], 0, [1]),
        ("spike-one_loud_batch", ["input"], 6, [0]),
        ("weights_jump-scaled_by_hand", ["middle.weight"], 5, [0]),
        ("dead_layer-negative_bias", ["middle"], 0, [0]),
    ],
)
def test_a_finding_says_what_since_when_and_where(faults, diagnose, name, subjects, first, ranks):
    (finding,) = diagnose(faults / name)["findings"]
    assert (finding["subjects"], finding["iterations"][0], finding["ranks"]) == (subjects, first, ranks)


def test_growth_says_how_many_iterations_are_left(faults, diagnose):
    evidence = diagnose(faults / "steady_growth-toward_float16s_limit")["findings"][0]["evidence"]
    assert evidence["iterations_left"] == pytest.approx(np.log(65504 / evidence["last"]) / np.log(2.2), abs=1)


@pytest.mark.parametrize("level", ["ops", "light"])
def test_healthy_choices_are_clean(tmp_path, diagnose, level):
    found = {dump.name: diagnose(dump) for dump in dumps_in(record_all(tmp_path, "healthy_choices", level=level))}
    assert len(found) > 30
    assert {name: each["reasons"] for name, each in found.items() if each["verdict"] != "clean"} == {}
    assert kinds(found["healthy-full_batch"], "remarks") == ["same_batch"]
    assert kinds(found["healthy-local_sgd"], "remarks") == ["replicas_drift"]
    assert kinds(found["healthy-validation_with_dropout_on"], "remarks") == ["evaluation_in_train_mode"]
    assert ("loss_broadcasts" in unapplied(found["healthy-full_batch"])) == (level == "light")


def test_fine_tunes_of_pretrained_models_are_clean(tmp_path, diagnose):
    out = record_all(tmp_path, "fine_tunes")
    if (out / "stderr").read_text().count("cannot be downloaded"):
        pytest.skip("the pretrained models cannot be downloaded")
    found = {dump.name: diagnose(dump) for dump in dumps_in(out)}
    assert {name: (each["verdict"], each["remarks"], each["not_applied"]) for name, each in found.items()} == {
        name: ("clean", [], []) for name in ("distilgpt2", "distilbert", "t5")
    }


def test_dumps_of_other_tools(samples, diagnose):
    masked, drift = (diagnose(samples / "hard-cases" / name) for name in ("ms210-mask-silent", "probe-drift"))
    (row,), (apart,) = masked["findings"], drift["findings"]
    assert (row["kind"], row["iterations"], row["source"]["line"]) == ("masked_row_breaks_softmax", [1, 1], 27)
    assert (apart["kind"], apart["subjects"], apart["iterations"]) == ("replicas_drift", ["fc2.weight"], [2, 3])
    healthy = diagnose(samples / "ms20-conv-healthy")
    assert (healthy["verdict"], "not_in_optimizer" in unapplied(healthy)) == ("clean", True)


def test_two_runs_of_one_process_are_no_replicas(copy_of, diagnose):
    dump = copy_of("hard-cases/probe-drift")
    for folder in list(dump.glob("step*/rank*")):
        folder.rename(folder.with_name(folder.name.replace("rank", "proc10")))
    assert kinds(diagnose(dump)) == []


def checkpoints(folder, count, change):
    random = np.random.default_rng(0)
    weights = {f"{layer}.weight": random.normal(size=(8, 8)).astype(np.float32) for layer in ("a", "b", "c")}
    for step in range(count):
        weights["a.weight"] += 0.001
        change(step, weights)
        np.savez(folder / f"checkpoint-{step * 100}.npz", **weights)
    return folder


def test_checkpoints_that_never_changed_are_a_remark_and_a_jump_is_a_finding(tmp_path, diagnose):
    found = diagnose(checkpoints(tmp_path, 5, lambda step, weights: step == 3 and weights["a.weight"].__imul__(50)))
    (jump,), (still,) = found["findings"], found["remarks"]
    assert (jump["kind"], jump["subjects"], jump["iterations"]) == ("weights_jump", ["a.weight"], [300, 300])
    assert (still["kind"], still["subjects"]) == ("never_changed", ["b.weight", "c.weight"])


@pytest.mark.parametrize("name", ["last", "model"])
@pytest.mark.parametrize(("factor", "verdict"), [(50, "fault"), (0.02, "fault"), (1, "clean")])
def test_a_checkpoint_without_a_number_is_judged_against_the_others(tmp_path, diagnose, name, factor, verdict):
    weights = dict(np.load(checkpoints(tmp_path, 4, lambda *_: None) / "checkpoint-300.npz"))
    np.savez(tmp_path / f"{name}.npz", **weights | {"a.weight": weights["a.weight"] * factor})
    found = diagnose(tmp_path)
    assert found["verdict"] == verdict
    assert [each["subjects"][0].endswith("a.weight") for each in found["findings"]] == [True] * (factor != 1)


def test_a_long_run_is_sampled_and_drift_is_still_dated(faults, diagnose, monkeypatch):
    monkeypatch.setattr(run, "_MOST_FIGURES", 1)
    for name in "_FIRST_SAMPLES", "_LAST_SAMPLES":
        monkeypatch.setattr(run.history_builder, name, 2)
    assert diagnose(faults / "replicas_drift-changed_on_one_rank")["findings"][0]["iterations"] == [5, 9]
    assert diagnose(faults / "spike-one_loud_batch")["findings"][0]["iterations"] == [6, 6]


@pytest.mark.parametrize(
    ("silence", "left"),
    [
        (["not_in_optimizer"], None),
        (["middle"], None),
        (["not_in_optimizer:*.bias"], ["middle.weight"]),
        (["spike", "spike:middle", "head"], ["middle.weight", "middle.bias"]),
    ],
)
def test_a_kind_or_a_subject_can_be_silenced(faults, diagnose, silence, left):
    found = diagnose(faults / "not_in_optimizer-part_left_out", silence=silence)
    assert [each["subjects"] for each in found["findings"]] == ([left] if left else [])
    assert (found["verdict"], found["silenced"]) == (("fault", 0) if left else ("clean", 1))


def test_findings_are_in_the_dumps_health_and_respect_a_selection(faults, own_api, diagnose):
    dump = faults / "spike-one_loud_batch"
    diagnose(dump)
    assert diagnose(dump, select={"iterations": "0-5"})["verdict"] == "clean"
    health = own_api.ok("GET", f"/dumps/{own_api.register(dump)}")["health"]
    assert (health["verdict"], health["findings"]) == ("fault", ["spike"])

"""Library models, idioms that use Inf or NaN on purpose, and scripts with reported mistakes, recorded with msprobe."""

import json
import shutil

import numpy as np
import pytest


def reasons(found):
    return {group["reason"] for group in found["set_aside"]}


@pytest.mark.parametrize(("folder", "least"), [("models", 16), ("idioms", 29)])
def test_healthy_training_raises_no_alarm(samples, own_api, diagnose, folder, least):
    alarms = {}
    dumps = sorted(samples.glob(f"{folder}/healthy-*"))
    for dump in dumps:
        check = own_api.run(f"/dumps/{own_api.register(dump)}/checks", {})
        undecided_at_first = own_api.all(f"/jobs/{check['id']}/hits", outcome="undecided", iteration=0)
        found = diagnose(dump)["verdict"], check["verdict"], len(undecided_at_first)
        if found != ("clean", "clean", 0):
            alarms[dump.name] = found
    assert len(dumps) >= least
    assert alarms == {}


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("models/healthy-t5", "discarded"),
        ("models/healthy-t5-statistics-mix-FOCUS", "recurring"),
        ("idioms/healthy-module_returns_it_first", "discarded"),
        ("idioms/healthy-metric_only_logged", "logged"),
        ("idioms/healthy-survival_beyond_last_bin", "recurring"),
        ("idioms/healthy-mask_handed_on", "mask"),
        ("idioms/healthy-received_into_empty", "buffer"),
    ],
)
def test_what_does_not_matter_is_set_aside_with_its_reason(samples, diagnose, name, reason):
    assert reasons(diagnose(samples / name)) == {reason}


def test_a_faulty_idiom_is_traced_to_its_marked_line(samples, diagnose, recommended_hits):
    dumps = sorted(samples.glob("idioms/faulty-*"))
    origins = {dump.name: diagnose(dump)["origin"] for dump in dumps}
    assert len(dumps) > 10
    assert [name for name, each in origins.items() if not (each and each["source"]["code"].endswith("# here"))] == []
    assert [dump.name for dump in dumps if not recommended_hits(dump)] == []


@pytest.mark.parametrize(("name", "iterations"), [("behind_a_lesser_one", (1, 1)), ("after_a_lesser_one", (2, 0))])
def test_the_origin_that_did_the_harm_leads(samples, diagnose, name, iterations):
    found = diagnose(samples / f"idioms/faulty-{name}")
    origin, (other,) = found["origin"], found["other_origins"]
    assert (origin["node"], origin["effect"]) == ("Torch.log.0.forward", "harm")
    assert (other["node"], other["effect"]) == ("Torch.exp.0.forward", "swallowed")
    assert (origin["iteration"], other["iteration"]) == iterations


@pytest.mark.parametrize("name", ["centres_kept_in_buffer", "baseline_kept_as_number"])
def test_a_value_that_is_kept_is_traced_to_the_iteration_before(samples, diagnose, name):
    found = diagnose(samples / f"idioms/faulty-{name}")
    assert (found["origin"]["iteration"], found["other_origins"], found["set_aside"]) == (1, [], [])
    assert "iteration 2 begins with such a value" in found["origin"]["explanation"]
    assert found["origin"]["effect"] == "harm"


@pytest.mark.parametrize(("kept", "verdict"), [("0", "fault"), ("01", "clean")])
def test_one_iteration_does_not_show_that_a_swallowed_value_is_always_there(samples, tmp_path, diagnose, kept, verdict):
    for step in kept:
        shutil.copytree(samples / f"idioms/healthy-survival_beyond_last_bin/step{step}", tmp_path / f"step{step}")
    assert diagnose(tmp_path)["verdict"] == verdict


def test_following_waits_to_see_whether_a_value_is_always_there(samples, unexcused_when_followed):
    steps = [*sorted(samples.glob("idioms/healthy-survival_beyond_last_bin/step*"))]
    steps.append(samples / "idioms/faulty-root_selected_away/step1")
    assert unexcused_when_followed(steps) == {3}


MODEL_FAULTS = {
    "feed_forward_overflow": ("linear", "encoder.block.1.layer.1.DenseReluDense.wo", None, "t5", "range of float16"),
    "masked_row": ("softmax", "model.layers.0.self_attn", None, "llama", "masked entirely"),
    "nan_weight": ("linear", "model.layers.1.mlp.up_proj", "model.layers.1.mlp.up_proj.weight", "llama", "loaded"),
    "nan_embedding": ("embedding", "model.embed_tokens", "model.embed_tokens.weight", "llama", "loaded"),
    "no_labels": ("cross_entropy", None, None, "loss_utils", "every label is ignored"),
    "learning_rate": ("layer_norm", "transformer.h.0.ln_2", None, "gpt2", "blew up, from the update of iteration 0"),
    "half_adam": ("addcdiv_", None, "model.embed_tokens.weight", "adam", "Adam's eps"),
}


@pytest.mark.parametrize("name", MODEL_FAULTS)
def test_a_fault_in_a_library_model_is_named_in_the_users_terms(samples, diagnose, name):
    *place, library, cause = MODEL_FAULTS[name]
    found = diagnose(samples / f"models/faulty-{name}")
    origin = found["origin"]
    assert [origin["op_type"], origin["module"], origin["parameter"]] == place
    assert origin["library_source"]["file"].endswith(f"{library}.py")
    assert origin["source"]["file"].endswith("write_model_faults.py")
    own = {key: origin["source"][key] for key in ("file", "line", "code", "function")}
    assert origin["stack"].index(origin["library_source"]) < origin["stack"].index(own)
    assert cause in origin["cause"]
    assert origin["advice"] in origin["explanation"]
    assert found["other_origins"] == []


@pytest.mark.parametrize(
    ("name", "iteration", "line", "parameter", "cause"),
    [
        ("chat_chunks", 5, 26, None, "every label is ignored"),
        ("gaze_angle", 3, 24, None, "slope at -1 or 1"),
        ("half_features", 0, 31, "down.weight", "Adam's eps"),
        ("partial_readings", 3, 15, None, "masked too late"),
        ("patch_filler", 5, 22, None, "zero divided by zero"),
        ("sensor_amp", 3, 20, "norm.running_var", "batch-norm statistics"),
    ],
)
def test_reported_mistakes(samples, diagnose, name, iteration, line, parameter, cause):
    origin = diagnose(samples / "scripts" / name)["origin"]
    assert (origin["iteration"], origin["source"]["line"], origin["parameter"]) == (iteration, line, parameter)
    assert cause in origin["cause"]


def test_statistics_that_were_spoiled_before_the_dump_began_are_named(samples, diagnose):
    origin = diagnose(samples / "scripts/sensor_amp", select={"iterations": "4-"})["origin"]
    assert (origin["kind"], origin["parameter"]) == ("parameter", "norm.running_mean")
    assert "batch-norm statistics" in origin["cause"]


def test_a_value_from_an_unrecorded_cast_names_the_setting(samples, diagnose):
    origin = diagnose(samples / "idioms/without-casts")["origin"]
    assert origin["kind"] == "input"
    assert '"risk_level": "ALL"' in origin["explanation"]


def test_hits_and_comparisons_name_the_module_and_parameter(samples, own_api, recommended_hits):
    left, right = (samples / f"models/faulty-{name}" for name in ("nan_weight", "nan_embedding"))
    hits = recommended_hits(left)
    assert (hits[0]["module"], hits[0]["source"]["code"]) == (
        "model.layers.1.mlp.up_proj",
        "loss = model(**inputs).loss",
    )
    assert "self.up_proj(x)" in hits[0]["library_source"]["code"]
    assert {hit["parameter"] for hit in hits} == {None, "model.layers.1.mlp.up_proj.weight"}
    job = own_api.run(
        "/comparisons", {"left": {"dump": own_api.register(left)}, "right": {"dump": own_api.register(right)}}
    )
    found = job["result"]["first_divergence"]
    assert (found["module"], found["parameter"]) == ("model.embed_tokens", "model.embed_tokens.weight")
    assert found["library_source"] in found["stack"]


def test_a_module_is_named_from_a_mindspore_scope(samples, diagnose):
    assert diagnose(samples / "ms20-conv-fault")["origin"]["module"] == "network.features"


@pytest.mark.parametrize("name", ["scaled_down", "rounded_to_zero"])
def test_gradients_that_do_vanish_are_hits(samples, recommended_hits, name):
    hits = recommended_hits(samples / f"idioms/vanishing-{name}")
    assert ("gradients vanish", "first.weight") in {(hit["name"], hit["parameter"]) for hit in hits}


@pytest.mark.parametrize(("weights", "verdict"), [(None, "incomplete"), ("model", "clean"), ("shards/model", "clean")])
def test_a_trainers_checkpoint_without_weights_is_not_clean(tmp_path, diagnose, weights, verdict):
    (tmp_path / "shards").mkdir()
    (tmp_path / "trainer_state.json").write_text("{}")
    np.savez(tmp_path / "optimizer.npz", **{"state.0.exp_avg": np.ones(2)})
    if weights:
        np.savez(tmp_path / f"{weights}.npz", **{"fc.weight": np.ones(2)})
    found = diagnose(tmp_path)
    assert (found["verdict"], "holds no weights" in " ".join(found["reasons"])) == (verdict, not weights)


def test_checkpoints_lead_with_the_weight_and_end_with_the_final_model(tmp_path, own_api, diagnose):
    for folder, value in ("checkpoint-5", 1), ("checkpoint-10", np.nan), (".", np.nan):
        (tmp_path / folder).mkdir(exist_ok=True)
        np.savez(tmp_path / folder / "model.npz", **{"fc.weight": np.array([[1, value]])})
        if folder != ".":
            np.savez(tmp_path / folder / "optimizer.npz", **{"state.0.exp_avg": np.array([[1, value]])})
    origin = diagnose(tmp_path)["origin"]
    assert (origin["parameter"], origin["iteration"], origin["positions"][0]["index"]) == ("fc.weight", 10, [0, 1])
    assert origin["inferred"][-1] == "It is in checkpoint-10/model.npz, and was last finite in checkpoint-5/model.npz."
    dump = own_api.register(tmp_path)
    job = own_api.run(f"/dumps/{dump}/checks", {})
    for listing in f"/jobs/{job['id']}/hits", f"/dumps/{dump}/hits":
        assert [hit["tensor"]["iteration"] for hit in own_api.all(listing, limit=2)] == [10, 10, None]
    assert [group["key"] for group in own_api.all(f"/dumps/{dump}/hits/groups", by="iteration")] == [10, None]
    assert job["coverage"]["checked"] == 5


@pytest.mark.parametrize(
    ("key", "verdict"),
    [("callbacks.ModelCheckpoint.kth_value", "clean"), ("best_loss", "clean"), ("state_dict.best.scale", "fault")],
)
def test_a_trainers_best_score_may_be_inf(tmp_path, own_api, diagnose, key, verdict):
    np.savez(tmp_path / "checkpoint-4.npz", **{"state_dict.fc.weight": np.ones((2, 2)), key: np.array(np.inf)})
    check = own_api.run(f"/dumps/{own_api.register(tmp_path)}/checks", {})
    assert (diagnose(tmp_path)["verdict"], check["verdict"]) == (verdict, verdict)


def test_a_received_buffer_is_not_blamed_for_what_another_rank_sent(copy_of, diagnose):
    dump = copy_of("idioms/healthy-received_into_empty")
    nan = dict.fromkeys(("Max", "Min", "Mean", "Norm"), float("nan"))
    for rank in 0, 1:
        file = dump / f"step1/rank{rank}/dump.json"
        document = json.loads(file.read_text())
        entries = document["data"]
        entries["Tensor.__add__.0.forward"]["input_args"][1 - rank] |= nan
        for name in "Tensor.__add__.0", "Functional.linear.1", "Functional.mse_loss.0", "Tensor.__add__.1":
            entries[f"{name}.forward"]["output"][0] |= nan
            entries[f"{name}.forward"]["input_args"][0] |= {} if name == "Tensor.__add__.0" else nan
        if rank:
            entries["Functional.linear.0.forward"]["output"][0] |= nan
            entries["Distributed.batch_isend_irecv.0.forward"]["input_args"][0][0]["tensor"] |= nan
        file.write_text(json.dumps(document))
    origin = diagnose(dump)["origin"]
    assert (origin["node"], origin["rank"]) == ("Functional.linear.0.forward", 1)
    assert [(each["rank"], each["received"]) for each in origin["ranks_reached"]] == [(0, True)]

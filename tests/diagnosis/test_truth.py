"""Every sample against the fault that was planted in it."""

import json
from fnmatch import fnmatch

import numpy as np
import pytest


def found(origin):
    return origin and (origin["node"], origin["kind"], origin["iteration"], origin["rank"], origin["source"]["line"])


def planted(truth):
    if truth is None:
        return None
    rank = truth.get("rank", int(truth.get("rank_dir") == "rank1"))
    return truth["op"], truth.get("kind", "operation"), truth["step"], rank, truth["source_line"]


@pytest.mark.parametrize(("folder", "key"), [(".", "first_bad"), ("hard-cases", "origin")])
def test_samples(samples, diagnose, folder, key):
    truths = json.loads((samples / folder / "truth.json").read_text())
    origins = {name: diagnose(samples / folder / name)["origin"] for name in truths}
    assert {name: found(each) for name, each in origins.items()} == {n: planted(t[key]) for n, t in truths.items()}
    for name, origin in origins.items():
        if origin:
            shown = {line["number"]: line["text"].strip() for line in origin["source"]["lines"]}
            assert origin["source"]["code"] == shown[origin["source"]["line"]] == truths[name][key]["source_text"]


def test_planted_runs(samples, diagnose):
    wrong = {}
    dumps = sorted((samples / "planted").iterdir())
    for dump in dumps:
        truth, origin = json.loads((dump / "truth.json").read_text()), found(diagnose(dump)["origin"])
        if truth and origin:
            named = any(fnmatch(origin[0], pattern) for pattern in truth["node"].split("|"))
            expected = (truth["kind"], truth["iteration"], truth["rank"], truth["line"] or origin[4])
            if not named or origin[1:] != expected:
                wrong[dump.name] = origin
        elif truth or origin:
            wrong[dump.name] = origin
    assert len(dumps) > 40
    assert wrong == {}


def test_the_recommended_set_is_quiet_on_healthy_runs(samples, recommended_hits):
    healthy = [
        *samples.glob("*healthy"),
        *samples.glob("hard-cases/*healthy"),
        samples / "hard-cases/ms210-mask-silent",
    ]
    healthy += [each.parent for each in samples.glob("planted/*/truth.json") if each.read_text() == "null"]
    assert len(healthy) > 25
    assert [dump.name for dump in healthy if recommended_hits(dump)] == []


@pytest.mark.parametrize("name", ["fc.weight", "dense/kernel"])
def test_the_recommended_set_sees_a_weight_jump_under_either_name(tmp_path, recommended_hits, name):
    for step, scale in enumerate([1.0, 1.1, 50.0]):
        np.savez(tmp_path / f"weights_step{step}.npz", **{name: np.full((4, 4), scale), "bias": np.full(16, scale)})
    assert [(hit["tensor"]["node"], hit["tensor"]["iteration"]) for hit in recommended_hits(tmp_path)] == [(name, 2)]


@pytest.mark.parametrize(
    ("name", "first"),
    [("probe-scaler", 6), ("ms210-scaler", 4), ("probe-scaler-broken", 2), ("probe-empty", 3), ("probe-mask-fault", 1)],
)
def test_the_recommended_set_first_hits_at_the_fault(samples, recommended_hits, name, first):
    dump = samples / "hard-cases" / name
    assert recommended_hits(dump, select={"iterations": f"0-{first - 1}"}) == []
    assert recommended_hits(dump)[0]["tensor"]["iteration"] == first


@pytest.mark.parametrize(
    ("name", "reason", "iterations"),
    [
        ("hard-cases/probe-scaler", "loss_scaling", [0, 1, 2]),
        ("hard-cases/ms210-scaler", "loss_scaling", [0, 1]),
        ("hard-cases/probe-mask-healthy", "mask", [0, 1, 2]),
        ("hard-cases/ms210-mask-healthy", "mask", [0, 1, 2]),
        ("hard-cases/probe-empty", "buffer", [0, 1, 2, 3]),
        ("planted/minimum_of_others-statistics-L1", "bound", [0, 1, 2]),
        ("planted/missing_values_replaced-statistics-L1", "replaced", [0, 1, 2]),
    ],
)
def test_what_is_set_aside_stays_visible(samples, diagnose, name, reason, iterations):
    groups = diagnose(samples / name)["set_aside"]
    assert {(group["reason"], *group["iterations"]) for group in groups} == {(reason, *iterations)}


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("ms20-conv-fault", "logarithm of zero"),
        ("ms210-flow-fault", "slope of a root at zero"),
        ("ascend-async-constructed", "range of float16"),
        ("hard-cases/probe-scaler", "root of a negative"),
        ("hard-cases/ms210-scaler-broken", "range of float16"),
        ("hard-cases/probe-mask-fault", "masked entirely"),
        ("planted/division_by_zero-statistics-L1", "division by zero"),
        ("planted/zero_by_zero_in_place-statistics-L1", "zero divided by zero"),
        ("planted/exp_overflow-statistics-L1", "exponential"),
        ("planted/buffer_half_filled-statistics-L1", "before all of it was written"),
    ],
)
def test_causes(samples, diagnose, name, cause):
    origin = diagnose(samples / name)["origin"]
    assert cause in origin["cause"]
    assert origin["cause"] in origin["explanation"]

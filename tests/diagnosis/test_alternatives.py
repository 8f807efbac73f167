"""Where a dump cannot single out the origin, the answer says what else may have happened."""

import numpy as np
import pytest

from dumpscope.cli.diagnosis_report import render
from dumpscope.model.diagnosis import Diagnosis
from dumpscope.model.jobs import Coverage
from tests.comparison.runs import save_calls


def test_modules_alone_show_which_stage_of_a_pipeline_made_it(samples, diagnose):
    origin = diagnose(samples / "msprobe-cases/stages")["origin"]
    assert [origin[key] for key in ("kind", "module", "rank", "alternatives")] == ["operation", "log", 1, []]
    assert [(each["rank"], each["received"]) for each in origin["ranks_reached"]] == [(0, True)]


@pytest.mark.parametrize(
    ("name", "alternative"),
    [
        ("msprobe-cases/reduced", "It may have begun on rank 1"),
        ("msprobe-cases/sliced", '"slice"'),
        ("planted/log_zero_into_softmax-statistics-L1", "may be a mask"),
    ],
)
def test_an_alternative_is_named(samples, diagnose, name, alternative):
    found = diagnose(samples / name)
    (sentence,) = found["origin"]["alternatives"]
    assert alternative in sentence
    assert sentence in found["origin"]["explanation"]
    coverage = Coverage.model_validate(found.pop("coverage"))
    report = render(Diagnosis.model_validate(found), coverage).plain
    assert "First seen: iteration" in report
    assert " ".join(report.split()).count(sentence) == 1


def test_files_without_an_order_are_all_candidates(tmp_path, diagnose):
    for name, value in ("attention", np.nan), ("embedding", np.nan), ("norm", 1):
        np.save(tmp_path / f"{name}.npy", np.full(4, value, "f4"))
    origin = diagnose(tmp_path)["origin"]
    assert origin["node"] == "attention"
    assert origin["alternatives"] == ["The files record no order, so it may have begun in embedding."]


def test_a_custom_operation_may_make_a_mask(tmp_path, diagnose):
    scores, weights = np.float32([1, 2]), np.float32([1, 0])
    for step, masked in enumerate([scores, np.float32([1, -np.inf])]):
        calls = [("NPU.banish.0.forward", [scores], [masked]), ("Torch.softmax.0.forward", [masked], [weights])]
        save_calls(tmp_path, calls, step)
    (sentence,) = diagnose(tmp_path)["origin"]["alternatives"]
    assert "may be a mask: what NPU.banish.0.forward does is not known" in sentence
    assert diagnose(tmp_path, set_aside=["NPU.banish.0.forward"])["verdict"] == "clean"


@pytest.mark.parametrize("name", ["probe-bad-input", "probe-growth", "probe-mask-fault", "probe-empty"])
def test_a_plain_origin_has_none(samples, diagnose, name):
    assert diagnose(samples / "hard-cases" / name)["origin"]["alternatives"] == []


def test_fsdps_empty_buffers_are_not_the_origin(samples, diagnose):
    found = diagnose(samples / "msprobe-cases/sharded")
    assert [found["origin"][key] for key in ("node", "iteration", "rank")] == ["Torch.sqrt.0.forward", 1, 1]
    assert {each["reason"] for each in found["set_aside"]} == {"buffer"}

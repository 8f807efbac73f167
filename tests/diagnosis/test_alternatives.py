"""Where a dump cannot single out the origin, the answer says what else may have happened."""

import numpy as np
import pytest

from dumpscope.cli.diagnosis_report import render
from dumpscope.model.diagnosis import Diagnosis
from dumpscope.model.jobs import Coverage


@pytest.fixture
def cases(samples):
    return samples / "msprobe-cases"


def test_modules_alone_show_which_stage_of_a_pipeline_made_it(cases, diagnose):
    origin = diagnose(cases / "stages")["origin"]
    assert [origin[key] for key in ("kind", "module", "rank", "alternatives")] == ["operation", "log", 1, []]
    assert [(each["rank"], each["received"]) for each in origin["ranks_reached"]] == [(0, True)]


@pytest.mark.parametrize(
    ("name", "alternative"),
    [("reduced", "It may have begun on rank 1"), ("sliced", '"slice"'), ("unknown-reader", "may be a mask")],
)
def test_an_alternative_is_named(cases, diagnose, name, alternative):
    found = diagnose(cases / name)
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


def test_the_logarithm_of_zero_in_some_batches_is_a_mask_for_a_softmax(cases, diagnose, recommended_hits):
    found = diagnose(cases / "prior")
    assert found["verdict"] == "clean"
    assert [(each["reason"], each["iterations"]) for each in found["set_aside"]] == [("mask", [1])]
    assert recommended_hits(cases / "prior") == []


def test_the_hard_cases_leave_no_doubt(samples, diagnose):
    origins = [diagnose(dump)["origin"] for dump in (samples / "hard-cases").iterdir() if dump.is_dir()]
    assert [each["alternatives"] for each in origins if each] == [[]] * 9

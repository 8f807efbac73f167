"""Diagnosis and comparison see a step through the same graph."""

import numpy as np
import pytest

from tests.comparison.runs import blamed, compared, save_calls, save_plain

ONES = np.ones((4, 4), np.float32)


def run_of_plain_files(path, weight=1.0, activation=1.0):
    for step in 0, 1:
        factors = (weight, activation) if step else (1.0, 1.0)
        arrays = {"fc.weight": ONES * factors[0], "activation.layer10": ONES * 3 * factors[1]}
        save_plain(path / f"step_{step}", arrays | {"activation.layer2": ONES * 2 * factors[1]})
    return path


def test_a_plain_weight_counts_as_saved_after_its_update(own_api, diagnose, tmp_path):
    healthy = run_of_plain_files(tmp_path / "healthy")
    wrong_forward = run_of_plain_files(tmp_path / "forward", weight=1.001, activation=1.5)
    assert blamed(compared(own_api, wrong_forward, healthy)) == ("operation", "activation.layer2", 1)
    origin = diagnose(run_of_plain_files(tmp_path / "nan", np.nan, np.nan))["origin"]
    assert (origin["kind"], origin["node"]) == ("operation", "activation.layer2")


def test_a_plain_weight_that_explains_the_activations_is_the_cause(own_api, tmp_path):
    wrong_weight = run_of_plain_files(tmp_path / "weight", weight=1.5, activation=1.5)
    assert blamed(compared(own_api, wrong_weight, run_of_plain_files(tmp_path / "healthy"))) == (
        "parameter",
        "fc.weight",
        1,
    )


@pytest.mark.parametrize(("api_name", "kind"), [("BiasAdd", "parameter"), ("Add", "input")])
def test_both_take_the_second_operand_of_bias_add_for_a_weight(own_api, diagnose, tmp_path, api_name, kind):
    def run(name, bias):
        return save_calls(tmp_path / name, [(f"Primitive.{api_name}.0.forward", [ONES, bias], [ONES + bias])])

    assert diagnose(run("nan", ONES[0] * np.nan))["origin"]["kind"] == kind
    assert blamed(compared(own_api, run("left", ONES[0] * 5), run("right", ONES[0])))[0] == kind

import csv
import json

import numpy as np
import pytest

from dumpscope.comparison.operations import differing_arguments
from tests.comparison.runs import blamed, compared, pairs, save_calls, train


@pytest.mark.parametrize(
    ("left", "right", "expected", "line"),
    [
        ("ms20-conv-fault", "ms20-conv-healthy", ("input", "Add-op46", 2), 24),
        ("ms20-conv-fault", "ms210-conv-healthy", ("input", "Add-op46", 2), 24),
        ("ms210-conv-fault", "ms210-conv-healthy", ("input", "Add-op0", 2), 24),
        ("ms20-conv-rerun", "ms20-conv-healthy", ("operation", "Add-op46", 2), 24),
        ("probe-tensor-mix-fault", "probe-tensor-mix-healthy", ("input", "Tensor.__add__.0.forward", 2), 19),
        ("probe-stats-l1-fault", "probe-stats-l1-healthy", ("input", "Tensor.__add__.0.forward", 2), 19),
        ("probe-v1.3-stats-l1-fault", "probe-tensor-mix-healthy", ("input", "Tensor.__add__.0.forward", 2), 19),
        ("ms20-conv-fault", "ms20-conv-fault", None, None),
        ("ms210-conv-healthy", "ms20-conv-healthy", None, None),
        ("ms210-flow-fault", "ms20-flow-fault", None, None),
        ("probe-tensor-mix-bf16-healthy", "probe-tensor-mix-healthy", None, None),
        ("hard-cases/probe-jump-bf16-healthy", "hard-cases/probe-jump-fp32", None, None),
    ],
)
def test_samples(api, samples, left, right, expected, line):
    job = compared(api, samples / left, samples / right)
    assert blamed(job) == expected
    assert job["coverage"]["checked"] >= 32
    if expected:
        assert job["result"]["first_divergence"]["source"]["line"] == line


def test_a_jump_inside_drift_is_named_with_the_tolerance_that_passes(api, samples):
    truth = json.loads((samples / "hard-cases/truth.json").read_text())["probe-jump-bf16-fault"]["divergence"]
    sides = samples / "hard-cases/probe-jump-bf16-fault", samples / "hard-cases" / truth["reference"]
    job = compared(api, *sides)
    found, passing = job["result"]["first_divergence"], job["result"]["passing_tolerance"]
    assert blamed(job) == ("operation", truth["op"], truth["step"])
    assert found["source"]["line"] == truth["source_line"]
    assert "eps is 0.1 on the left and 1e-05 on the right" in found["explanation"]
    assert blamed(compared(api, *sides, tolerance=found["passing_tolerance"] * 0.98)) == blamed(job)
    assert blamed(compared(api, *sides, tolerance=found["passing_tolerance"])) != blamed(job)
    assert blamed(compared(api, *sides, tolerance=passing)) is None


def test_ranks_of_one_dump(api, samples):
    dump = samples / "hard-cases/probe-drift"
    assert blamed(compared(api, dump, (dump, {"rank": 0}))) == ("input", "Module.fc1.Linear.forward.0", 0)
    job = compared(api, (dump, {"rank": 1}), (dump, {"rank": 0}), roles=["weight"])
    found = job["result"]["first_divergence"]
    assert blamed(job) == ("parameter", "Module.fc2.Linear.forward.0", 2)
    assert (found["rank"], found["left"]["slot"]) == (1, "weight")
    assert found["metrics"]["max_abs_error"] == pytest.approx(2.9e-4, rel=0.02)


def test_iterations_of_one_dump(api, samples):
    dump = samples / "ms20-conv-healthy"
    job = compared(api, (dump, {"iteration": 3}), (dump, {"iteration": 1}))
    assert blamed(job) == ("input", "Conv2D-op44", 3)
    assert {(pair["left"]["iteration"], pair["right"]["iteration"]) for pair in pairs(api, job)} == {(3, 1)}
    assert "with itself" not in job["result"]["notes"][-1]
    assert "with itself" in compared(api, dump, (dump, {"iteration": 1}))["result"]["notes"][-1]


@pytest.mark.parametrize(
    ("changed", "kind"),
    [(["Conv2D"], "operation"), (["Conv2D", "Parameter.conv.weight"], "parameter"), (["Parameter.inputs0"], "input")],
)
def test_with_outputs_only_the_graph_tells_the_cause(api, samples, copy_of, changed, kind):
    dump = copy_of("ms20-conv-2rank-fault")
    for start in changed:
        (file,) = dump.glob(f"rank_0/*/0/1/{start}.*")
        np.save(file, np.load(file) * 1.5)
    assert blamed(compared(api, dump, samples / dump.name, select={"ranks": 0})) == (kind, "Conv2D-op44", 1)


def test_a_nan_is_never_excused_by_an_earlier_step(api, tmp_path):
    zeros, faint = np.zeros(8, np.float32), np.full(8, 1e-9, np.float32)
    for side, rest, then in ("left", faint, zeros + np.nan), ("right", zeros, zeros):
        terms = np.ones(64, np.float32)
        save_calls(tmp_path / side, [("Torch.sum.0.forward", [terms], [rest])])
        save_calls(tmp_path / side, [("Torch.sum.0.forward", [terms], [then])], step=1)
    assert blamed(compared(api, tmp_path / "left", tmp_path / "right")) == ("operation", "Torch.sum.0.forward", 1)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return train(tmp_path_factory.mktemp("reference"), np.float32)


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (None, None),
        ("forward", ("operation", "Functional.relu.5.forward", 0)),
        ("backward", ("operation", "Functional.linear.5.backward", 0)),
        ("weights", ("parameter", "Functional.linear.5.forward", 0)),
        ("data", ("input", "Functional.linear.0.forward", 1)),
    ],
)
def test_planted_faults_in_float16(api, tmp_path, reference, fault, expected):
    job = compared(api, train(tmp_path, np.float16, fault), reference)
    assert blamed(job) == expected
    assert job["result"]["statuses"]["inherited"] > 0


def test_a_replaced_call_does_not_shift_the_later_ones(api, tmp_path, reference):
    job = compared(api, train(tmp_path, np.float32, "swap"), reference, select={"iterations": 0})
    lone = {pair["node"].rpartition(".")[0] for pair in pairs(api, job, status="left_only,right_only")}
    assert lone == {"Functional.elu.0", "Functional.relu.5"}
    assert set(job["result"]["statuses"]) == {"identical", "left_only", "right_only"}


def test_cancellation_and_unread_buffers_are_not_blamed(api, tmp_path):
    def run(dtype, seed):
        x = np.random.default_rng(0).standard_normal(500)
        a, b = x.astype(dtype), (x * 1.001).astype(dtype)
        buffer = np.random.default_rng(seed).random(500).astype(dtype)
        calls = [("Torch.sub.0.forward", [a, b], [a - b]), ("Tensor.copy_.0.forward", [buffer, a], [a])]
        return save_calls(tmp_path / dtype, calls)

    job = compared(api, run("float16", 1), run("float32", 2))
    assert blamed(job) is None
    assert [pair["metrics"]["rel_l2_error"] > 0.1 for pair in pairs(api, job, status="inherited")] == [True, True]


@pytest.mark.parametrize(
    ("table", "left"),
    [("bf16-vs-fp32-step1", "probe-tensor-mix-bf16-healthy"), ("fault-vs-healthy-step2", "probe-tensor-mix-fault")],
)
def test_metrics_equal_those_of_msprobe(api, samples, table, left):
    job = compared(api, samples / left, samples / "probe-tensor-mix-healthy", select={"iterations": int(table[-1])})
    ours = {f"{pair['node']}.{pair['io']}.{pair['slot']}": pair["metrics"] for pair in pairs(api, job)}
    columns = {"Cosine": ("cosine", 1e-6), "EucDist": ("l2_error", 1e-9), "MaxAbsErr": ("max_abs_error", 1e-9)}
    agreed = 0
    with open(samples / f"probe-reference-results/compare-tensor-{table}.csv", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            for column, (name, margin) in columns.items():
                if row["NPU Name"] in ours and row[column][:1].isdigit():
                    assert ours[row["NPU Name"]][name] == pytest.approx(float(row[column]), rel=1e-6, abs=margin), row
                    agreed += 1
    assert agreed > 60


def test_unwritten_memory_counts_only_if_something_computes_with_it(api, samples):
    filled, partly = ([samples / f"msprobe-cases/buffer-{rows}-{junk}" for junk in (1, 5)] for rows in (6, 5))
    assert compared(api, *filled)["verdict"] == "clean"
    assert blamed(compared(api, *partly)) == ("input", "Tensor.narrow.0.forward", 0)


def test_a_result_that_differs_is_not_excused_by_a_last_view(api, tmp_path):
    def run(name, value):
        x = np.full((2, 3), value, np.float32)
        return save_calls(tmp_path / name, [("Tensor.view.0.forward", [x], [x.ravel()])])

    assert blamed(compared(api, run("left", 1), run("right", 2))) == ("input", "Tensor.view.0.forward", 0)


@pytest.mark.parametrize(
    ("one", "other", "differ"), [("6.0", "inf", True), ("-inf", "inf", True), ("inf", "Infinity", False)]
)
def test_an_infinite_argument_counts_alike_on_either_side(one, other, differ):
    sides = (("max", one),), (("max", other),)
    assert bool(differing_arguments(*sides)) == bool(differing_arguments(*reversed(sides))) == differ

"""The conditions that look beyond one summary. The conformance cases cover MindSpore's own in depth."""

import numpy as np
import pytest

from tests.serving import save_tensor


@pytest.fixture
def outcomes(api, tmp_path):
    """Checks one weight, given by (iteration, rank), and returns what each got: True, or its errors."""

    def check(copies, condition, select=None, **parameters):
        for (iteration, rank), values in copies.items():
            save_tensor(tmp_path, "fc.weight", values, iteration, rank)
        _, hits = api.check(api.register(tmp_path, select=select), condition, outcome="all", **parameters)
        return {(hit["tensor"]["iteration"], hit["tensor"]["rank"]): hit["errors"] or True for hit in hits}

    return check


def over_iterations(*values):
    return {(iteration, 0): each for iteration, each in enumerate(values)}


def over_ranks(*values):
    return {(0, rank): each for rank, each in enumerate(values)}


def test_the_previous_tensor_is_at_the_preceding_dumped_iteration(outcomes):
    found = outcomes({(0, 0): [1], (2, 0): [1], (10, 0): [2], (11, 0): [2]}, "not_changed")
    assert found == {(0, 0): ["no_previous"], (2, 0): True, (11, 0): True}


def test_an_iteration_left_out_of_the_index_is_not_skipped_over(outcomes):
    found = outcomes(over_iterations([1], [2], [1]), "not_changed", select={"iterations": [0, 2]})
    assert found == {(0, 0): ["no_previous"], (2, 0): ["no_previous"]}


def test_a_change_from_an_unusable_tensor_is_undecided(outcomes):
    found = outcomes(over_iterations([1], [1, 2], [np.inf, 1], [1, 1], [3, 1]), 18, abs_mean_update_ratio_gt=0.9)
    assert list(found.values()) == [["no_previous"], ["no_previous"], ["inf"], ["no_previous"], True]


def test_an_empty_tensor_holds_no_nan_and_has_no_maximum(outcomes):
    assert outcomes(over_iterations([]), "has_nan") == {}
    assert outcomes({}, "max_gt", param=0) == {(0, 0): ["empty"]}


def test_init_checks_only_the_initial_values(api, samples):
    _, hits = api.check(api.register(samples / "conformance/dump"), "init", max_gt=-1e9)
    assert [hit["tensor"]["iteration"] for hit in hits] == [-1] * 8


def test_saturated(outcomes):
    halves = [np.array(values, np.float16) for values in ([1, -65504], [65472], [np.nan, 65504], [np.inf])]
    assert outcomes(over_iterations(*halves, [65504], np.array([127], np.int8)), "saturated") == {
        (0, 0): True,
        (2, 0): True,
    }


def test_float16_range_agrees_with_a_cast(outcomes):
    arrays = [np.array([1, value], np.float32) for value in (65519, 65520, -1e5, 0, 2**-25, 2**-24.9, -1e-9)]
    with np.errstate(over="ignore"):
        lost = [np.isinf(x.astype(np.float16)).any() or ((x.astype(np.float16) == 0) != (x == 0)).any() for x in arrays]
    assert outcomes(over_iterations(*arrays), "float16_range") == {(i, 0): True for i, each in enumerate(lost) if each}


@pytest.mark.parametrize(
    ("copies", "odd"),
    [
        ([[1, 2], [1, 2], [1, 2]], []),
        ([[2, 1], [1, 2], [1, 2]], [0]),
        ([[1, 2], [1, 2.001]], [1]),
        ([[1, np.nan], [1, 2]], [0]),
        ([[1, np.nan], [1, np.nan]], []),
        ([[1], [2], [3], [3], [1, 1]], [0, 1, 4]),
    ],
)
def test_rank_mismatch_names_the_odd_rank(outcomes, copies, odd):
    assert outcomes(over_ranks(*copies), "rank_mismatch") == {(0, rank): True for rank in odd}


def test_rank_mismatch_finds_the_recorded_drift(api, samples):
    _, hits = api.check(api.register(samples / "hard-cases/probe-drift"), "rank_mismatch")
    found = [tuple(hit["tensor"][key] for key in ("node", "slot", "iteration", "rank")) for hit in hits]
    assert found == [("Module.fc2.Linear.forward.0", "weight", iteration, 1) for iteration in (2, 3)]
    assert hits[0]["note"] == "Rank 1 differs from rank 0."


def test_one_rank_alone_is_undecided(outcomes):
    assert outcomes(over_ranks([1]), "rank_mismatch") == outcomes({}, "rank_outlier") == {(0, 0): ["no_peers"]}


def test_rank_outlier(outcomes):
    assert outcomes(over_ranks([1], [2], [50], [1.5], [0.01]), "rank_outlier") == {(0, 2): True, (0, 4): True}
    assert outcomes({}, "rank_outlier", abs_max_factor=100) == {(0, 4): True}


def test_spike_flags_the_jump_and_not_the_return(outcomes):
    found = outcomes(over_iterations([1], [1.2], [90], [1.1], [0.9], [0.001]), "spike")
    assert found == {(0, 0): ["no_previous"], (1, 0): ["no_previous"], (2, 0): True, (5, 0): True}


def test_of_two_ranks_that_are_far_apart_neither_is_singled_out(outcomes):
    assert outcomes(over_ranks([1], [0]), "rank_outlier") == {(0, 0): True, (0, 1): True}

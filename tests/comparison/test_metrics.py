import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest

from benchmarks.comparison import agree, numpy_loop, write_workload
from tests.comparison.runs import blamed, compared, pairs, save_plain

NAN, INF = math.nan, math.inf


def metrics_of(api, folder, cases, **options):
    sides = [save_plain(folder / str(side), {name: case[side] for name, case in cases.items()}) for side in (0, 1)]
    return {pair["node"]: pair["metrics"] for pair in pairs(api, compared(api, *sides, **options))}


def test_any_two_dtypes_and_layouts_against_numpy(api, tmp_path):
    random = np.random.default_rng(0)
    dtypes = ["?", "i1", "u2", "i4", "i8", "f2", ">f4", "f4", "f8", "c8", ml_dtypes.bfloat16]
    cases = {}
    for index in range(60):
        shape = [(), (7,), (3, 5, 2), (70, 1000)][index % 4]
        left, right = (np.asarray(random.random(shape) * 20 + 1) for _ in range(2))
        one, other = (dtypes[i] for i in random.integers(len(dtypes), size=2))
        cases[f"bf16_{index}"] = left.astype(one, order="CF"[index % 3 == 0]), right.astype(other)
    found = metrics_of(api, tmp_path, cases, rtol=0.3, atol=0.7)
    assert found.keys() == cases.keys()
    for name, case in cases.items():
        a, b = (side.astype(np.complex128).real for side in case)
        errors, metrics = np.abs(a - b), found[name]
        expected = {
            "max_abs_error": errors.max(),
            "max_rel_error": (errors / b).max(),
            "rel_l2_error": np.linalg.norm(errors) / np.linalg.norm(b),
            "cosine": np.vdot(a, b) / np.linalg.norm(a) / np.linalg.norm(b),
            "within_tolerance": np.isclose(a, b, 0.3, 0.7).mean(),
        }
        assert {key: metrics[key] for key in expected} == pytest.approx(expected, rel=1e-9), name
        if errors.max():
            assert metrics["max_abs_error_at"] == list(np.unravel_index(errors.argmax(), a.shape))
            assert (errors / b)[tuple(metrics["max_rel_error_at"])] == pytest.approx(expected["max_rel_error"])


def test_awkward_values(api, tmp_path):
    cases = {
        "masked": ([NAN, -INF, INF, 4], [NAN, -INF, INF, 2]),
        "one-sided": ([NAN, -INF, 1, 3], [1, INF, INF, 3]),
        "all_nan": ([NAN], [1.0]),
        "signed_zero": ([-0.0], [0.0]),
        "from_zero": ([1.0, 0], [0.0, 0]),
        "empty": ([], []),
        "huge": ([3e200, 0], [0, 4e200]),
        "tiny": ([3e-200, 0], [0, 4e-200]),
        "ids": ([2**62 + 1], [2**62]),
        "turned": ([1j], [1 + 0j]),
    }
    found = metrics_of(api, tmp_path, {name: tuple(map(np.array, case)) for name, case in cases.items()})
    expected = {
        "masked": {"non_finite_mismatches": 0, "rel_l2_error": 1, "within_tolerance": 0.75, "max_abs_error_at": [3]},
        "one-sided": {"non_finite_mismatches": 3, "max_abs_error": 0, "within_tolerance": 0.25},
        "all_nan": {"non_finite_mismatches": 1, "max_abs_error": None, "cosine": None},
        "signed_zero": {"bitwise_equal": False, "max_abs_error": 0, "cosine": 1},
        "from_zero": {"rel_l2_error": "Infinity", "cosine": None, "max_rel_error": 0},
        "empty": {"bitwise_equal": True, "within_tolerance": 1},
        "huge": {"rel_l2_error": pytest.approx(1.25), "cosine": 0},
        "tiny": {"rel_l2_error": pytest.approx(1.25), "cosine": 0},
        "ids": {"max_abs_error": 1, "max_rel_error": float(Fraction(1, 2**62)), "within_tolerance": 0},
        "turned": {"max_abs_error": pytest.approx(math.sqrt(2)), "cosine": 0},
    }
    assert {name: {key: found[name][key] for key in wanted} for name, wanted in expected.items()} == expected


def test_no_tolerance_passes_a_nan(api, tmp_path):
    left, right = (save_plain(tmp_path / str(x), {"loss": np.array([x, 1.0])}) for x in (NAN, 1.0))
    job = compared(api, left, right, tolerance=1e30)
    assert blamed(job) == ("operation", "loss", 0)
    assert job["result"]["first_divergence"]["passing_tolerance"] is None


@pytest.mark.parametrize("order", "CF")
def test_a_pair_of_several_pieces(api, tmp_path, order):
    right = np.full((3000, 3000), 2, np.int8)
    left = right.copy(order=order)
    left[5, 5], left[2999, 7] = 5, 6
    (metrics,) = metrics_of(api, tmp_path, {"large": (left, right)}).values()
    assert (metrics["max_abs_error"], metrics["max_abs_error_at"]) == (4, [2999, 7])
    assert (metrics["l2_error"], metrics["rel_l2_error"]) == pytest.approx((5, 5 / 6000))


def test_the_benchmark_agrees_and_can_disagree(api, tmp_path):
    left, right = tmp_path / "left", tmp_path / "right"
    write_workload(left, right, 2 << 20)
    found, loop = pairs(api, compared(api, left, right)), numpy_loop(left, right)
    agree(found, loop)
    loop["layer_3"]["cosine"] -= 1e-6
    with pytest.raises(AssertionError, match="cosine of layer_3"):
        agree(found, loop)

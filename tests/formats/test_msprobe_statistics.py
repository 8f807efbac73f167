import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dumpscope.formats.msprobe.statistics import recorded_stats
from dumpscope.tensors.encoding import Encoding
from dumpscope.tensors.stats import TensorStats
from dumpscope.tensors.stats_columns import to_tuples

VALUES = st.sampled_from([0.0, 1.0, -2.5, 3e38, -3e38, 1e-30, 1e-60, 1e60, math.inf, -math.inf, math.nan])


def stats_of(item, dtype, size):
    return to_tuples(recorded_stats([item], [Encoding(dtype, (size,))]))[0]


def stats(low, high, mean=None, norm=None, dtype="float32", **more):
    return stats_of({"shape": [4], "Min": low, "Max": high, "Mean": mean, "Norm": norm} | more, dtype, 4)


@given(st.lists(VALUES, min_size=1, max_size=3), st.sampled_from(["float32", "float64"]))
def test_every_figure_that_is_given_is_true(listed, dtype):
    with np.errstate(all="ignore"):
        values = np.array(listed).astype(dtype).astype(float)
        seen = values.astype("float32")
        recorded = {"Min": seen.min(), "Max": seen.max(), "Mean": seen.mean(), "Norm": np.sqrt(np.sum(seen * seen))}
    item = {"shape": [len(values)]} | {name: float(number) for name, number in recorded.items()}
    ours = stats_of(item, dtype, len(values))._asdict()
    finite = values[np.isfinite(values)]
    masks = {"nan": np.isnan(values), "pos_inf": values == math.inf, "neg_inf": values == -math.inf}
    for name, mask in masks.items():
        assert ours[f"has_{name}"] in (None, mask.any())
    for name, mask in (masks | {"zero": values == 0, "negative": values < 0, "positive": values > 0}).items():
        assert ours[f"{name}_count"] in (None, mask.sum())
    measures = {"min": np.min, "max": np.max, "mean": np.mean, "l2_norm": np.linalg.norm}
    for name, measure in (measures | {"abs_mean": lambda some: np.abs(some).mean(), "sd": np.std}).items():
        if ours[name] is not None:
            assert ours[name] == pytest.approx(measure(finite), abs=1e-6 * np.abs(finite).max() + 1e-44)


def test_nan_leaves_the_rest_unknown():
    assert stats(math.nan, math.nan, math.nan, math.nan) == stats("NaN", "nan") == TensorStats(4, has_nan=True)


def test_an_infinite_norm_beside_finite_extremes_is_only_unknown():
    found = stats(-6e4, 6e4, 1.0, math.inf, "float16")
    assert (found.non_finite, found.mean, found.l2_norm) == (False, 1.0, None)


def test_a_mask_keeps_its_finite_extremes():
    found = stats("-inf", 2.0, -math.inf, math.inf, Min_except_inf_nan=-3.0)
    assert (found.has_nan, found.has_pos_inf, found.has_neg_inf) == (False, False, True)
    assert (found.min, found.max, found.mean, found.l2_norm) == (-3.0, 2.0, None, None)


@pytest.mark.parametrize(
    ("low", "high", "counts"),
    [(0, 0, (4, 0, 0)), (1, 2, (0, 0, 4)), (-2, -1, (0, 4, 0)), (False, True, (None, 0, None)), (-1, 1, (None,) * 3)],
)
def test_counts_that_the_extremes_prove(low, high, counts):
    found = stats(low, high)
    assert (found.zero_count, found.negative_count, found.positive_count) == counts


def test_an_infinite_float64_extreme_proves_inf_only_if_it_was_not_narrowed():
    assert stats(0.0, math.inf, dtype="float64").has_pos_inf
    assert stats(0.0, math.inf, math.inf, math.inf, "float64").has_pos_inf is None


def test_nothing_recorded_is_nothing_known():
    assert stats(None, None) == TensorStats(4)

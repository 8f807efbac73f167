import json
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dumpscope.errors import Invalid
from dumpscope.tensors import views
from dumpscope.tensors.views import histogram, preview, slice_stats
from tests.tensors.stored import sliced, ways, widened

pytestmark = pytest.mark.filterwarnings("error")

ends = st.none() | st.sampled_from([-1.7e308, -2.5, 0.0, 7.0, 1.7e308])


@given(case=sliced(), way=ways)
def test_stats_describe_the_slice(disk, case, way):
    values, text, expected = case
    found, wide = disk.view(slice_stats, values, text=text, way=way), widened(expected)
    assert (found.count, found.shape, found.nan_count) == (wide.size, list(wide.shape), np.isnan(wide).sum())
    assert found.max == max(wide[np.isfinite(wide)], default=None)
    non_finite = [(index, str(wide[tuple(index)])) for index in np.argwhere(~np.isfinite(wide))[:10].tolist()]
    assert [(element.index, str(element.value)) for element in found.first_non_finite] == non_finite


@given(case=sliced(), way=ways, bins=st.integers(1, 9), low=ends, high=ends)
def test_a_histogram_counts_every_value_once(disk, case, way, bins, low, high):
    values, text, expected = case
    if None not in (low, high):
        low, high = sorted((low, high))
    found, wide = disk.view(histogram, values, bins, low, high, text=text, way=way), widened(expected).ravel()
    finite, edges = wide[np.isfinite(wide)], np.array(found.edges)
    assert len(edges) == bins + 1
    assert np.isfinite(edges).all()
    assert (edges[1:] > edges[:-1]).all()
    assert found.counts == np.histogram(finite, edges)[0].tolist()
    assert found.below_count == (0 if low is None else (finite < edges[0]).sum())
    assert found.above_count == (0 if high is None else (finite > edges[-1]).sum())
    assert found.nan_count == np.isnan(wide).sum()
    assert (found.pos_inf_count, found.neg_inf_count) == ((wide == np.inf).sum(), (wide == -np.inf).sum())


@pytest.mark.parametrize("values", [np.random.default_rng(0).standard_normal(300_000), np.full(5, 3.0), np.empty(0)])
def test_default_bins_are_numpys(disk, values):
    found = disk.view(histogram, values, 20, None, None)
    counts, edges = np.histogram(values, 20)
    assert (found.counts, found.edges) == (counts.tolist(), edges.tolist())


@pytest.mark.parametrize("values", [[-np.finfo(float).max, np.finfo(float).max], [np.finfo(float).max], [0, 5e-324]])
def test_bins_at_the_ends_of_float64(disk, values):
    found = disk.view(histogram, np.array(values), 7, None, None)
    assert sum(found.counts) == len(values)
    assert all(-np.inf < low < high < np.inf for low, high in pairwise(found.edges))


@pytest.mark.parametrize("arguments", [(0, None, None), (4, 2, 1), (4, np.nan, None), (4, 0, np.inf)])
def test_impossible_bins_are_refused(disk, arguments):
    with pytest.raises(Invalid):
        disk.view(histogram, np.ones(3), *arguments)


@given(case=sliced(), way=ways, rows=st.integers(1, 4), columns=st.integers(1, 4), chunk=st.integers(1, 40))
def test_each_cell_of_a_preview_reduces_its_own_elements(disk, monkeypatch, case, way, rows, columns, chunk):
    monkeypatch.setattr(views, "CHUNK", chunk)
    values, text, expected = case
    found, wide = disk.view(preview, values, rows, columns, text=text, way=way), widened(expected).ravel()
    assert len(found.values) == len(found.row_edges) - 1 <= rows
    assert len(found.column_edges) - 1 <= columns
    row, column = np.divmod(np.arange(wide.size), found.width)
    covered = 0
    for i, (top, bottom) in enumerate(pairwise(found.row_edges)):
        for j, (left, right) in enumerate(pairwise(found.column_edges)):
            cell = wide[(top <= row) & (row < bottom) & (left <= column) & (column < right)]
            covered += cell.size
            assert found.values[i][j] == max(cell[np.isfinite(cell)], key=lambda x: (abs(x), x), default=None)
            assert found.nan_counts[i][j] == np.isnan(cell).sum()
            assert found.pos_inf_counts[i][j] == (cell == np.inf).sum()
            assert found.neg_inf_counts[i][j] == (cell == -np.inf).sum()
    assert covered == wide.size


def test_a_lone_nan_shows_in_every_view(disk):
    values = np.zeros((4, 250, 1000), np.float32)
    values[3, 7, 999] = np.nan
    assert np.argwhere(disk.view(preview, values, 4, 10).nan_counts).tolist() == [[3, 9]]
    assert np.shape(disk.view(preview, values.ravel(), 16, 16).values) == (16, 16)
    document = json.loads(disk.view(slice_stats, values).model_dump_json())
    assert document["first_non_finite"] == [{"index": [3, 7, 999], "value": "NaN"}]

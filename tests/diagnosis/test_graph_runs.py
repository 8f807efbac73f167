"""MindSpore graph-mode runs against what `write_graph_runs.py` planted, with and without their graph files."""

import json
import shutil
from fnmatch import fnmatch

import pytest


@pytest.fixture
def without_graphs(copy_of):
    def strip(name):
        dump = copy_of(f"graph-runs/{name}")
        for folder in ("graphs", "execution_order"):
            shutil.rmtree(dump / "rank_0" / folder)
        return dump

    return strip


def assert_as_planted(dump, origin, with_line=True):
    truth = json.loads((dump / "truth.json").read_text())
    assert bool(origin) == bool(truth), dump.name
    if truth:
        assert fnmatch(origin["node"], f"*{truth['node']}".replace("/", "[/_]")), dump.name
        assert all(origin[key] == truth[key] for key in ("kind", "iteration", "rank")), dump.name
        if with_line and truth["line"]:
            assert origin["source"]["line"] == truth["line"], dump.name


def test_graph_runs(samples, diagnose):
    dumps = sorted((samples / "graph-runs").iterdir())
    assert len(dumps) > 10
    for dump in dumps:
        assert_as_planted(dump, diagnose(dump)["origin"])


@pytest.mark.parametrize("name", ["mask_stored-ms20-both", "mask_stored-ms20-outputs", "mask_stored-ms210-outputs"])
def test_a_mask_kept_as_a_parameter_is_no_hit(samples, recommended_hits, name):
    assert recommended_hits(samples / "graph-runs" / name) == []


@pytest.mark.parametrize(
    "name",
    [
        "masked_row-ms20-both",
        "masked_row-ms20-outputs",
        "scaling-ms210-outputs",
        "scaling_by_select-ms210-outputs",
        "scaling_unguarded-ms210-outputs",
    ],
)
def test_without_graph_files(without_graphs, diagnose, name):
    dump = without_graphs(name)
    assert_as_planted(dump, diagnose(dump)["origin"], with_line=False)


@pytest.mark.parametrize(
    ("name", "doubt"),
    [("bad_weight-ms20-outputs", "A weight may have been bad"), ("scaling-ms20-outputs", "A loss scaler may have")],
)
def test_what_only_the_graph_could_decide_is_said(without_graphs, diagnose, name, doubt):
    assert doubt in diagnose(without_graphs(name))["origin"]["explanation"]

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


def test_without_the_graph_a_bad_weights_reader_is_not_said_to_have_made_it(samples, without_graphs, diagnose):
    origin = diagnose(without_graphs("bad_weight-ms20-outputs"))["origin"]
    assert origin["alternatives"][0].startswith("A weight may have been bad already")
    assert "produced" not in origin["explanation"]
    assert diagnose(samples / "graph-runs/bad_weight-ms20-outputs")["origin"]["alternatives"] == []


def test_without_scopes_a_step_that_a_scaler_may_have_skipped_is_undecided(without_graphs, diagnose, own_api):
    dump = without_graphs("scaling-ms20-outputs")
    found = diagnose(dump)
    assert (found["verdict"], found["origin"]) == ("incomplete", None)
    assert "iterations 0-1, first at Cast-op59" in found["reasons"][0]
    check = own_api.run(f"/dumps/{own_api.register(dump)}/checks", {})
    assert (check["verdict"], "loss scaler" in check["reasons"][0]) == ("incomplete", True)


def test_the_execution_order_alone_tells_that_it_was_skipped(copy_of, diagnose):
    dump = copy_of("graph-runs/scaling-ms20-outputs")
    shutil.rmtree(dump / "rank_0/graphs")
    assert diagnose(dump)["verdict"] == "clean"

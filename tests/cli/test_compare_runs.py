"""Runs that differ inside: a correct one is never blamed, and a faulty one is blamed in the right place."""

import re

import pytest

from tests.recording import record_all


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    return record_all(tmp_path_factory.mktemp("comparisons"), "write_comparison_runs", values=True)


@pytest.fixture(params=["msprobe", "recording"])
def runs(request, samples, recorded):
    return recorded if request.param == "recording" else samples / "comparisons"


@pytest.mark.parametrize(("left", "right"), [("eager", "sdpa"), ("sdpa", "eager"), ("port", "library")])
def test_a_difference_that_does_not_last_is_no_fault(dumpscope, runs, left, right):
    ran = dumpscope("compare", runs / left, runs / right)
    assert ran.status == 0
    assert "The final output" in ran.out
    assert "The largest errors" in ran.out


def test_a_wrong_table_is_blamed_on_its_reader_whose_inputs_are_not_said_to_agree(dumpscope, runs):
    ran = dumpscope("compare", runs / "port-base", runs / "library", "--json")
    found = ran.json["first_divergence"]
    assert (ran.status, found["kind"], found["module"]) == (1, "input", "blocks.0.attention")
    assert found["source"]["code"].endswith("# base")
    assert "agrees" not in found["explanation"]


def test_a_padded_batch_gives_no_verdict_but_the_slice_that_does(dumpscope, runs):
    sides = runs / "padded", runs / "unpadded"
    ran = dumpscope("compare", *sides)
    advice = re.search(r"(--left-slice) '(.*?)'", ran.err)
    assert (ran.status, "The final output" in ran.out) == (2, False)
    assert dumpscope("compare", *sides, *advice.groups()).status == 0
    assert dumpscope("compare", *sides, "--role", "weight").status == 0


def test_no_slice_is_offered_where_no_name_is_shared(dumpscope, recorded):
    ran = dumpscope("compare", recorded / "port", recorded / "unpadded")
    assert (ran.status, "the same batch" in ran.err, "slice" in ran.err) == (2, True, False)


def test_a_fault_shows_through_a_slice(dumpscope, recorded):
    ran = dumpscope("compare", recorded / "padded-faulty", recorded / "unpadded", "--left-slice", ":, :5", "--json")
    found = ran.json["first_divergence"]
    assert (ran.status, found["module"]) == (1, "model.layers.0.self_attn.o_proj")
    assert "agrees" not in found["explanation"]


def test_two_ranks_against_one_give_no_verdict_but_their_weights_do(dumpscope, runs):
    sides = runs / "two-ranks", runs / "one-rank"
    ran = dumpscope("compare", *sides)
    assert (ran.status, "--role weight" in ran.err, ran.err.count("differ in shape")) == (2, True, 1)
    assert dumpscope("compare", *sides, "--role", "weight").status == 0


def test_ranks_that_never_share_their_gradients(dumpscope, recorded):
    ran = dumpscope("compare", recorded / "unsynchronised", recorded / "one-rank", "--role", "weight", "--json")
    assert (ran.status, ran.json["first_divergence"]["kind"]) == (1, "parameter")


def test_a_selection_does_not_let_an_earlier_mistake_excuse_itself(dumpscope, recorded):
    assert dumpscope("compare", recorded / "port-base", recorded / "library", "--node", "blocks.1.*").status == 1


def test_activations_saved_by_hooks_are_judged_in_their_own_order(dumpscope, samples):
    ran = dumpscope("compare", samples / "comparisons/hooks-faulty", samples / "comparisons/hooks", "--json")
    assert (ran.status, ran.json["first_divergence"]["node"]) == (1, "model.layers.0.self_attn.o_proj")


def test_a_slice_that_is_none(dumpscope, recorded):
    ran = dumpscope("compare", recorded / "padded", recorded / "unpadded", "--left-slice", "first five")
    assert (ran.status, "first five" in ran.err) == (2, True)

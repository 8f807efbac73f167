"""The Watchpoints tab."""

import re

import pytest
from playwright.sync_api import expect

from tests.serving import save_tensor
from tests.web.pages import button, card


@pytest.fixture
def dump(api, tmp_path):
    for iteration in range(3):
        save_tensor(tmp_path, "Add-op1", [5], iteration)
        save_tensor(tmp_path, "Mul-op2", [70], iteration)
    return api.register(tmp_path)


def test_the_form_counts_matches_and_refuses_at_the_field(page, api, visit, dump, tolerated):
    tolerated.append("422")
    visit(f"/dumps/{dump}/watchpoints")
    button(page, "New").click()
    expect(page.get_by_text("Matches 6 tensors.")).to_be_visible()
    page.get_by_label("Nodes").fill("Add*")
    expect(page.get_by_text("Matches 3 tensors.")).to_be_visible()
    reversed_range = {"range_percentage_gt": "5", "range_start_inclusive": "2", "range_end_inclusive": "1"}
    for condition, typed, message in [
        ("max_gt", {"param": ""}, "Give a threshold"),
        ("all_zero", {"zero_percentage_ge": "150%"}, "between 0 and 100"),
        ("range", reversed_range, "ends before it starts"),
        ("spike", {"window": "500"}, "^Make it at most 100"),
        ("has_nan", {"Nodes": "Ad-op1"}, "No tensor .* Did you mean 'Add-op1'"),
        ("has_nan", {"Nodes": "", "Ranks": "-1"}, "Ranks count from 0"),
    ]:
        page.get_by_label("Condition").select_option(condition)
        for name, text in typed.items():
            (last := card(page, "New watchpoint").get_by_label(name, exact=True)).fill(text)
        button(page, "Save").click()
        expect(last).to_have_accessible_description(re.compile(message))
        expect(page.get_by_role("alert")).to_be_in_viewport()
    assert api.all(f"/dumps/{dump}/watchpoints") == []


def test_delete_is_in_view_asks_first_and_takes_one_on_a_double_click(page, api, visit, dump):
    kept = [api.watch(dump, condition) for condition in ("has_nan", "has_inf", "rank_mismatch")][1:]
    visit(f"/dumps/{dump}/watchpoints")
    expect(page.locator(".watchpoints li").last).to_contain_text("on every weight")
    expect(page.locator(".watchpoints .actions").first).to_have_css("opacity", "1")
    expect(button(page, "New")).to_be_in_viewport(ratio=1)
    asked = []
    page.on("dialog", lambda dialog: asked.append(dialog.message) or dialog.accept())
    button(page, "Delete").first.dblclick(delay=300)
    expect(page.locator(".watchpoints li")).to_have_count(2)
    assert (len(asked), [each["id"] for each in api.all(f"/dumps/{dump}/watchpoints")]) == (1, kept)


@pytest.mark.parametrize(("targets", "share"), [(None, 150), ([{"node": "nothing"}], 50)])
def test_a_rule_that_cannot_hit_does_not_read_as_no_hits(page, api, visit, dump, targets, share):
    assert api.check(dump, "all_zero", targets, zero_percentage_ge=share)[0]["verdict"] == "incomplete"
    visit(f"/dumps/{dump}/watchpoints")
    expect(card(page, "Hits").locator(".empty strong")).to_have_text("Not every watchpoint could hit")


def test_an_edit_renames_hits_and_marks_them_as_older(page, api, visit, dump):
    api.check(dump, "max_gt", param=50)
    visit(f"/dumps/{dump}/watchpoints?group=999999")  # of a watchpoint that is gone
    rows = card(page, "Hits").locator("tbody tr")
    expect(rows).to_have_count(3)
    button(page, "Edit").click()
    page.get_by_label("Name").fill("too big")
    page.get_by_label("param", exact=True).fill("100")
    button(page, "Save").click()
    expect(rows.first).to_contain_text("too bigbefore an edit")
    expect(card(page, "Latest check")).to_contain_text("have changed since this check")
    button(page, "Run check").click()
    expect(card(page, "Hits").locator(".empty strong")).to_have_text("No hits")


def test_the_recommended_set_takes_the_iterations_and_names_what_is_disabled(page, api, visit, dump):
    jump = api.ok("POST", f"/dumps/{dump}/watchpoints/recommended")["items"][3]
    api.ok("PATCH", f"/watchpoints/{jump['id']}", {"enabled": False})
    visit(f"/dumps/{dump}/watchpoints")
    page.get_by_label("Iterations").fill("1-2")
    button(page, "Run the recommended set").click()
    expect(card(page, "Latest check")).to_contain_text("4 tensors checked")
    expect(card(page, "Latest check")).to_contain_text("leaves out what is disabled: weights jump")


def test_a_clean_check_explains_what_it_passed_over_and_is_not_amber(page, api, visit, dump):
    assert api.check(dump, "change_too_large", abs_mean_update_ratio_gt=1)[0]["verdict"] == "clean"
    visit(f"/dumps/{dump}/watchpoints")
    expect(card(page, "Latest check")).to_contain_text("2 passed over by a rule that does not apply to them")
    expect(page.locator("main .warn")).to_have_count(0)

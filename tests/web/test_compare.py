"""The Compare tab."""

import csv
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.serving import save_tensor
from tests.web.pages import button, card, headline, link, save_statistics, statistics


@pytest.fixture
def runs(api, tmp_path):
    """Two dumps whose weights have other names, and differ most at [17, 9]."""
    weights = np.ones((30, 20), np.float32)
    save_tensor(tmp_path / "reference", "dense.weight", weights)
    weights[3, 3], weights[17, 9] = 1.5, 4
    save_tensor(tmp_path / "port", "fc.weight", weights)
    return api.register(tmp_path / "port"), api.register(tmp_path / "reference")


def test_a_mapped_pair_opens_at_its_worst_element_and_downloads(page, api, visit, runs, tolerated, tmp_path):
    tolerated.append("422")
    visit(f"/dumps/{runs[0]}/compare")
    page.get_by_label("Right: the reference").select_option(str(runs[1]))
    page.get_by_label("weight", exact=True).check()
    (mapping := tmp_path / "names.csv").write_text("left;right\r\nfc.weight\r\n", encoding="utf-8-sig")
    page.get_by_label("Mapping file").set_input_files(mapping)
    button(page, "Compare").click()
    expect(page.get_by_label("Mapping file")).to_have_accessible_description(
        "In names.csv, line 2 lacks its right name. Fill it in, or remove it."
    )
    (mapping := tmp_path / "fixed.csv").write_text("left;right\r\nfc.weight;dense.weight\r\n", encoding="utf-8-sig")
    page.get_by_label("Mapping file").set_input_files(mapping)
    button(page, "Compare").click()
    expect(page.get_by_label("Comparison")).to_contain_text("port against reference · only weight · 1 name mapped")

    with page.expect_download() as download:
        button(page, "Download CSV").click()
    (row,) = csv.DictReader(download.value.path().read_text(encoding="utf-8-sig").splitlines())
    assert (row["right_node"], float(row["max_abs_error"])) == ("dense.weight", 3)

    link(page, "pair").click()
    for side, value in ("Left", "4.0"), ("Right", "1.0"), ("Difference", "3"):
        expect(card(page, side).locator("[aria-current]")).to_have_attribute("title", f"[17, 9] = {value}")
    page.go_back()
    expect(page.get_by_label("Right: the reference")).to_have_value(str(runs[1]))
    expect(page.get_by_label("Keep the mapping of 1 name")).to_be_checked()


def compared(api, folder, left, right, slices=None):
    """The address of the comparison of two files of arrays."""
    sides = {}
    for side, arrays in ("left", left), ("right", right):
        np.savez(folder / f"{side}.npz", **arrays)
        sides[side] = {"dump": api.register(folder / f"{side}.npz"), "slice": (slices or {}).get(side)}
    api.ended(api.ok("POST", "/comparisons", sides))
    return f"/dumps/{sides['left']['dump']}/compare"


@pytest.mark.parametrize(
    ("name", "stored", "slices", "wrong", "at"),
    [
        ("hidden", lambda values: values.reshape(1, 5, 6, 700), {}, -1, "0, 2, 5, 9"),
        ("fc.weight", lambda values: values.T.copy(), {}, np.nan, "9, 17"),
        ("hidden", lambda values: np.pad(values[4:], [(0, 0), (3, 0)]), {"left": "4:", "right": ":, 3:"}, -1, "13, 12"),
    ],
    ids=["reshaped", "transposed", "sliced"],
)
def test_a_pair_shows_the_elements_that_were_compared(page, api, visit, tmp_path, name, stored, slices, wrong, at):
    values = np.arange(21_000, dtype=np.float32).reshape(30, 700)
    right = stored(values.copy())
    values[17, 9] = wrong
    visit(compared(api, tmp_path, {name: values}, {name: right}, slices))
    card(page, "Largest errors").get_by_role("link").click()
    expect(card(page, "Left").locator("[aria-current]")).to_have_attribute("title", re.compile(r"^\[17, 9]"))
    expect(card(page, "Right").locator("[aria-current]")).to_have_attribute("title", f"[{at}] = 11909.0")
    expect(link(card(page, "Right"), "Open the tensor")).to_have_attribute("href", re.compile(at.replace(", ", "%2C")))
    expect(card(page, "Difference").get_by_role("cell", name="0", exact=True)).to_have_count(47)


def test_a_suggested_mapping_is_one_click_and_then_the_layers_show(page, api, visit, tmp_path):
    right = {f"blocks.{n}.weight": np.random.default_rng(n).normal(size=(4, 5)) for n in range(3)}
    left = {name.replace("blocks", "layers"): values for name, values in right.items()}
    left["layers.1.weight"] = left["layers.1.weight"] * 1.5
    visit(compared(api, tmp_path, left | {"extra.weight": np.ones(2)}, right))
    expect(card(page, "Not compared")).to_contain_text("blocks.0.weight")
    button(page, "Compare with this mapping").click()
    expect(card(page, "Layers that differ").locator("tbody tr")).to_have_text(["extra1", "layers.11layers.1.weight0.5"])
    expect(page.get_by_label("Keep the mapping")).to_be_checked()
    page.get_by_label("Ignore").fill("extra.*, layers.1")
    button(page, "Compare").click()
    expect(headline(page)).to_have_text("The runs agree")
    expect(card(page, "Result")).to_contain_text("ignoring extra.*, layers.1")


def test_the_form_outlives_a_live_update(page, api, visit, runs, tmp_path):
    visit(f"/dumps/{runs[0]}/compare")
    page.get_by_label("Right: the reference").select_option(str(runs[1]))
    page.get_by_label("Tolerance").fill("1e-2")
    save_tensor(tmp_path / "newcomer", "Add-op1", [1])
    newcomer = api.register(tmp_path / "newcomer")
    expect(page.locator(f"option[value='{newcomer}']")).to_have_count(1)
    expect(page.get_by_label("Right: the reference")).to_have_value(str(runs[1]))
    expect(page.get_by_label("Tolerance")).to_have_value("1e-2")


def test_agreement_names_its_tolerance_and_is_never_with_itself(page, api, visit, tmp_path):
    for iteration, value in enumerate([1, 1.25]):
        save_tensor(tmp_path, "Add-op1", [value], iteration)
    dump = api.register(tmp_path)
    api.run("/comparisons", {"left": {"dump": dump}, "right": {"dump": dump, "iteration": 0}})
    visit(f"/dumps/{dump}/compare")
    expect(headline(page)).to_have_text("This compares the dump with itself")
    button(page, "Compare").click()
    expect(page.get_by_role("alert")).to_contain_text("compares the dump with itself")
    page.get_by_label("Left iteration").fill("1")
    page.get_by_label("Tolerance").fill("0.5")
    button(page, "Compare").click()
    expect(headline(page)).to_have_text("The runs agree within a tolerance of 0.5")


def test_a_final_output_with_equal_statistics_is_not_called_identical(page, api, visit, tmp_path):
    for side in "left", "right":
        save_statistics(tmp_path / side, [statistics(1.0, shape=[4], Norm=2.0)] * 2)
    sides = {side: {"dump": api.register(tmp_path / side)} for side in ("left", "right")}
    api.run("/comparisons", sides)
    visit(f"/dumps/{sides['left']['dump']}/compare")
    expect(card(page, "Result")).to_contain_text("The final output has the same statistics.")


def test_sorting_by_error_puts_nan_first_and_its_pair_opens_there(page, api, visit, tmp_path):
    for run, results in {"left": [[1, 90], [1, np.nan]], "right": [[1, 2], [1, 2]]}.items():
        for order, values in enumerate(results):
            save_tensor(tmp_path / run, f"Add-op{order}", values, timestamp=order + 1)
    sides = {side: {"dump": api.register(tmp_path / side)} for side in ("left", "right")}
    api.run("/comparisons", sides)
    visit(f"/dumps/{sides['left']['dump']}/compare?status=all&sort=max_abs_error")
    expect(card(page, "Pairs").locator("tbody .name")).to_have_text(["Add-op1", "Add-op0"])
    link(page, "pair").first.click()
    expect(card(page, "Difference").locator("[aria-current]")).to_have_text("NaN")


def test_thousands_of_nodes_and_pairs_can_all_be_reached(page, api, visit, tmp_path):
    for side, last in ("left", 9.0), ("right", 1.0):
        save_statistics(tmp_path / side, [statistics(1.0)] * 3000)
        save_statistics(tmp_path / side, [statistics(1.0)] * 2999 + [statistics(last)], step=1)
    sides = {side: {"dump": api.register(tmp_path / side)} for side in ("left", "right")}
    api.run("/comparisons", sides)
    visit(f"/dumps/{sides['left']['dump']}/compare")
    expect(page.locator(".annotation-text")).to_have_text("first divergence: Torch.add.2999.forward")
    expect(page.get_by_text("only iteration 1, rank 0")).to_be_visible()

    visit(f"/dumps/{sides['left']['dump']}/nodes?search=add")
    expect(page.locator(".tree a")).to_have_count(200)
    button(page, "Show more").click()
    expect(page.locator(".tree a")).to_have_count(400)

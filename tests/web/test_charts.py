"""No chart or figure may mislead."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.serving import save_tensor
from tests.web.pages import button, card, click_chart, link, save_statistics, statistics, tensor_view


def node_view(api, dump, name):
    return f"/dumps/{dump}/nodes?node={api.all(f'/dumps/{dump}/nodes', node=name)[0]['id']}"


def test_a_recordings_overview_plots_its_curves_layers_and_evidence(page, api, visit, recorded_scripts):
    visit(f"/dumps/{api.register(recorded_scripts / 'faulty-vocab_extension')}")
    expect(card(page, "Training").locator("figcaption")).to_have_text(["Loss", "Gradient norm", "Learning rate"])
    expect(card(page, "Diagnosis").locator(".plots figcaption").first).to_contain_text("embed.weight")
    expect(card(page, "Diagnosis").locator("plot-chart").first.locator(".point")).to_have_count(8)
    link(page, "Weights").click()
    expect(card(page, "Layers").locator(".ytick text").first).to_contain_text("weight")
    click_chart(card(page, "Layers").locator("plot-chart"), 3, 0)
    expect(page.get_by_label("Iterations")).to_have_value("3")
    expect(page.locator("tbody .name").first).to_contain_text(page.get_by_label("Node").input_value())


def test_sixteen_ranks_have_a_legend_a_filter_and_a_top_that_can_be_clicked(page, api, visit, tmp_path):
    for step in range(3):
        for rank in range(16):
            save_statistics(tmp_path, [statistics(100.0 if (step, rank) == (1, 11) else 1.0 + rank)], step, rank)
    visit(node_view(api, api.register(tmp_path), "Torch.add.0.forward"))
    expect(page.locator(".legendtext")).to_have_text([f"rank {rank}" for rank in range(16)])
    page.get_by_label("rank", exact=True).select_option("11")
    expect(page.locator(".legendtext")).to_have_text(["rank 11"])
    expect(card(page, "Tensors").locator("tbody tr")).to_have_count(3)
    click_chart(page.locator("plot-chart"), 1, 100)
    expect(page.locator(".heading")).to_contain_text("Iteration1Rank11")


def test_a_series_of_over_ten_thousand_points_is_drawn_to_its_end(page, api, visit, tmp_path):
    heading = "Op Type,Op Name,Task ID,Stream ID,Timestamp,IO,Slot,Data Size,Data Type,Shape,L2Norm Value\n"
    for iteration in range(11):
        rows = (f'Add,Default_Add-op1,0,0,{each + 1},output,0,4,float32,"(1)",{iteration}\n' for each in range(1000))
        (folder := tmp_path / f"rank_0/Net/0/{iteration}").mkdir(parents=True)
        (folder / "statistic.csv").write_text(heading + "".join(rows))
    visit(node_view(api, api.register(tmp_path), "*Add-op1"))
    drawn = page.locator(".js-plotly-plot").evaluate("plot => plot.data[0].y")
    assert (len(drawn), drawn[-1]) == (11_000, 10)


def test_a_final_model_is_plotted_after_its_checkpoints(page, api, visit, tmp_path):
    for folder, value in ("checkpoint-10", 1), ("checkpoint-20", 2), (".", 3):
        (tmp_path / folder).mkdir(exist_ok=True)
        np.savez(tmp_path / folder / "model.npz", **{"fc.weight": np.float32([value])})
    dump = api.register(tmp_path)
    api.check(dump, "has_nan")
    visit(node_view(api, dump, "*fc.weight"))
    expect(page.locator(".xtick text")).to_have_text(["10", "20", "final"])
    assert page.locator(".js-plotly-plot").evaluate("plot => plot.data[0].y") == [1, 2, 3]
    expect(page.locator("main")).not_to_contain_text("constant")


def test_neighbours_are_those_of_an_iteration_and_unknown_until_read(page, api, visit, copy_of):
    dump = api.register(copy_of("probe-tensor-mix-fault"))
    visit(node_view(api, dump, "Torch.log.0.forward") + "&iteration=2")
    expect(card(page, "Consumers")).to_contain_text("Not known in full")
    expect(card(page, "Consumers")).not_to_contain_text("None")
    button(card(page, "Consumers"), "Read it").click()
    expect(card(page, "Consumers")).to_contain_text("Functional.linear.0.forward")
    page.goto("about:blank")  # the old view also shows iteration 2, and would be typed into
    visit(node_view(api, dump, "Torch.log.0.forward"))
    expect(page.get_by_label("Iteration", exact=True)).to_have_value("2")
    page.get_by_label("Iteration", exact=True).fill("1")
    page.keyboard.press("Enter")
    expect(card(page, "Consumers")).to_contain_text("iteration 1, rank 0")


def test_a_node_opens_at_its_first_nan_however_late(page, api, visit, tmp_path, monkeypatch):
    monkeypatch.setattr("dumpscope.nodes.details._MOST_CANDIDATE_ITERATIONS", 2)
    for step in range(6):
        save_statistics(tmp_path, [statistics(np.nan if step > 3 else 1.0)], step)
    visit(node_view(api, api.register(tmp_path), "Torch.add.0.forward"))
    expect(page.get_by_label("Iteration", exact=True)).to_have_value("4")


def test_a_link_to_a_neighbour_stays_in_its_graph(page, api, visit, samples):
    dump = api.register(samples / "ms20-flow-fault")
    node = api.ok("GET", f"/nodes/{api.all(f'/dumps/{dump}/nodes', node='SqrtGrad-op160')[0]['id']}")
    visit(f"/dumps/{dump}/nodes?node={node['id']}")
    for each in card(page, "Producers").get_by_role("link").first, card(page, "Consumers").get_by_role("link").first:
        expect(each).to_have_attribute("href", re.compile(f"graph={node['graph']}"))


@pytest.mark.parametrize("width", [1366, 390])
def test_no_value_is_cut_off(page, api, visit, tmp_path, width):
    page.set_viewport_size({"width": width, "height": 768})
    visit(tensor_view(api, tmp_path, np.full((8, 8), -1.2345e-300)))
    cells = page.locator(".values tbody td")
    expect(cells).to_have_text(["-1.2345e-300"] * (48 if width > 700 else 24))
    boxes = cells.or_(card(page, "Values").locator(".scroll"))
    assert boxes.evaluate_all("boxes => boxes.every((box) => box.scrollWidth <= box.clientWidth)")


def test_figures_keep_the_digits_that_matter(page, api, visit, tmp_path):
    visit(tensor_view(api, tmp_path / "ids", np.int64([[151643, -123456789012]])))
    expect(card(page, "Statistics")).to_contain_text("Min-123456789012Max151643")
    expect(card(page, "Heat map")).to_contain_text("1 row of 2")

    save_tensor(tmp_path / "hit", "Add-op1", np.float64([1.0000002]))
    api.check(dump := api.register(tmp_path / "hit"), "max_gt", param=1)
    visit(f"/dumps/{dump}/watchpoints")
    expect(card(page, "Hits")).to_contain_text("max 1.0000002 > 1")

    save_statistics(tmp_path / "inf", [statistics(0.0, Min=-np.inf, Max=np.inf, shape=[4])])
    visit(f"/dumps/{api.register(tmp_path / 'inf')}/tensors")
    expect(page.locator("tbody td.numeric")).to_have_text(["0", "0", "-Inf", "+Inf"])


def test_values_near_the_largest_double_are_drawn(page, api, visit, tmp_path):
    visit(tensor_view(api, tmp_path, [-1.7e308, 0, 1.7e308]))
    expect(card(page, "Histogram").locator(".xtick text").last).to_have_text("1.7e308")
    bars = card(page, "Histogram").locator(".point path")
    assert bars.evaluate_all("bars => bars.filter((bar) => bar.getBBox().height > 10).length") == 3


def test_a_sliced_heat_map_has_the_tensors_indices_and_leads_to_its_outlier(page, api, visit, tmp_path):
    values = np.ones((900, 1000), np.float32)
    values[433, 777] = 50
    visit(tensor_view(api, tmp_path, values) + "?slice=200:,300:")
    plot = card(page, "Heat map").locator("plot-chart")
    expect(plot.locator(".xtick text").first).to_have_text("300")
    expect(plot.locator(".ytick text").first).to_have_text("200")
    click_chart(plot, 777 - 300, 433 - 200)
    expect(page.locator(".values [aria-current]")).to_have_attribute("title", "[433, 777] = 50.0")


def test_jumps_find_the_extremes_and_each_nan_in_turn(page, api, visit, tmp_path):
    values = np.zeros((40, 50), np.float32)
    values[31, 7], values[12, 44], values[2, 0] = -3, 8, 99
    values[20, 20 : 20 + 12] = np.nan
    visit(tensor_view(api, tmp_path, values) + "?slice=10:,:&at=20,30")
    chosen = page.locator(".values [aria-current]")
    for name, title in [
        ("Next NaN or Inf", "[20, 31] = NaN"),
        ("Next NaN or Inf", "[20, 20] = NaN"),
        ("Minimum", "[31, 7] = -3.0"),
        ("Maximum", "[12, 44] = 8.0"),
    ]:
        button(page, name).click()
        expect(chosen).to_have_attribute("title", title)


def test_a_download_takes_the_slice_as_typed_and_has_its_own_name(page, api, visit, tmp_path):
    visit(tensor_view(api, tmp_path, np.arange(10)))
    names = set()
    for typed, expected in ("2:4", [2, 3]), ("5:", [5, 6, 7, 8, 9]):
        page.get_by_label(re.compile("^Axis 0")).fill(typed)
        with page.expect_download() as download:
            button(page, "Download .npy").click()
        assert np.load(download.value.path()).tolist() == expected
        expect(card(page, "Statistics")).to_contain_text(f"{len(expected)} values")
        names.add(download.value.suggested_filename)
    assert [name.startswith("Add-op1-output_0-iteration0-rank0") for name in names] == [True, True]

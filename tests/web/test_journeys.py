"""What people come to the dashboard for, in a real browser."""

import json
import os
import re
import subprocess
import sys

import numpy as np
from playwright.sync_api import expect

from tests.serving import save_tensor
from tests.web.pages import card, statistics


def test_the_demos_link_leads_to_the_source_line_in_one_click(page, samples):
    line_25 = (samples / "ms20-conv-fault/source/train.py").read_text().splitlines()[24].strip()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DUMPSCOPE_")}
    command = [sys.executable, "-m", "dumpscope", "demo", "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as demo:
        try:
            page.goto(next(found[0] for line in demo.stdout if (found := re.search(r"http\S+#token=\w+", line))))
            page.get_by_role("link", name="ms20-conv-fault").click()

            expect(page.get_by_role("heading", level=1)).to_contain_text("train.py:25")
            expect(page.locator("mark code")).to_have_text(line_25)
            expect(page.locator("mark .number")).to_have_text("25")
            expect(page.locator(".map .origin")).to_have_attribute("title", re.compile("^Iteration 2, rank 0"))
            expect(page.locator(".graph a.origin")).to_contain_text("Log")

            page.get_by_role("link", name="Open the tensor").click()
            expect(page.locator(".values [aria-current]")).to_have_text("-Inf")
            page.goto("about:blank")
        finally:
            demo.terminate()


def test_a_fault_in_a_library_model_is_shown_in_the_users_terms(page, api, visit, samples):
    dump = api.register(samples / "models/faulty-nan_weight")
    api.run(f"/dumps/{dump}/checks", {})
    api.run(f"/dumps/{dump}/diagnoses", {})
    visit(f"/dumps/{dump}")
    expect(page.get_by_role("definition").filter(has_text="model.layers.1.mlp.up_proj.weight")).to_be_visible()
    expect(page.locator("mark code")).to_contain_text(["self.up_proj(x)", "model(**inputs)"])
    expect(card(page, "Evidence")).to_contain_text("Check the checkpoint")
    visit(f"/dumps/{dump}/watchpoints")
    expect(card(page, "Hits").locator("tbody tr").first).to_contain_text(
        "model.layers.1.mlp.up_proj · modeling_llama.py"
    )

    dump = api.register(samples / "idioms/faulty-after_a_lesser_one")
    api.run(f"/dumps/{dump}/diagnoses", {})
    visit(f"/dumps/{dump}")
    expect(card(page, "Other origins")).to_contain_text("Torch.exp.0.forward")


def test_a_watchpoint_from_the_form_gets_its_hit_live(page, api, visit, tmp_path):
    save_tensor(tmp_path, "Add-op1", [1, 2])
    save_tensor(tmp_path, "Mul-op2", [1, 70])
    dump = api.register(tmp_path, follow=True)
    visit(f"/dumps/{dump}/watchpoints")

    page.get_by_role("button", name="New").click()
    page.get_by_label("Condition").select_option("too_large")
    page.get_by_role("textbox", name="max_gt").fill("fifty")
    page.get_by_role("button", name="Save").click()
    expect(page.get_by_role("alert")).to_contain_text("Write a number")
    page.get_by_role("textbox", name="max_gt").fill("5e1")
    page.get_by_role("button", name="Save").click()
    expect(card(page, "Watchpoints")).to_contain_text("max_gt 50")
    page.get_by_role("button", name="Run check").click()
    hits = card(page, "Hits").locator("tbody tr")
    expect(hits).to_have_text([re.compile("Mul-op2.*max 70 > 50")])

    # The run goes on, and nobody touches the page.
    save_tensor(tmp_path, "Add-op1", [1, 900], iteration=1)
    expect(hits.filter(has_text="Add-op1")).to_contain_text("max 900 > 50")
    api.ok("PATCH", f"/dumps/{dump}", {"follow": False})


def test_many_hits_reach_the_page_as_counts(page, api, visit, tmp_path):
    for number in range(100):
        save_tensor(tmp_path, f"Add-op{number}", [1])
    dump = api.register(tmp_path)
    for _ in range(60):
        api.watch(dump, "max_gt", param=0)
    frames = []
    page.on("websocket", lambda socket: socket.on("framereceived", lambda frame: frames.append(frame)))
    visit(f"/dumps/{dump}/watchpoints?by=rank")

    page.get_by_role("button", name="Run check").click()
    expect(page.locator(".groups a")).to_have_text([re.compile("rank 0.*6,000")])
    expect(card(page, "Hits").locator("tbody tr")).to_have_count(50)
    assert 0 < len(frames) < 500


def test_a_comparison_marks_the_first_divergence(page, api, visit, tmp_path):
    for run, results in {"faulty": [1, 2, 30, 40], "healthy": [1, 2, 3, 4]}.items():
        for order, value in enumerate(results):
            save_tensor(tmp_path / run, f"Add-op{order}", [value], timestamp=order + 1)
    faulty, healthy = api.register(tmp_path / "faulty"), api.register(tmp_path / "healthy")
    visit(f"/dumps/{faulty}/compare")

    page.get_by_label("Right: the reference").select_option(str(healthy))
    page.get_by_role("button", name="Compare").click()

    expect(page.get_by_role("heading", level=1)).to_have_text("They part at Add-op2")
    expect(page.locator(".annotation-text")).to_have_text("first divergence: Add-op2")
    expect(card(page, "Pairs").locator("tbody tr")).to_have_class(["marked", ""])
    page.get_by_role("link", name="identical 2").click()
    expect(card(page, "Pairs").locator("tbody .name")).to_have_text(["Add-op0", "Add-op1"])


def test_a_node_is_found_by_its_line_and_in_the_tree(page, api, visit, copy_of):
    visit(f"/dumps/{api.register(copy_of('ms20-conv-fault'))}")
    expect(page.get_by_role("heading", level=1)).to_contain_text("train.py:25")  # it diagnosed by itself

    page.keyboard.press("2")
    expect(page.get_by_role("searchbox")).to_be_visible()
    page.keyboard.press("/")
    page.keyboard.type("train.py:25")
    expect(page.locator(".tree details")).to_have_count(0)
    page.locator(".tree a", has_text=re.compile("^Log-op")).click()
    expect(page.locator("mark .number")).to_have_text("25")
    expect(card(page, "Producers")).to_contain_text("Add-op46")
    expect(page.locator(".legendtext")).to_have_text(["rank 0", "holds NaN or Inf"])

    page.get_by_role("searchbox").clear()
    expect(page.locator(".tree details a[aria-current]")).to_contain_text("Log-op")


def test_a_nodes_chart_reaches_the_end_of_a_long_run(page, api, visit, tmp_path):
    """Its inputs alone fill the API's largest page."""
    for step in range(21):
        inputs = [statistics(1.0)] * 500
        call = {"input_args": inputs, "output": [statistics(float("nan") if step == 20 else 1.0)]}
        document = {"task": "statistics", "level": "L1", "data": {"Torch.cat.0.forward": call}}
        (tmp_path / f"step{step}/rank0").mkdir(parents=True)
        (tmp_path / f"step{step}/rank0/dump.json").write_text(json.dumps(document))
    dump = api.register(tmp_path)
    (node,) = api.all(f"/dumps/{dump}/nodes")
    visit(f"/dumps/{dump}/nodes?node={node['id']}")
    expect(page.locator(".legendtext")).to_have_text(["rank 0", "holds NaN or Inf"])


def test_a_lone_nan_is_seen_sliced_and_downloaded(page, api, visit, tmp_path):
    values = np.arange(4 * 500 * 600, dtype=np.float32).reshape(4, 500, 600)
    values[2, 321, 456] = np.nan
    save_tensor(tmp_path, "Add-op1", values)
    dump = api.register(tmp_path)
    (tensor,) = api.all(f"/dumps/{dump}/tensors")
    visit(f"/dumps/{dump}/tensors/{tensor['id']}")
    chosen = page.locator(".values [aria-current]")

    sign = card(page, "Heat map").locator(".point")
    expect(sign).to_have_count(1)
    sign.click(force=True, delay=100, position={"x": 3, "y": 3})  # beside its cell
    expect(chosen).to_have_attribute("title", "[2, 321, 456] = NaN")

    for axis, term in enumerate(["-2", "400:300:-1", "::3"]):
        page.get_by_label(re.compile(f"^Axis {axis}")).fill(term)
    page.get_by_role("button", name="Slice").click()
    expected = values[-2, 400:300:-1, ::3]
    expect(card(page, "Statistics")).to_contain_text(f"{expected.size:,} values in all")
    expect(page.locator(".values tbody td").nth(9)).to_have_attribute("title", f"[2, 399, 3] = {expected[1, 1]}")
    page.get_by_role("button", name="Next NaN or Inf").click()
    expect(chosen).to_have_attribute("title", "[2, 321, 456] = NaN")

    with page.expect_download() as download:
        page.get_by_role("button", name="Download .npy").click()
    np.testing.assert_array_equal(np.load(download.value.path()), expected)


def test_a_64_bit_integer_is_shown_exactly(page, api, visit, tmp_path):
    save_tensor(tmp_path, "Add-op1", np.array(2**62 + 1))
    dump = api.register(tmp_path)
    visit(f"/dumps/{dump}/tensors")
    page.get_by_role("link", name="output 0").click()
    expect(page.locator(".values tbody td")).to_have_text("4611686018427387905")

"""The page shows the server's verdict, and says when that is out of date."""

import numpy as np
from playwright.sync_api import expect

from tests.serving import save_tensor, serving


def test_diagnose_again_reads_new_iterations_and_names_what_is_missing(page, visit, api, tmp_path):
    for rank in 0, 1:
        save_tensor(tmp_path, "Add-op1", [1], rank=rank)
    dump = api.register(tmp_path)
    visit(f"/dumps/{dump}")
    expect(page.get_by_role("heading", level=1)).to_have_text("No unexpected NaN or Inf")
    for _ in range(19):
        api.run(f"/dumps/{dump}/index")
    save_tensor(tmp_path, "Add-op1", [1], iteration=1)
    expect(page.get_by_text("has changed")).to_have_count(0)
    page.get_by_role("button", name="Diagnose again").click()
    expect(page.get_by_text("Rank 1 did not dump iteration 1")).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text("No fault found in what could be checked")


def test_a_slow_look_at_the_disk_does_not_hold_up_the_last_answer(page, visit, api, tmp_path):
    file = save_tensor(tmp_path, "Add-op1", [np.nan])
    dump, held = api.register(tmp_path), []
    api.run(f"/dumps/{dump}/diagnoses")
    np.save(file, [1.0])
    page.route(f"**/api/v1/dumps/{dump}", lambda route: held.append(route))
    visit(f"/dumps/{dump}")
    expect(page.get_by_role("heading", level=1)).to_contain_text("Add-op1")
    expect(page.get_by_text("may be out of date")).to_be_visible()
    held[0].continue_()
    expect(page.get_by_role("heading", level=1)).to_have_text("No unexpected NaN or Inf")
    expect(page.get_by_text("may be out of date")).to_have_count(0)


def test_the_rest_is_read_from_the_map_and_leaves_no_watchpoint(page, visit, api, tmp_path):
    for iteration, value in enumerate([1, np.nan, 1, 1, 1, 1, 1, 1]):
        save_tensor(tmp_path, "fc.weight", [value], iteration)
    visit(f"/dumps/{(dump := api.register(tmp_path))}")
    expect(page.get_by_role("heading", level=1)).to_contain_text("fc.weight")
    page.get_by_role("button", name="Read the rest").click()
    expect(page.locator(".map .finite")).to_have_count(7)
    assert api.all(f"/dumps/{dump}/watchpoints") == []


def test_the_list_shows_a_fixed_run_as_out_of_date_and_then_clean(page, visit, tmp_path):
    file = save_tensor(tmp_path / "run", "Add-op1", [np.nan])
    with serving([tmp_path], tmp_path / "state") as api:
        dump = api.register(tmp_path / "run")
        api.run(f"/dumps/{dump}/diagnoses")
        np.save(file, [1.0])
        visit("/", api)
        page.get_by_text("out of date").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("No unexpected NaN or Inf")
        page.get_by_role("link", name="Dumps", exact=True).click()
        expect(page.get_by_text("no fault found")).to_be_visible()
        page.goto("about:blank")


def test_a_cut_file_of_a_followed_dump_is_pending_and_then_a_problem(page, visit, tmp_path):
    save_tensor(tmp_path / "run", "Add-op1", [1])
    with serving([tmp_path], tmp_path / "state", poll_seconds=0.05, settle_seconds=4) as api:
        visit(f"/dumps/{api.register(tmp_path / 'run', follow=True)}", api)
        cell = page.locator(".map .cell")
        expect(cell).to_have_text("✓")
        save_tensor(tmp_path / "run", "Add-op2", [1]).write_bytes(b"\x93NUM")
        expect(cell).to_have_text("…")
        expect(page.get_by_role("heading", level=1)).to_have_text("No fault found in what could be checked")
        expect(cell).to_have_text("?")
        page.goto("about:blank")


def test_a_tensors_page_shows_one_version_of_its_file(page, visit, api, tmp_path):
    file = save_tensor(tmp_path, "Add-op1", [111, 222])
    dump = api.register(tmp_path)
    api.run(f"/dumps/{dump}/diagnoses")
    np.save(file, np.float32([333, 444, 555]))
    visit(f"/dumps/{dump}/tensors/{api.all(f'/dumps/{dump}/tensors')[0]['id']}")
    statistics = page.get_by_role("region", name="Statistics")
    expect(statistics).to_contain_text("555")
    expect(page.locator(".heading")).to_contain_text("Shape3")
    np.save(file, np.float32([666, 777, 888]))
    api.run(f"/dumps/{dump}/index")
    expect(statistics).to_contain_text("888")
    expect(page.locator("main")).not_to_contain_text("555")


def test_a_moved_dump_says_so_beside_its_last_diagnosis(page, visit, api, copy_of):
    path = copy_of("ms20-conv-fault")
    dump = api.register(path)
    api.run(f"/dumps/{dump}/diagnoses")
    path.rename(path.with_name("moved"))
    visit(f"/dumps/{dump}")
    expect(page.get_by_text("no longer exists: it was moved")).to_have_count(1)
    expect(page.get_by_role("heading", level=1)).to_contain_text("train.py:25")

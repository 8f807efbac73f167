"""Signing in, losing the server, hostile names, and never drawing the unknown as healthy."""

import json
import os
import re
from urllib.parse import urlsplit

import numpy as np
from playwright.sync_api import expect

from benchmarks.api import Api
from dumpscope.server import Server
from dumpscope.settings import Settings
from tests.serving import save_tensor, serving

READ_TOKEN = "a-token+that-only_reads"
MARKUP = "<img src=x onerror=alert(1)><b>"


def test_signing_in_keeps_the_shared_address_and_hides_the_token(page, api, tolerated, tmp_path):
    tolerated.append("401")
    save_tensor(tmp_path, "Add-op1", [1])
    shared = f"{api.url}/#/dumps/{api.register(tmp_path)}/tensors?rank=0"
    page.goto(shared)
    page.get_by_label("Token").fill("not-the-token")
    page.keyboard.press("Enter")
    expect(page.get_by_text("refused")).to_be_visible()
    page.get_by_label("Token").fill(api.token)
    page.keyboard.press("Enter")
    expect(page.get_by_role("link", name="Add-op1")).to_be_visible()
    assert page.url == shared

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto(f"{api.url}/#token={api.token}")
    expect(page.locator("#connection")).to_have_text("Live")
    assert page.evaluate("navigation.entries().map(entry => entry.url)") == [shared, f"{api.url}/"]


def test_the_page_outlives_a_restart(page, visit, tolerated, tmp_path):
    tolerated.extend(["ERR_CONNECTION", "ERR_EMPTY_RESPONSE", "WebSocket"])
    for name in "first", "second", "third":
        save_tensor(tmp_path / name, "Add-op1", [1])
    with serving([tmp_path], tmp_path / "state") as api:
        api.register(tmp_path / "first")
        visit("/", api)
        expect(page.get_by_role("link", name="first")).to_be_visible()
        page.get_by_label("Directory").fill("third")
    expect(page.locator("#connection")).to_have_text("Reconnecting")

    # With its catalog gone as well, the page's place in the event log means nothing.
    settings = Settings(roots=[tmp_path], state=tmp_path / "new", port=urlsplit(api.url).port, token=api.token)
    with Server(settings, embedded=True) as server, Api(server.url, server.token) as again:
        again.register(tmp_path / "second")
        expect(page.locator("#connection")).to_have_text("Live")
        page.get_by_role("button", name="Add").click()
        expect(page.locator("tbody a.strong")).to_have_text(["second", "third"])
        page.goto("about:blank")


def test_a_read_only_token_under_a_prefix_sees_results_and_no_actions(page, copy_of, tmp_path):
    folder = copy_of("ms20-conv-fault")
    with serving([folder], tmp_path / "state", read_token=READ_TOKEN, root_path="/lab/scope") as api:
        dump = api.register(folder)
        requests = []
        page.on("request", lambda request: requests.append((request.method, urlsplit(request.url).path)))
        page.goto(f"{api.url}/lab/scope/#token={READ_TOKEN}")
        expect(page.locator("#connection")).to_have_text("Live")
        actions = page.locator("main button").filter(has_not_text="Download")

        expect(page.get_by_text("not diagnosed")).to_be_visible()
        expect(actions).to_have_count(0)
        page.get_by_role("link", name="ms20-conv-fault").click()
        expect(page.get_by_text("Not diagnosed yet")).to_be_visible()
        expect(page.locator(".map a")).to_have_class(["cell unread"] * 5)  # the constants, and four iterations
        expect(actions).to_have_count(0)

        api.run(f"/dumps/{dump}/diagnoses")
        api.check(dump, "has_nan")
        api.run("/comparisons", {"left": {"dump": dump, "iteration": 2}, "right": {"dump": dump, "iteration": 1}})
        for tab, result in ("Overview", "mark"), ("Watchpoints", ".groups a"), ("Compare", "tbody tr"):
            page.get_by_role("navigation").get_by_role("link", name=tab).click()
            expect(page.locator(result).first).to_be_visible()
            expect(actions).to_have_count(0)
        page.goto("about:blank")
    assert [(method, path) for method, path in requests if method != "GET" or not path.startswith("/lab/scope/")] == []


def test_unread_and_unreadable_are_never_drawn_as_healthy(page, api, visit, tmp_path):
    for iteration in range(3):
        save_tensor(tmp_path, "Add-op1", [1], iteration)
    for damaged in save_tensor(tmp_path, "Mul-op2", [1], 1), save_tensor(tmp_path, "Add-op1", [1], 3):
        damaged.write_bytes(damaged.read_bytes()[:20])
        os.utime(damaged, (1, 1))
    visit(f"/dumps/{api.register(tmp_path)}")

    expect(page.get_by_role("heading", level=1)).to_have_text("No fault found in what could be checked")
    expect(page.locator(".map a")).to_have_class(["cell finite", "cell undecided", "cell finite", "cell undecided"])
    page.get_by_role("link", name="See every file").click()
    expect(page.locator("tbody tr")).to_contain_text(["Mul-op2", "Add-op1"])


def test_zooming_into_a_long_run_keeps_its_unusable_steps(page, api, visit, tmp_path):
    files = [save_tensor(tmp_path, "Log-op1", [np.nan if step == 59 else 1], step) for step in range(60)]
    for damaged in files[31], files[50]:
        damaged.write_bytes(damaged.read_bytes()[:20])
        os.utime(damaged, (1, 1))
    visit(f"/dumps/{api.register(tmp_path)}")
    expect(page.locator(".map .origin")).to_have_attribute("title", re.compile("^Iteration 57-59"))
    expect(page.get_by_text("could not be indexed")).to_have_count(1)

    page.locator(".map .undecided").first.click()
    expect(page.locator(".map thead th")).to_have_text(["30", "31", "32"])
    expect(page.locator(".map a")).to_have_class(["cell finite", "cell undecided", "cell finite"])


def test_statistics_that_do_not_tell_are_not_drawn_as_healthy(page, api, visit, tmp_path):
    for step, stats in enumerate([{"Max": 1.0, "Min": 1.0, "Mean": 1.0, "Norm": 2.0}, {"md5": "0a1b2c3d"}]):
        tensor = {"type": "torch.Tensor", "dtype": "torch.float32", "shape": [4], **stats}
        document = {"task": "statistics", "level": "L1", "data": {"Torch.add.0.forward": {"output": [tensor]}}}
        (tmp_path / f"step{step}/rank0").mkdir(parents=True)
        (tmp_path / f"step{step}/rank0/dump.json").write_text(json.dumps(document))
    visit(f"/dumps/{api.register(tmp_path)}")

    expect(page.get_by_role("heading", level=1)).to_have_text("No fault found in what could be checked")
    expect(page.locator(".map a")).to_have_class(["cell finite", "cell undecided"])


def test_a_watchpoint_that_cannot_hit_says_so(page, api, visit, tmp_path):
    save_tensor(tmp_path, "Add-op1", [1e30])
    dump = api.register(tmp_path)
    api.check(dump, "too_large")
    visit(f"/dumps/{dump}/watchpoints")
    expect(page.locator(".watchpoints .badge")).to_contain_text("has no threshold")


def test_a_mask_is_told_from_the_fault_on_the_map(page, api, visit, copy_of):
    visit(f"/dumps/{api.register(copy_of('hard-cases/probe-mask-fault'))}")
    expect(page.locator(".map a").first).to_have_class("cell expected")
    expect(page.locator(".map .origin")).to_have_class("cell non-finite origin")
    expect(page.get_by_role("region", name="Set aside")).to_contain_text("masked_fill")


def test_a_name_like_html_stays_text(page, api, visit, tmp_path):
    for name, value in ("bad", np.nan), ("good", 1):
        save_tensor(tmp_path / name, f"{MARKUP}-op1", [1, value])
    bad, good = api.register(tmp_path / "bad", name=MARKUP), api.register(tmp_path / "good")
    api.check(bad, "has_nan")
    api.run("/comparisons", {"left": {"dump": bad}, "right": {"dump": good}})
    visit(f"/dumps/{bad}")
    places = {"": "h1", "/nodes": ".tree a", "/watchpoints": "tbody .name", "/compare": ".annotation-text"}
    for view, place in places.items():
        page.goto(f"{api.url}/#/dumps/{bad}{view}")
        expect(page.locator(place)).to_contain_text(f"{MARKUP}-op1")
        expect(page.locator(".dump-name")).to_have_text(MARKUP)
        expect(page.locator("img[src=x], b")).to_have_count(0)
    page.locator(".point").hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(f"{MARKUP}-op1")


def test_the_reference_has_every_route_and_its_curl_line(page, api, visit):
    paths = api.get(f"{api.url}/openapi.json").json()["paths"]
    visit("/nowhere")
    page.get_by_role("link", name="API", exact=True).click()
    expect(page.locator(".route pre")).to_have_count(sum(map(len, paths.values())))

    route = page.locator("#register_dump")
    route.locator("summary").click()
    expect(route.locator("pre")).to_have_text(re.compile(f"curl -X POST .*'{api.url}/api/v1/dumps'.*\"path\""))
    route.get_by_role("link", name="Dump", exact=True).first.click()
    expect(page.locator("#Dump").get_by_text("Its latest index job.")).to_be_visible()

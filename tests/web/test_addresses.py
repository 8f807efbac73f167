"""Addresses, notices, tokens, and the ways of reaching the server."""

import shutil
import subprocess
from threading import Event

import pytest
from playwright.sync_api import expect

from benchmarks.api import Api
from dumpscope.server import Server
from dumpscope.settings import Settings
from tests.server.nginx import NGINX, proxying
from tests.serving import save_tensor, serving
from tests.web.pages import button, headline, link, save_statistics, statistics, tensor_view


def test_a_wrong_or_forgotten_dump_says_so_once(page, api, visit, tolerated, tmp_path):
    tolerated.append("404")
    own, other = (tensor_view(api, tmp_path / name, [1.0]) for name in ("own", "other"))
    visit(f"{other.rpartition('/')[0]}/{own.rpartition('/')[2]}")
    expect(page.locator(".dump-name")).to_have_text("own")
    link(page, "Overview").click()
    expect(headline(page)).to_be_visible()
    api.ok("DELETE", own.partition("/tensors")[0])
    expect(page.get_by_text("There is no dump")).to_have_count(1)
    expect(page.get_by_role("alert")).to_have_count(0)
    visit("/dumps/987654321/compare")
    expect(page.locator("main")).to_have_text(
        "There is no dump 987654321It was forgotten, or the link is wrong. See all dumps"
    )


def test_back_returns_to_the_scroll_position_and_a_part_of_a_name_filters(page, api, visit, tmp_path):
    save_statistics(tmp_path, [statistics(1.0)] * 150)
    visit(f"/dumps/{api.register(tmp_path)}/tensors")
    row = page.locator("tbody tr").nth(120)
    link(row, "output 0").click()
    expect(headline(page)).to_contain_text("Torch.add.120")
    page.go_back()
    expect(row).to_be_in_viewport()
    page.get_by_label("Node").fill("ADD.14")
    page.keyboard.press("Enter")
    expect(page.locator("tbody tr")).to_have_count(11)


def test_an_empty_server_says_how_to_record_and_its_notices_stay_with_their_page(page, visit, tolerated, tmp_path):
    tolerated.extend(["403", "429"])
    (root := tmp_path / "root").mkdir()
    with serving([root], tmp_path / "state") as api:
        visit("/", api)
        expect(page.locator(".command")).to_have_text(f"dumpscope record -o {root}/first-run -- python train.py")
        page.get_by_label("Directory").fill(str(tmp_path))
        button(page, "Add").click()
        expect(page.get_by_role("alert")).to_contain_text(f"outside the roots ({root})")
        page.get_by_label("Directory").fill(str(root))
        page.get_by_label("Follow as it grows").check()
        button(page, "Add").click()
        expect(page.get_by_text("waiting for the run")).to_be_visible()

        page.route("**/index", lambda route: route.fulfill(status=429, json={"detail": "Too many jobs."}))
        button(page, "Re-index").click()
        expect(page.locator(".toast")).to_contain_text("Too many jobs.")
        link(page, "root").click()
        expect(page.locator(".toast")).to_have_count(0)
        page.goto("about:blank")


def test_an_old_link_keeps_the_good_token_and_signing_out_reaches_every_tab(page, api, tolerated):
    tolerated.append("401")
    page.goto(f"{api.url}/#token={api.token}")
    expect(page.locator("#connection")).to_have_text("Live")
    second = page.context.new_page()
    second.goto(f"{api.url}/#token=of-an-earlier-server")
    expect(second.locator(".toast")).to_contain_text("keeps its own")
    expect(second.locator("#connection")).to_have_text("Live")
    button(page, "Sign out").click()
    expect(second.get_by_label("Token")).to_be_visible()
    expect(second.get_by_text("refused")).to_have_count(0)
    second.get_by_label("Token").fill(api.token)
    second.keyboard.press("Enter")
    expect(page.locator("#connection")).to_have_text("Live")


def test_a_job_is_cancelled_from_the_page(page, api, visit, tmp_path, monkeypatch):
    save_tensor(tmp_path, "Add-op1", [1])
    dump, released = api.register(tmp_path), Event()
    monkeypatch.setattr("dumpscope.diagnosis.job._Walk._count_unindexed", lambda _: released.wait(60))
    visit(f"/dumps/{dump}")
    button(page, "Cancel").click()
    expect(page.get_by_text("The diagnosis was cancelled")).to_be_visible()
    released.set()
    button(page, "Diagnose again").click()
    expect(headline(page)).to_have_text("No unexpected NaN or Inf")


def shows_a_new_dump(page, api, folder, connection):
    expect(page.locator("#connection")).to_have_text(connection)
    save_tensor(folder / "newcomer", "Log-op1", [float("nan")])
    api.register(folder / "newcomer")
    link(page, "newcomer").click()
    expect(headline(page)).to_contain_text("Log-op1")
    page.goto("about:blank")


def test_without_a_websocket_the_page_polls(page, tolerated, tmp_path):
    tolerated.append("429")
    with serving([tmp_path], tmp_path / "state", max_sockets=1) as api, api.socket():
        page.goto(f"{api.url}/#token={api.token}")
        shows_a_new_dump(page, api, tmp_path, "Polling")


@pytest.mark.skipif(not NGINX, reason="there is no nginx")
def test_the_page_is_live_behind_nginx(page, tmp_path):
    with serving([tmp_path], tmp_path / "state", root_path="/dumpscope") as api, proxying(api.url, tmp_path) as proxy:
        page.goto(f"{proxy}/dumpscope/#token={api.token}")
        shows_a_new_dump(page, api, tmp_path, "Live")


@pytest.mark.skipif(not shutil.which("openssl"), reason="there is no openssl")
def test_the_page_is_live_over_tls(page, tmp_path):
    files = {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"}
    request = ["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=dumpscope"]
    subprocess.run([*request, "-out", files["tls_cert"], "-keyout", files["tls_key"]], check=True, capture_output=True)
    settings = Settings(roots=[tmp_path], state=tmp_path / "state", port=0, **files)
    with Server(settings, embedded=True) as server, Api(server.url, server.token, verify=False) as api:
        page.goto(f"{api.url}/#token={api.token}")
        assert page.url.startswith("https:")
        shows_a_new_dump(page, api, tmp_path, "Live")

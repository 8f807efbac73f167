"""A followed run on the page, with nobody touching it."""

import re
import shutil
import subprocess
import sys

from playwright.sync_api import expect

from tests.serving import eventually, receive_until, serving, webhook_receiver
from tests.web.pages import button, card, headline

TRAINING = """import sys, torch
weight = torch.nn.Parameter(torch.ones(4))
optimizer = torch.optim.SGD([weight], lr=0.01)
for step in range(9):
    if step == 6:
        sys.stdin.readline()
    shift = -5.0 if step == 7 else 1.0
    loss = torch.sqrt(weight + shift).sum()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
"""


def test_a_socket_a_webhook_and_the_page_each_learn_a_real_runs_origin(page, visit, tmp_path):
    (tmp_path / "train.py").write_text(TRAINING)
    (run := tmp_path / "root/run").mkdir(parents=True)
    command = [sys.executable, "-m", "dumpscope", "record", "-o", run, "--", sys.executable, "train.py"]
    with (
        webhook_receiver() as (address, posted),
        serving([run.parent], tmp_path / "state", poll_seconds=0.1, webhook=address) as api,
        api.socket("type=health") as socket,
    ):
        visit(f"/dumps/{api.register(run, follow=True)}", api)
        expect(page.get_by_text("Waiting for the run")).to_be_visible()
        with subprocess.Popen(command, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL) as training:
            try:
                expect(headline(page)).to_have_text("No unexpected NaN or Inf so far", timeout=90_000)  # torch starts
                assert posted == []
                training.stdin.close()

                expect(headline(page)).to_have_text("The run went wrong at train.py:8")
                event = receive_until(socket, lambda each: "origin" in (each["data"] or {}).get("health", ()))[-1]
                origin = event["data"]["health"]["origin"]
                assert (origin["iteration"], origin["source"]["line"]) == (7, 8)
                assert re.search(r"At iteration 7 .*train\.py:8", eventually(lambda: posted)[0]["text"])
                expect(card(page, "Training").locator(".annotation-text")).to_have_text(["origin"] * 3)
            finally:
                training.terminate()
        page.goto("about:blank")
    assert len(posted) == 1


def test_masks_never_turn_a_growing_runs_map_red(page, visit, samples, tmp_path):
    (run := tmp_path / "run").mkdir()
    with serving([tmp_path], tmp_path / "state", poll_seconds=0.05) as api:
        visit(f"/dumps/{api.register(run, follow=True)}", api)
        page.evaluate("""new MutationObserver(() => { window.wasRed ||= !!document.querySelector('.non-finite'); })
            .observe(document.body, {childList: true, subtree: true})""")
        for count, step in enumerate(sorted((samples / "hard-cases/probe-mask-healthy").glob("step*")), 1):
            shutil.copytree(step, tmp_path / "step").rename(run / step.name)
            expect(page.locator(".map .expected")).to_have_count(count)
        assert page.evaluate("window.wasRed") is False
        page.goto("about:blank")


def test_a_selection_is_widened_from_its_notice(page, visit, api, copy_of):
    visit(f"/dumps/{api.register(copy_of('ms20-conv-fault'), select={'iterations': '0-1'})}")
    expect(page.get_by_text("Only iterations 0-1")).to_be_visible()
    button(page, "Register all of it").click()
    expect(headline(page)).to_contain_text("train.py:25")
    expect(page.get_by_text("Only iterations")).to_have_count(0)

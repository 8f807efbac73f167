"""Findings on the dashboard."""

from playwright.sync_api import expect

from tests.serving import serving


def test_a_finding_is_the_headline_and_the_dumps_verdict(page, visit, recorded_scripts, tmp_path):
    with serving([recorded_scripts], tmp_path / "state") as api:
        visit(f"/dumps/{api.register(recorded_scripts / 'faulty-vocab_extension')}", api)
        headline = page.get_by_role("region", name="Diagnosis")
        expect(headline.get_by_role("heading")).to_have_text("Not in optimizer at vocab_extension.py:32")
        expect(headline).to_contain_text("Build the optimizer after the last change")
        page.keyboard.press("0")
        expect(page.get_by_role("row", name="faulty-vocab_extension")).to_contain_text("not_in_optimizer")
        page.goto("about:blank")

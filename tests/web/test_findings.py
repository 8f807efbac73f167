"""Findings on the dashboard."""

from playwright.sync_api import expect


def test_a_finding_is_the_headline_and_the_dumps_verdict(page, visit, api, recorded_scripts):
    dump = api.register(recorded_scripts / "faulty-vocab_extension")
    visit(f"/dumps/{dump}")
    headline = page.get_by_role("region", name="Diagnosis")
    expect(headline.get_by_role("heading")).to_have_text("Not in optimizer at vocab_extension.py:32")
    expect(headline).to_contain_text("Build the optimizer after the last change")
    page.keyboard.press("0")
    expect(page.get_by_role("row", name="faulty-vocab_extension")).to_contain_text("not_in_optimizer")

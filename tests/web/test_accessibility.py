"""Every view passes axe-core, and fits its window."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.web.pages import button, link

AXE = Path(__file__).parents[2] / "node_modules/axe-core/axe.min.js"


@pytest.mark.skipif(not AXE.exists(), reason="axe-core is missing: run npm install")
@pytest.mark.parametrize(("width", "theme"), [(1366, "light"), (390, "dark")])
def test_no_view_has_a_serious_finding(page, own_api, visit, samples, recorded_scripts, width, theme):
    api, found = own_api, {}
    page.set_viewport_size({"width": width, "height": 768})
    page.emulate_media(color_scheme=theme)

    def examine(name, shown):
        expect(page.locator(shown).first).to_be_visible()
        expect(page.locator(".waiting:visible, [aria-busy]")).to_have_count(0)
        page.evaluate(f"if (!window.axe) {{ {AXE.read_text()} }}")
        for each in page.evaluate("axe.run({resultTypes: ['violations']})")["violations"]:
            if each["impact"] in ("serious", "critical"):
                found[name, each["id"]] = each["nodes"][0]["html"]
        if page.evaluate("document.documentElement.scrollWidth") > width:
            found[name, "too wide"] = ""

    page.goto(api.url)
    examine("sign-in", "form")
    dump, healthy = (api.register(samples / f"ms20-conv-{kind}") for kind in ("fault", "healthy"))
    origin = api.run(f"/dumps/{dump}/diagnoses")["result"]["origin"]
    api.check(dump, "has_inf")
    api.run("/comparisons", {"left": {"dump": dump}, "right": {"dump": healthy}})
    page.goto("about:blank")
    for view, shown in {
        "/": "tbody",
        f"/dumps/{api.register(recorded_scripts / 'faulty-vocab_extension')}": ".plots .point",
        f"/dumps/{dump}": ".graph",
        f"/dumps/{dump}/nodes?node={origin['node_id']}": ".point",
        f"/dumps/{dump}/tensors?iteration=2&node=Log": "tbody",
        f"/dumps/{dump}/tensors/{origin['tensor']['id']}": ".values",
        f"/dumps/{dump}/problems": ".empty",
        f"/dumps/{dump}/compare": "tbody",
    }.items():
        visit(view, api)
        examine(view, shown)
    link(page, "Open the pair").click()
    examine("pair", ".values")
    link(page, "Watchpoints").click()
    button(page, "New").click()
    page.get_by_label("Nodes").fill("nothing")
    button(page, "Save").click()
    examine("watchpoints", "[aria-invalid]")
    link(page, "API").click()
    examine("reference", ".route")
    assert found == {}

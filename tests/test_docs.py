"""Keeps the docs true to the code. Run as a module, it rewrites their generated tables."""

import json
import re
from pathlib import Path

import pytest

from dumpscope.checks import conditions, statistics
from dumpscope.checks.recommended import RECOMMENDED
from dumpscope.diagnosis.findings.rules import RULES
from dumpscope.settings import Settings

TOP = Path(__file__).parent.parent
PAGES = [TOP / "README.md", *sorted((TOP / "docs").rglob("*.md"))]


def table(*rows):
    head, *body = ("| " + " | ".join(map(str, row)) + " |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])


def parameter(info):
    if info.kind == "threshold":
        return f"`{info.name}`"
    return f"*`{info.name}`*" + ("" if info.default is None else f" {info.default:g}")


def default(name, field):
    if name == "state":
        return "`~/.local/state/dumpscope`"
    return "" if field.default in (None, "", [], {}) else f"`{json.dumps(field.default)}`"


NEEDS = {"loop": "`light`", "operations": "`ops`", "layers": "modules", "weights": "weights", "losses": "losses"}
TABLES = {
    "conditions": table(
        ("", "condition", "hits when", "parameters"),
        *(
            (c.number, f"`{c.name}`", c.meaning, ", ".join(map(parameter, c.parameters)))
            for c in conditions.described()
        ),
    ),
    "findings": table(
        ("kind", "found when", "needs"),
        *((f"`{rule.kind}`", rule.meaning, NEEDS[rule.needs] + ", ranks" * rule.needs_ranks) for rule in RULES),
    ),
    "statistics": table(("statistic", "meaning"), *((f"`{name}`", text) for name, text in statistics.MEANINGS.items())),
    "settings": table(
        ("setting", "default", "meaning"),
        *((f"`{name}`", default(name, field), field.description) for name, field in Settings.model_fields.items()),
    ),
}


def regenerated(page):
    return re.sub(
        r"(<!-- (\w+) -->\n).*?(<!-- end -->)", lambda m: f"{m[1]}{TABLES[m[2]]}\n{m[3]}", page.read_text(), flags=re.S
    )


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_tables_are_current_and_links_lead_somewhere(page):
    assert page.read_text() == regenerated(page), "Run: python -m tests.test_docs"
    for target in re.findall(r"]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_every_route_and_recommended_watchpoint_is_documented(api):
    text = (TOP / "docs/api.md").read_text()
    paths = api.get(f"{api.url}/openapi.json").json()["paths"]
    assert [path for path in paths if path.removeprefix("/api/v1") + "`" not in text] == []
    assert [each.name for each in RECOMMENDED if each.name not in (TOP / "docs/watchpoints.md").read_text()] == []


if __name__ == "__main__":
    for each in PAGES:
        each.write_text(regenerated(each))

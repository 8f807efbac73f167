"""The dashboard's files as they are served. These need no browser."""

import re
from importlib.resources import files

import httpx
import pytest

from dumpscope.model import comparison, diagnosis, jobs
from dumpscope.model.base import Record

DECLARATIONS = [files("dumpscope") / f"web/core/{name}.d.ts" for name in ("records", "answers")]


@pytest.mark.parametrize("path", ["/", "/docs", "/static/main.js", "/static/plotly.min.js"])
def test_files_need_no_token_and_carry_a_strict_policy(api, path):
    with httpx.Client(base_url=api.url, trust_env=False, timeout=60) as anyone:
        response = anyone.head(path)
        assert response.status_code == 200
        assert anyone.get(path, headers={"If-None-Match": response.headers["etag"]}).status_code == 304
    policy = response.headers["content-security-policy"]
    assert "default-src 'none'; script-src 'self';" in policy
    assert not re.search(r"unsafe-inline|unsafe-eval|\*", policy)
    assert path not in api.get(f"{api.url}/openapi.json").json()["paths"]


def test_nothing_beside_the_static_files_is_served(api):
    assert httpx.get(f"{api.url}/static/%2e%2e/settings.py", trust_env=False).status_code == 404


def test_every_field_that_the_scripts_rely_on_is_in_the_api(api):
    schemas = api.get(f"{api.url}/openapi.json").json()["components"]["schemas"]
    served = {re.split("[-_]", name)[0]: set(schema.get("properties", ())) for name, schema in schemas.items()}
    # A job's result is an open object in the OpenAPI document.
    for module in diagnosis, comparison, jobs:
        served |= {name: set(record.model_fields) for name, record in vars(module).items() if is_record(record)}
    text = "".join(file.read_text() for file in DECLARATIONS)
    declared = re.findall(r"interface (\w+).*?\{\n(.*?)\n  \}", text, re.DOTALL)
    assert len(declared) > 30
    missing = {name: set(re.findall(r"^    (\w+):", body, re.MULTILINE)) - served[name] for name, body in declared}
    assert {name: fields for name, fields in missing.items() if fields} == {}


def is_record(candidate):
    return isinstance(candidate, type) and issubclass(candidate, Record)

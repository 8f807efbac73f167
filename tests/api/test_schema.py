"""Schemathesis over the whole OpenAPI document: no 500, and no response outside its schema."""

from urllib.parse import urlencode

import pytest
import schemathesis
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tests.serving import serving

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
# uvicorn itself refuses an address of 64 KiB, in plain text.
LONGEST_QUERY = 60_000


@pytest.fixture
def filled(copy_of, tmp_path):
    with serving([tmp_path / "root"] if copy_of("ms210-conv-fault") else [], tmp_path / "state") as api:
        first, second = api.register("ms210-conv-fault"), api.register(copy_of("probe-stats-l1-fault"))
        api.check(first, "general_overflow")
        api.check(second, "too_large", max_gt=1)
        api.run(f"/dumps/{first}/diagnoses")
        api.run("/comparisons", {"left": {"dump": first, "iteration": 2}, "right": {"dump": first, "iteration": 1}})
        yield api


def exercise(api, operation, mode, examples):
    @settings(max_examples=examples, phases=[Phase.generate])
    @given(operation.as_strategy(generation_mode=mode), st.sampled_from([1, 2, 3, 5, 6, None]))
    def call(case, existing):
        assume(len(urlencode(case.query or {}, doseq=True, errors="replace")) < LONGEST_QUERY)
        if existing and case.path_parameters:
            case.path_parameters["id"] = existing
        case.call_and_validate(headers={"Authorization": f"Bearer {api.token}"}, checks=CHECKS)

    call()


def test_generated_requests_get_answers_within_the_schema(filled):
    document = filled.get(f"{filled.url}/openapi.json").json()
    schema = schemathesis.openapi.from_dict(document)
    schema.config.update(base_url=filled.url)
    operations = sorted(
        (result.ok() for result in schema.get_all_operations()), key=lambda o: (o.method == "delete", "dumps" in o.path)
    )
    assert len(operations) == sum(map(len, document["paths"].values()))
    for operation in operations:
        exercise(filled, operation, schemathesis.GenerationMode.POSITIVE, 12)
        if operation.body or operation.query:
            exercise(filled, operation, schemathesis.GenerationMode.NEGATIVE, 6)

"""`wait`, unknown query parameters, and watchpoints given in a check's request."""

import numpy as np
import pytest

from tests.serving import save_tensor


@pytest.fixture
def dump(api, tmp_path):
    save_tensor(tmp_path, "Add-op1", [1, np.nan])
    save_tensor(tmp_path, "Mul-op2", [9], timestamp=2)
    save_tensor(tmp_path, "Add-op1", [1, 2], iteration=1)
    return api.register(tmp_path)


def operations(api):
    paths = api.get(f"{api.url}/openapi.json").json()["paths"]
    return [
        (method, path.removeprefix("/api/v1"), operation)
        for path, methods in paths.items()
        for method, operation in methods.items()
        if path.startswith("/api/v1")
    ]


def test_every_route_that_starts_a_job_can_wait_for_it(api, dump):
    bodies = {"/comparisons": {"left": {"dump": dump, "iteration": 0}, "right": {"dump": dump, "iteration": 1}}}
    paths = [path for _, path, operation in operations(api) if "202" in operation["responses"]]
    assert len(paths) >= 5
    for path in paths:
        response = api.post(path.format(id=dump), json=bodies.get(path), params={"wait": 60})
        assert (response.status_code, response.json()["state"]) == (202, "succeeded"), path


def test_registering_and_changing_a_dump_can_wait_for_its_indexing(api, copy_of):
    path = copy_of("ms20-conv-fault")
    response = api.post("/dumps", json={"path": str(path), "name": "waited for"}, params={"wait": 60})
    dump = response.json()
    assert (response.status_code, dump["counts"]["tensors"]) == (201, len(list(path.rglob("*.npy"))))
    assert api.ok("PATCH", f"/dumps/{dump['id']}", {"select": {"iterations": 1}}, wait=60)["iterations"] == [1]
    assert [each["id"] for each in api.all("/dumps", name="waited for")] == [dump["id"]]
    assert api.all("/dumps", name="waited") == []


def test_every_route_refuses_an_unknown_query_parameter_and_does_nothing(api, dump):
    before = api.ok("GET", "/events")["seq"]
    for method, path, _ in operations(api):
        response = api.request(method, path.format(id=dump), params={"wiat": 1})
        assert (response.status_code, "wiat" in response.text) == (422, True), (method, path)
    assert api.all("/events", after=before, dump=dump) == []


def test_conditions_are_paged_as_every_list_is(api):
    assert len(api.ok("GET", "/conditions", limit=5)["items"]) == 5
    assert api.all("/conditions", limit=5) == api.ok("GET", "/conditions")["items"]


def test_a_check_takes_definitions_beside_ids_and_keeps_no_watchpoint(api, dump):
    standing = api.watch(dump, "too_large", max_gt=5)
    body = {"watchpoints": [{"condition": "has_nan", "name": "mine"}, standing]}
    for _ in range(2):
        job = api.ok("POST", f"/dumps/{dump}/checks", body, wait=60)
        inline, second = job["request"]["watchpoints"]
        hits = [(hit["watchpoint"], hit["name"], hit["tensor"]["node"]) for hit in api.all(f"/jobs/{job['id']}/hits")]
        assert hits == [(inline, "mine", "Add-op1"), (second, "too_large", "Mul-op2")]
    assert [each["id"] for each in api.all(f"/dumps/{dump}/watchpoints")] == [standing]
    assert len(api.all(f"/dumps/{dump}/hits")) == 2


@pytest.mark.parametrize(
    ("watchpoints", "named"),
    [
        ([{"condition": "has_nann"}], "has_nan"),
        ([{"condition": "has_nan", "target": []}], "watchpoints.0.target: no such field"),
        ([{}], "watchpoints.0.condition"),
        ([{"condition": "has_nan"}, 2**40], f"no watchpoint {2**40}"),
        ([{"condition": "has_nan"}] * 1001, "up to 1,000"),
    ],
)
def test_a_bad_definition_is_named_and_starts_no_check(api, dump, watchpoints, named):
    response = api.post(f"/dumps/{dump}/checks", json={"watchpoints": watchpoints})
    assert (response.status_code, named in response.json()["detail"]) == (422, True), response.text
    assert api.all("/jobs", dump=dump, kind="check") == []

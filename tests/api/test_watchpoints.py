import pytest

from tests.serving import save_tensor


@pytest.fixture
def dump(api, tmp_path):
    save_tensor(tmp_path, "Add-op1", [1, 5])
    return api.register(tmp_path)


def test_each_change_is_a_revision_and_hits_keep_theirs(api, dump):
    _, (hit,) = api.check(dump, 15, max_gt=2)
    route = f"/watchpoints/{hit['watchpoint']}"
    changed = api.ok("PATCH", route, {"condition": "too_small", "parameters": {"min_lt": "Infinity"}})
    assert (changed["revision"], changed["parameters"]) == (2, {"min_lt": "Infinity"})
    assert api.ok("PATCH", route, {"enabled": True}) == changed == api.ok("GET", route)
    api.ok("DELETE", route)
    assert api.get(route).status_code == 404
    assert api.all(f"/dumps/{dump}/watchpoints") == []
    assert api.all(f"/dumps/{dump}/hits") == [hit]
    assert hit["parameters"] == [{"name": "max_gt", "value": 2, "actual": 5, "hit": True}]
    assert api.ok("GET", route, revision=1)["condition"] == "too_large"


def test_a_disabled_watchpoint_runs_only_when_named(api, dump):
    watchpoint = api.watch(dump, "max_gt", param=0)
    api.ok("PATCH", f"/watchpoints/{watchpoint}", {"enabled": False})
    assert api.run(f"/dumps/{dump}/checks")["result"]["hits"] == 0
    assert api.run(f"/dumps/{dump}/checks", {"watchpoints": [watchpoint]})["result"]["hits"] == 1
    assert api.post(f"/dumps/{dump}/checks", json={"watchpoints": [10**9]}).status_code == 422


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ({"condition": "too_lrage"}, "Did you mean 'too_large'"),
        ({"condition": 99}, "general_overflow"),
        ({"condition": "too_large", "parameters": {"maximum": 1}}, "abs_mean_gt"),
        ({"condition": "too_large", "parameters": {"param": 1}}, "no parameter 'param'"),
        ({"condition": "too_large", "parameters": {"max_gt": "NaN"}}, "NaN"),
        ({"condition": "not_changed", "parameters": {"rtol": -1}}, "at least 0"),
        ({"condition": "has_nan", "target": []}, "target: no such field"),
        ({"condition": "has_nan", "targets": [{"ranks": "5-2"}]}, "backwards"),
        ({}, "condition"),
    ],
)
def test_a_bad_watchpoint_is_refused_with_its_cause(api, dump, body, words):
    refusal = api.post(f"/dumps/{dump}/watchpoints", json=body)
    assert refusal.status_code == 422
    assert words in refusal.json()["detail"]


def test_every_listed_condition_takes_its_listed_parameters(api, dump):
    conditions = api.all("/conditions")
    assert [conditions[number]["name"] for number in (0, 3, 12, 13, 21)] == [
        "has_nan",
        "max_gt",
        "sd_lt",
        "general_overflow",
        "range",
    ]
    for condition in conditions:
        api.watch(dump, condition["number"], **{each["name"]: each["default"] or 2 for each in condition["parameters"]})
    assert api.run(f"/dumps/{dump}/checks")["coverage"]["checked"] == 1


def test_the_recommended_set_is_added_once(api, dump):
    first, again = (api.post(f"/dumps/{dump}/watchpoints/recommended") for _ in range(2))
    assert (first.status_code, again.status_code) == (201, 200)
    assert first.json()["items"] == again.json()["items"] == api.all(f"/dumps/{dump}/watchpoints")


def test_the_recommended_set_is_quiet_on_healthy_runs_only(api, samples, copy_of):
    for sample in [*samples.glob("*-healthy"), *samples.glob("*-names"), *samples.glob("ms2*-fault")]:
        dump = api.register(copy_of(sample.name))
        api.ok("POST", f"/dumps/{dump}/watchpoints/recommended")
        assert bool(api.run(f"/dumps/{dump}/checks")["result"]["hits"]) == sample.name.endswith("fault"), sample.name

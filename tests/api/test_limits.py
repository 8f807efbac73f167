import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from tests.serving import save_tensor, serving


@pytest.fixture(scope="module")
def strict(tmp_path_factory):
    folder = tmp_path_factory.mktemp("strict")
    save_tensor(folder / "dump", "Add-op1", np.zeros(16 << 20, np.float32))
    limits = {"max_body_bytes": 1000, "max_targets": 3, "max_patterns": 2, "max_json_values": 10}
    with serving([folder], folder / "state", max_sockets=1, max_read_memory_mb=1, **limits) as api:
        api.register(folder / "dump")
        yield api


def assert_problem(response, status, words):
    assert response.headers["content-type"] == "application/problem+json"
    assert response.json().keys() == {"type", "title", "status", "detail"}
    assert response.status_code == response.json()["status"] == status
    assert words in response.json()["detail"]


def test_a_large_body_is_refused_with_or_without_its_length(strict):
    assert_problem(strict.post("/dumps", content=b" " * 1001), 413, "max_body_bytes")
    assert_problem(strict.post("/dumps", content=iter([b" " * 600] * 2)), 413, "max_body_bytes")


def test_targets_and_patterns_are_bounded(strict):
    def watch(*names):
        return strict.post("/dumps/1/watchpoints", json={"condition": 0, "targets": [{"node": name} for name in names]})

    assert_problem(watch("a", "b", "c", "d"), 422, "max_targets")
    assert_problem(watch("a*", "b*", "c?"), 422, "max_patterns")
    assert watch("a*", "b*", "c").status_code == 201
    assert_problem(strict.post("/dumps/1/checks", json={"select": {"node": ["a*", "b*", "c*"]}}), 422, "max_patterns")


def test_json_slices_and_read_buffers_are_bounded(strict):
    assert_problem(strict.get("/tensors/1/data?format=json&slice=:11"), 413, "max_json_values")
    assert strict.get("/tensors/1/data?format=json&slice=:10").status_code == 200
    with strict.stream("GET", "/tensors/1/data") as stalled:
        assert stalled.status_code == 200
        assert_problem(strict.get("/tensors/1/stats"), 429, "max_read_memory_mb")


def test_sockets_are_bounded(strict):
    with strict.socket(), pytest.raises(InvalidStatus, match="429"):
        strict.socket().close()


@pytest.mark.parametrize(
    ("method", "path", "body", "status", "words"),
    [
        ("GET", "/dumps/99", None, 404, "no dump 99"),
        ("GET", "/dump", None, 404, "no such route"),
        ("PUT", "/dumps", None, 405, "method"),
        ("GET", "/dumps/1/tensors?iteratoin=1", None, 422, "iteratoin"),
        ("GET", "/dumps/1/tensors?limit=10001", None, 422, "limit"),
        ("GET", "/dumps/1/tensors?cursor=7", None, 422, "cursor"),
        ("GET", "/dumps/99999999999999999999999", None, 422, "id"),
        ("POST", "/dumps", b'{"path": ', 422, "not valid JSON"),
        ("POST", "/dumps", b'{"path": "\\ud800"}', 422, "path"),
        ("POST", "/dumps", b'{"path": "a\\u0000"}', 422, "NUL"),
    ],
)
def test_every_error_is_a_problem_document(strict, method, path, body, status, words):
    assert_problem(strict.request(method, path, content=body), status, words)


def test_a_body_from_curl_needs_no_content_type(strict):
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert strict.post("/dumps/1/watchpoints", content=b'{"condition": "has_nan"}', headers=form).status_code == 201

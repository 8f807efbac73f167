import base64
import re
import stat

import httpx
import pytest
from websockets.exceptions import InvalidStatus

from benchmarks.api import Api
from tests.serving import serving

FULL, READ = "full-token-of-this-test", "read+token/of=this-test"
BOARD = "https://board.example"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guarded")
    with serving(
        [folder], folder / "state", token=FULL, read_token=READ, cors_origins=[BOARD], allowed_hosts=["login1"]
    ) as api:
        yield api


def routes(api):
    paths = api.get(f"{api.url}/openapi.json").json()["paths"]
    found = [(method.upper(), re.sub(r"{\w+}", "1", path)) for path, methods in paths.items() for method in methods]
    assert len(found) > 30
    return found


@pytest.mark.parametrize("header", [{}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer"}])
def test_every_route_but_the_health_check_needs_the_token(guarded, header):
    with httpx.Client(base_url=guarded.url, headers=header, trust_env=False) as stranger:
        for method, path in [*routes(guarded), ("GET", "/openapi.json"), ("GET", "/nowhere")]:
            assert stranger.request(method, path).status_code == (200 if path == "/healthz" else 401), path
    with pytest.raises(InvalidStatus, match="401"):
        guarded.socket(additional_headers=header).close()


def test_the_read_token_changes_nothing(guarded):
    with Api(guarded.url, READ) as reader:
        assert reader.ok("GET", "/access") == {"read": True, "write": False}
        for method, path in routes(guarded):
            assert (reader.request(method, guarded.url + path).status_code == 403) == (method != "GET"), path
        config = reader.get("/config").text
    assert FULL not in config
    assert READ not in config


def test_a_browser_signs_its_socket_in_by_subprotocol(guarded):
    offer = "bearer." + base64.urlsafe_b64encode(READ.encode()).decode().rstrip("=")
    with guarded.socket(additional_headers={}, subprotocols=["dumpscope", offer], origin=guarded.url) as socket:
        assert socket.subprotocol == "dumpscope"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9999", "Origin": "http://localhost:9999"}, 200),
        ({"Host": "[::1]:8000"}, 200),
        ({"Host": "login1:8000"}, 200),
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Origin": "https://elsewhere.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": BOARD}, 200),
    ],
)
def test_host_and_origin_are_checked(guarded, headers, status):
    response = guarded.get("/version", headers=headers)
    assert response.status_code == status
    assert response.headers.get("access-control-allow-origin") == (BOARD if headers.get("Origin") == BOARD else None)


def test_a_socket_from_another_origin_is_refused(guarded):
    with pytest.raises(InvalidStatus, match="403"):
        guarded.socket(origin="https://elsewhere.example").close()


def test_a_generated_token_is_private_and_survives_a_restart(tmp_path):
    with serving([tmp_path], tmp_path / "state") as first:
        assert len(first.token) >= 32
    with serving([tmp_path], tmp_path / "state") as second:
        assert second.token == first.token
    assert stat.S_IMODE((tmp_path / "state/token").stat().st_mode) == 0o600

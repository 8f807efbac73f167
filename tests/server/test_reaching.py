"""The ways between a client and the server: a proxy, a tunnel and TLS."""

import io
import re
import shutil
import socket
import socketserver
import ssl
import subprocess
from contextlib import contextmanager, suppress
from threading import Thread
from urllib.parse import urljoin

import httpx
import numpy as np
import pytest

from benchmarks.api import Api
from dumpscope.server import Server
from dumpscope.settings import Settings
from tests.server.nginx import NGINX, proxying
from tests.serving import job_ended, receive_until, save_tensor, serving


@pytest.fixture
def dump(tmp_path):
    save_tensor(tmp_path / "dump", "Log-op1", [1, np.nan])
    return tmp_path / "dump"


def assert_usable(api, dump, **socket_options):
    """As the dashboard uses it: every request carries the page's origin."""
    origin = re.match(r"https?://[^/]+", api.url).group()
    api.headers["Origin"] = origin
    job, (hit,) = api.check(api.register(dump), "has_nan")
    with api.socket(f"after={job['seq']}&job={job['id']}", origin=origin, **socket_options) as socket:
        assert [event["data"] for event in receive_until(socket, job_ended) if event["type"] == "hit"] == [hit]
    download = api.get(f"/tensors/{hit['tensor']['id']}/data")
    np.testing.assert_array_equal(np.load(io.BytesIO(download.content)), [1, np.nan])


@pytest.mark.skipif(NGINX is None, reason="nginx is not installed")
@pytest.mark.parametrize("ending", ["", "/"], ids=["prefix passed on", "prefix stripped"])
def test_behind_nginx_under_a_prefix(dump, tmp_path, ending):
    with (
        serving([dump], tmp_path / "state", root_path="/dumpscope") as direct,
        proxying(direct.url + ending, tmp_path) as proxy,
        Api(f"{proxy}/dumpscope", direct.token) as api,
    ):
        assert_usable(api, dump)
        assert api.ok("GET", f"{api.url}/openapi.json")["servers"] == [{"url": "/dumpscope"}]
        assert api.get("/dumps", headers={"Authorization": ""}).status_code == 401
        page = api.get(api.url, headers={"Authorization": ""}, follow_redirects=True)
        assert (page.status_code, page.url) == (200, f"{api.url}/")
        assets = re.findall(r'<(?:script|link)[^>]* (?:src|href)="(?!data:)([^"]+)"', page.text)
        assert assets
        for asset in assets:
            assert api.get(urljoin(str(page.url), asset), headers={"Authorization": ""}).status_code == 200, asset


@contextmanager
def forwarded(port):
    """Another local port that passes bytes on, as `ssh -L` does."""

    def pump(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as far:
                Thread(target=pump, args=(self.request, far), daemon=True).start()
                pump(far, self.request)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward) as tunnel:
        tunnel.daemon_threads = True
        Thread(target=tunnel.serve_forever, args=(0.02,)).start()
        try:
            yield tunnel.server_address[1]
        finally:
            tunnel.shutdown()


def test_through_a_forwarded_port(dump, tmp_path):
    with (
        serving([dump], tmp_path / "state") as direct,
        forwarded(direct.base_url.port) as port,
        Api(f"http://localhost:{port}", direct.token) as api,
    ):
        assert_usable(api, dump)


@pytest.mark.skipif(not shutil.which("openssl"), reason="openssl is not installed")
def test_over_tls(dump, tmp_path):
    cert, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    trust = ssl.create_default_context(cafile=cert)
    with (
        Server(Settings(roots=[dump], state=tmp_path / "state", port=0, tls_cert=cert, tls_key=key)) as server,
        Api(server.url, server.token, verify=trust) as api,
    ):
        assert api.socket_url().startswith("wss://")
        assert_usable(api, dump, ssl=trust)
        with pytest.raises(httpx.TransportError):
            api.get(server.url.replace("https", "http") + "/healthz")

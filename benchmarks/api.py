"""Plain HTTP and WebSocket calls, independent of the product's own client."""

from pathlib import Path
from typing import Any

import httpx
from websockets.sync.client import ClientConnection, connect


class Api(httpx.Client):
    """Under /api/v1. The lower-case verbs are httpx's; `ok` and the rest insist on success."""

    def __init__(self, url: str, token: str, **options: Any) -> None:
        self.url, self.token = url, token
        self.authorization = {"Authorization": f"Bearer {token}"}
        super().__init__(base_url=f"{url}/api/v1", headers=self.authorization, timeout=900, trust_env=False, **options)

    def ok(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        response = self.request(method, path, json=body, params=params or None)
        assert response.is_success, response.text
        return response.json() if response.content else None

    def all(self, path: str, **params: Any) -> list[Any]:
        page = self.ok("GET", path, **params)
        items: list[Any] = page["items"]
        while page["next"]:
            page = self.ok("GET", path, **params, cursor=page["next"])
            items += page["items"]
        return items

    def ended(self, job: Any) -> Any:
        """Takes a job or its id."""
        return self.ok("GET", f"/jobs/{job if isinstance(job, int) else job['id']}", wait=600)

    def succeeded(self, job: Any) -> Any:
        job = self.ended(job)
        assert job["state"] == "succeeded", job
        return job

    def run(self, path: str, body: Any = None) -> Any:
        """Starts a job, and returns it once it has succeeded."""
        return self.succeeded(self.ok("POST", path, body))

    def register(self, path: Path, **options: Any) -> int:
        """Returns the dump's id once it is indexed."""
        dump = self.ok("POST", "/dumps", {"path": str(path), **options})
        self.succeeded(dump["job"])
        return int(dump["id"])

    def watch(self, dump: int, condition: str, targets: Any = None, **parameters: Any) -> int:
        body = {"condition": condition, "parameters": parameters, "targets": targets}
        return int(self.ok("POST", f"/dumps/{dump}/watchpoints", body)["id"])

    def check(
        self, dump: int, condition: str, targets: Any = None, outcome: str = "met", **parameters: Any
    ) -> tuple[Any, list[Any]]:
        """The job and hits of one new watchpoint."""
        job = self.run(f"/dumps/{dump}/checks", {"watchpoints": [self.watch(dump, condition, targets, **parameters)]})
        return job, self.all(f"/jobs/{job['id']}/hits", outcome=outcome)

    def socket_url(self, query: str = "") -> str:
        return f"{self.url.replace('http', 'ws', 1)}/api/v1/events?{query}"

    def socket(self, query: str = "", **options: Any) -> ClientConnection:
        defaults: dict[str, Any] = {"additional_headers": self.authorization, "proxy": None}
        socket: ClientConnection = connect(self.socket_url(query), **defaults | options)
        return socket

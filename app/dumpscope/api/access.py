"""Access control for HTTP and WebSocket: checks the Host header, the Origin header and the token."""

import base64
import ipaddress
import secrets
import socket
from contextlib import suppress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from dumpscope.api.error_responses import problem
from dumpscope.errors import DumpscopeError, Forbidden, Unauthorized
from dumpscope.settings import Settings

#: A browser cannot set a WebSocket's headers, so it offers this subprotocol and `bearer.<token in base64url>`.
SUBPROTOCOL = "dumpscope"
_OPEN_PATHS = ("/healthz", "/", "/docs")
_OPEN_PREFIX = "/static/"
_READ_METHODS = ("GET", "HEAD")


def _hostname(authority: str) -> str:
    with suppress(ValueError):
        return (urlsplit(authority).hostname or "").rstrip(".")
    return ""


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _offered_token(scope: Scope, headers: Headers) -> bytes:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return token.strip().encode("latin-1")
    for offer in scope.get("subprotocols", ()):
        if offer.startswith("bearer."):
            with suppress(ValueError):
                return base64.urlsafe_b64decode(offer.removeprefix("bearer.") + "==")
    return b""


class AccessControl:
    """ASGI middleware that refuses a request with a wrong host, origin or token."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._tokens = [
            (token.get_secret_value().encode(), writes)
            for token, writes in ((settings.token, True), (settings.read_token, False))
            if token
        ]
        self._origins = {origin.lower().rstrip("/") for origin in settings.cors_origins}
        self._named_hosts = {_hostname(f"//{host}") for host in settings.allowed_hosts}
        self._machine = socket.gethostname().lower()
        self._own_hosts = {"localhost", settings.host.lower(), self._machine, self._machine.partition(".")[0]}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["type"] != "lifespan":
                self._authorise(scope)
        except DumpscopeError as error:
            await problem(error)(scope, receive, send)
        else:
            await self._app(scope, receive, send)

    def _authorise(self, scope: Scope) -> None:
        path, headers = scope["path"].removeprefix(scope["root_path"]), Headers(scope=scope)
        reads = scope.get("method", "GET") in _READ_METHODS
        if path != "/healthz":
            self._check_host(headers.get("host", ""))
            self._check_origin(headers.get("origin"), headers.get("host", ""))
        if scope["type"] == "http" and reads and (path in _OPEN_PATHS or path.startswith(_OPEN_PREFIX)):
            return
        offered = _offered_token(scope, headers)
        writes = next((writes for token, writes in self._tokens if secrets.compare_digest(token, offered)), None)
        if writes is None:
            raise Unauthorized(
                f"The token is {'wrong' if offered else 'missing'}. Send `Authorization: Bearer TOKEN`, "
                "with the one that the server was given or printed at its start."
            )
        if not (writes or reads):
            raise Forbidden("This token may only read. Use the server's full token to change anything.")
        scope["state"] = scope.get("state", {}) | {"writes": writes}

    def _check_host(self, host: str) -> None:
        """Stops DNS rebinding, which needs a name: any address is fine, and so is any port, as after an SSH tunnel."""
        name = _hostname(f"//{host}")
        if not (name in self._own_hosts or {name, "*"} & self._named_hosts or _is_address(name)):
            raise Forbidden(f"This server does not answer to {host[:200]!r}. Add that name to allowed_hosts.")

    def _check_origin(self, origin: str | None, host: str) -> None:
        if (
            origin is None
            or origin.lower().partition("://")[2] == host.lower()
            or {origin.lower(), "*"} & self._origins
        ):
            return
        raise Forbidden(
            f"Pages from {origin[:200]!r} may not use this server. Add that origin to cors_origins or, "
            "behind a proxy, have the proxy pass on the Host header with its port."
        )

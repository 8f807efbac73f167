"""ASGI middleware that normalises a request's path prefix and body, whatever proxy or client it came through."""

from starlette.datastructures import MutableHeaders
from starlette.responses import RedirectResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dumpscope.api.error_responses import problem
from dumpscope.errors import TooLarge


class PathPrefix:
    """Accepts paths with the prefix and without it, since some proxies strip it and some do not."""

    def __init__(self, app: ASGIApp, prefix: str) -> None:
        self._app = app
        self._prefix = prefix.rstrip("/")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            if scope["type"] == "http" and scope["path"] == self._prefix:
                # The dashboard's addresses are relative, so its own must end in a slash.
                return await RedirectResponse(self._prefix + "/")(scope, receive, send)
            scope["root_path"] = self._prefix
            if not scope["path"].startswith(self._prefix + "/"):
                scope["path"] = self._prefix + scope["path"]
        return await self._app(scope, receive, send)


class JsonBodies:
    """Bounds a body, and reads it as JSON even when it is labelled as a form, as `curl -d` does."""

    def __init__(self, app: ASGIApp, limit: int) -> None:
        self._app = app
        self._limit = limit

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["method"] == "GET":
            return await self._app(scope, receive, send)
        refusal = TooLarge(
            f"The body is larger than max_body_bytes ({self._limit:,}). Send less, or raise that setting."
        )
        headers = MutableHeaders(scope=scope)
        if int(headers.get("content-length", 0)) > self._limit:
            return await problem(refusal)(scope, receive, send)
        headers["content-type"] = "application/json"
        received = 0

        async def bounded() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > self._limit:
                raise refusal
            return message

        return await self._app(scope, bounded, send)

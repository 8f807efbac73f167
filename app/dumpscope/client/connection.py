"""The connection to a server, over HTTP and WebSocket, blocking or not. Failures raise the classes of `errors`."""

import ipaddress
import json
import logging
import ssl
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from contextlib import aclosing, asynccontextmanager, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError
from pydantic_core import to_json

from dumpscope import errors
from dumpscope.client.sync_async import Async, Sync
from dumpscope.errors import CursorExpired, DumpscopeError, Invalid, Unavailable

Model = TypeVar("Model", bound=BaseModel)

_ERRORS = {
    f"urn:dumpscope:{kind.slug}": kind
    for kind in vars(errors).values()
    if isinstance(kind, type) and issubclass(kind, DumpscopeError)
}
# A lost connection is raised or resumed, so the library need not print its traceback.
_SILENT = logging.Logger("websockets", logging.CRITICAL)
_CLOSED_FOR_EXPIRY = 4410
_CONNECT_SECONDS = 10


def _is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost"
    return address.is_loopback or address.is_unspecified


def _tls_context(ca_file: Path | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise Invalid(f"Cannot use the certificate {ca_file}: {error.strerror}. Give a PEM file.") from None


def _json_fallback(value: Any) -> Any:
    """Converts what notebooks pass as numbers and lists: NumPy scalars and arrays, and ranges."""
    return value.tolist() if hasattr(value, "tolist") else list(value)


class Connection:
    """Sends requests to one server. In `Sync` mode its coroutines block, and never suspend."""

    def __init__(self, mode: Sync | Async, url: str, token: str, ca_file: Path | None) -> None:
        self.mode = mode
        self.url = url
        address = httpx.URL(url)
        self._headers = {"Authorization": f"Bearer {token}"}
        self._direct = _is_loopback(address.host)
        self._tls = _tls_context(ca_file) if address.scheme == "https" else None
        self._http = (httpx.Client if isinstance(mode, Sync) else httpx.AsyncClient)(
            base_url=f"{url}/api/v1",
            headers=self._headers,
            # The statistics of a tensor take as long as reading it does, so only connecting has a limit.
            timeout=httpx.Timeout(None, connect=_CONNECT_SECONDS),
            trust_env=not self._direct,
            # Loading certificates takes longer than many requests do; without any, no peer is trusted.
            verify=self._tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
        )

    async def close(self) -> None:
        if isinstance(self._http, httpx.Client):
            self._http.close()
        else:
            await self._http.aclose()

    async def sleep(self, seconds: float) -> None:
        if isinstance(self.mode, Sync):
            return time.sleep(seconds)
        import asyncio

        return await asyncio.sleep(seconds)

    async def get(self, kind: type[Model], path: str, /, **query: Any) -> Model:
        return await self.request(kind, "GET", path, None, query)

    async def request(
        self, kind: type[Model], method: str, path: str, body: Any = None, query: Mapping[str, Any] | None = None
    ) -> Model:
        try:
            return kind.model_validate_json(await self.send(method, path, body, query), context=self)
        except ValidationError:
            raise Unavailable(f"{self.url} does not answer as this Dumpscope expects. Check the address.") from None

    async def send(self, method: str, path: str, body: Any = None, query: Mapping[str, Any] | None = None) -> bytes:
        async with self.stream(method, path, body, query) as (_, chunks):
            return b"".join([chunk async for chunk in chunks])

    @asynccontextmanager
    async def stream(
        self, method: str, path: str, body: Any = None, query: Mapping[str, Any] | None = None
    ) -> AsyncIterator[tuple[httpx.Headers, AsyncIterator[bytes]]]:
        http = self._http
        request = http.build_request(
            method,
            path,
            params={name: value for name, value in (query or {}).items() if value is not None},
            content=None if body is None else to_json(body, inf_nan_mode="strings", fallback=_json_fallback),
        )
        with self._as_unavailable(httpx.TransportError):
            if isinstance(http, httpx.Client):
                response = http.send(request, stream=True)
            else:
                response = await http.send(request, stream=True)
            try:
                async with aclosing(self._chunks(response)) as chunks:
                    if not response.is_success:
                        raise self._error_from(response.status_code, b"".join([chunk async for chunk in chunks]))
                    yield response.headers, chunks
            finally:
                if isinstance(self.mode, Sync):
                    response.close()
                else:
                    await response.aclose()

    async def _chunks(self, response: httpx.Response) -> AsyncGenerator[bytes, None]:
        if isinstance(self.mode, Sync):
            for chunk in response.iter_bytes():
                yield chunk
        else:
            async for chunk in response.aiter_bytes():
                yield chunk

    async def messages(self, path: str, query: Mapping[str, Any]) -> AsyncGenerator[str | bytes, None]:
        """Yields the messages of one WebSocket connection, until it ends."""
        from websockets.asyncio.client import connect
        from websockets.exceptions import ConnectionClosedError, InvalidStatus, WebSocketException
        from websockets.sync.client import connect as connect_blocking

        given = httpx.QueryParams({name: value for name, value in query.items() if value is not None})
        url = f"ws{self.url.removeprefix('http')}/api/v1{path}?{given}"
        options: dict[str, Any] = {"additional_headers": self._headers, "ssl": self._tls, "max_size": None}
        options |= {"proxy": None if self._direct else True, "close_timeout": 1, "logger": _SILENT}
        with self._as_unavailable(OSError, EOFError, WebSocketException):
            try:
                if isinstance(self.mode, Sync):
                    with connect_blocking(url, **options) as blocking:
                        for message in blocking:
                            yield message
                else:
                    async with connect(url, **options) as socket:
                        async for message in socket:
                            yield message
            except InvalidStatus as refused:
                raise self._error_from(refused.response.status_code, bytes(refused.response.body)) from None
            except ConnectionClosedError as closed:
                if closed.rcvd and closed.rcvd.code == _CLOSED_FOR_EXPIRY:
                    raise CursorExpired(closed.rcvd.reason) from None
                raise

    @contextmanager
    def _as_unavailable(self, *failures: type[Exception]) -> Iterator[None]:
        try:
            yield
        except failures as error:
            cause = str(error).rstrip(".") or type(error).__name__
            raise Unavailable(f"Cannot reach {self.url}: {cause}. Check the address, and that it runs.") from None

    def _error_from(self, status: int, body: bytes) -> DumpscopeError:
        try:
            document = json.loads(body)
            return _ERRORS.get(document["type"], DumpscopeError)(document["detail"])
        except (ValueError, KeyError, TypeError):
            return Unavailable(f"{self.url} answered {status}, and not as Dumpscope does. Check the address and proxy.")

"""Request ids, the request log and Prometheus metrics."""

import logging
import re
import secrets
import time
from collections.abc import Iterator
from contextvars import ContextVar

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dumpscope.api.context import Service
from dumpscope.api.error_responses import problem
from dumpscope.catalog import jobs
from dumpscope.errors import DumpscopeError

request_id: ContextVar[str | None] = ContextVar("request_id", default=None)

_log = logging.getLogger("dumpscope.requests")
_PLAIN_ID = re.compile(r"[\w.-]{1,64}", re.ASCII)
_STARTS = ("http.response.start", "websocket.http.response.start", "websocket.accept")
_METHODS = ("GET", "HEAD", "POST", "PATCH", "DELETE", "OPTIONS")


class _ServiceCollector(Collector):
    def __init__(self, service: Service) -> None:
        self._service = service

    def collect(self) -> Iterator[Metric]:
        service = self._service
        family = GaugeMetricFamily("dumpscope_jobs", "Jobs that have not expired.", labels=["kind", "state"])
        with service.catalog.reading() as connection:
            for labels, count in jobs.count_by_state(connection).items():
                family.add_metric(labels, count)
        yield family
        yield CounterMetricFamily("dumpscope_events", "Events ever logged.", service.catalog.seq)
        yield GaugeMetricFamily("dumpscope_sockets", "Open WebSockets.", service.sockets)
        yield GaugeMetricFamily("dumpscope_read_buffer_bytes", "Reserved by reads in progress.", service.reserved_bytes)
        yield GaugeMetricFamily("dumpscope_catalog_bytes", "The catalog's size.", service.catalog.file.stat().st_size)


def metrics_of(service: Service) -> CollectorRegistry:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    registry.register(_ServiceCollector(service))
    return registry


class RequestMonitor:
    """ASGI middleware that gives each request an id, logs it and counts it.

    It logs a request's path, and never its query or headers, where a token might be.
    """

    def __init__(self, app: ASGIApp, registry: CollectorRegistry) -> None:
        self._app = app
        self._requests = Counter("dumpscope_requests", "Requests.", ["method", "route", "status"], registry=registry)
        self._seconds = Histogram("dumpscope_request_seconds", "Time to answer.", ["route"], registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self._app(scope, receive, send)
        offered = Headers(scope=scope).get("x-request-id", "")
        identity = offered if _PLAIN_ID.fullmatch(offered) else secrets.token_hex(8)
        request_id.set(identity)
        started = time.perf_counter()
        status = 0

        async def send_with_headers(message: Message) -> None:
            nonlocal status
            if message["type"] in _STARTS:
                status = message.get("status", 101)
                added = [(b"x-request-id", identity.encode()), (b"x-content-type-options", b"nosniff")]
                message["headers"] = [*message.get("headers", ()), *added]
            await send(message)

        try:
            await self._app(scope, receive, send_with_headers)
        except Exception:
            if status:
                raise
            _log.exception("The request failed.")
            fault = DumpscopeError(f"An internal error. The server's log has the details, under request id {identity}.")
            await problem(fault)(scope, receive, send_with_headers)
        finally:
            self._record(scope, status, time.perf_counter() - started)
        return None

    def _record(self, scope: Scope, status: int, seconds: float) -> None:
        method = scope.get("method", "GET")
        route = getattr(scope.get("route"), "path", "other")
        self._requests.labels(method if method in _METHODS else "other", route, status).inc()
        self._seconds.labels(route).observe(seconds)
        facts = {"method": method, "path": scope["path"], "status": status, "ms": round(seconds * 1000, 1)}
        _log.info("%s %r %d", method, scope["path"], status, extra={"facts": facts})

"""Builds the FastAPI application from the routers and the middleware."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fastapi import Depends, FastAPI
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware

from dumpscope.api import (
    checks,
    comparisons,
    dashboard,
    diagnoses,
    dumps,
    error_responses,
    events,
    hits,
    jobs,
    mappings,
    nodes,
    series,
    server_info,
    tensors,
    values,
    watchpoints,
)
from dumpscope.api.access import AccessControl
from dumpscope.api.context import Service
from dumpscope.api.monitoring import RequestMonitor, metrics_of
from dumpscope.api.query_parameters import refuse_unknown_parameters
from dumpscope.api.request_middleware import JsonBodies, PathPrefix
from dumpscope.model.base import ProblemDocument

_RESOURCES = (
    dumps,
    tensors,
    values,
    watchpoints,
    checks,
    jobs,
    hits,
    events,
    nodes,
    series,
    diagnoses,
    comparisons,
    mappings,
    server_info,
)
_PROBLEM = {
    "description": "An error",
    "content": {error_responses.MEDIA_TYPE: {"schema": {"$ref": "#/components/schemas/ProblemDocument"}}},
}


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        """Adds what the middleware does, which FastAPI cannot see."""
        document = super().openapi()
        document["components"]["schemas"]["ProblemDocument"] = ProblemDocument.model_json_schema()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}]
        return document


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        service.changes.loop = asyncio.get_running_loop()
        yield

    settings = service.settings
    metrics = metrics_of(service)
    cors = Middleware(
        CORSMiddleware,
        allow_origins=[origin.lower().rstrip("/") for origin in settings.cors_origins],
        allow_methods=["*"],
        allow_headers=["*"],
        expose_headers=["ETag", "X-Request-Id", "X-Tensor-Dtype", "X-Tensor-Shape"],
    )
    app = _Api(
        title="Dumpscope",
        version=server_info.VERSION,
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        lifespan=lifespan,
        generate_unique_id_function=lambda route: route.name,
        responses={"4XX": _PROBLEM, "5XX": _PROBLEM},
        middleware=[
            Middleware(PathPrefix, prefix=settings.root_path),
            Middleware(RequestMonitor, registry=metrics),
            *([cors] if settings.cors_origins else []),
            Middleware(AccessControl, settings=settings),
            Middleware(JsonBodies, limit=settings.max_body_bytes),
        ],
    )
    app.state.service, app.state.metrics = service, metrics
    service.catalog.on_events.append(service.changes.notify)
    service.runner.on_finish.append(service.changes.notify)
    error_responses.install(app)
    for resource in _RESOURCES:
        app.include_router(resource.router, prefix="/api/v1", dependencies=[Depends(refuse_unknown_parameters)])
    app.include_router(server_info.unversioned)
    dashboard.install(app)
    return app

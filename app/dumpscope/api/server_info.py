"""Routes for the server's version, settings, health and metrics, and for a token's rights."""

from importlib.metadata import version

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import PlainTextResponse

from dumpscope.api.context import Served
from dumpscope.model.service import Access, Config, Version

VERSION = version("dumpscope")

router = APIRouter(tags=["server"])
unversioned = APIRouter(tags=["server"])


@router.get("/version")
async def get_version() -> Version:
    return Version(version=VERSION)


@router.get("/access")
async def get_access(request: Request) -> Access:
    """What the token of this request may do."""
    return Access(read=True, write=request.state.writes)


@router.get("/config")
async def get_config(service: Served) -> Config:
    return service.settings.config()


@unversioned.get("/healthz", openapi_extra={"security": []})
async def get_health() -> dict[str, str]:
    return {"status": "ok"}


@unversioned.get("/metrics", response_class=PlainTextResponse)
def get_metrics(request: Request) -> Response:
    """The server's metrics, in Prometheus's text format."""
    return Response(generate_latest(request.app.state.metrics), media_type=CONTENT_TYPE_LATEST)

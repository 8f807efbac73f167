"""Serves the dashboard: static files, under a content security policy."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from pathlib import Path

from fastapi import FastAPI, Request, Response
from starlette.concurrency import run_in_threadpool
from starlette.middleware.gzip import GZipMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import Scope

_PAGES = {"/": "index.html", "/docs": "docs.html"}
_PLOTLY_STYLES = re.compile(rb"textContent=`(\.maplibregl-map[^`]*)`")


class _Files(StaticFiles):
    async def get_response(self, path: str, scope: Scope) -> Response:
        response = await super().get_response(path, scope)
        response.headers.update(
            {
                "Content-Security-Policy": await run_in_threadpool(_policy),
                "Cache-Control": "no-cache",  # so that an upgrade never mixes old and new modules
                "Referrer-Policy": "no-referrer",
                "X-Content-Type-Options": "nosniff",
            }
        )
        return response


_FILES = _Files(directory=Path(__file__).parent.parent / "web", packages=[("plotly", "package_data")])


@cache
def _policy() -> str:
    # plotly.js adds an empty style element and attribute, and a style element for maps. Hashes admit only those.
    bundle = Path(_FILES.lookup_path("plotly.min.js")[0]).read_bytes()
    styles = [b"", *_PLOTLY_STYLES.findall(bundle)]
    hashes = " ".join(f"'sha256-{b64encode(sha256(style).digest()).decode()}'" for style in styles)
    return (
        f"default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-hashes' {hashes}; img-src 'self' data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    )


def install(app: FastAPI) -> None:
    """Adds `/`, `/docs` and `/static/`, the paths that need no token."""

    async def page(request: Request) -> Response:
        path = request.scope["path"].removeprefix(request.scope["root_path"])
        return await _FILES.get_response(_PAGES[path], request.scope)

    for path in _PAGES:
        app.add_route(path, page, include_in_schema=False)
    app.mount("/static", GZipMiddleware(_FILES, compresslevel=3))

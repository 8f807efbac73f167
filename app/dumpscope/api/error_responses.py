"""Turns every error into an RFC 9457 problem document."""

from http import HTTPStatus
from typing import Any, cast

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError, WebSocketRequestValidationError
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.responses import Response

from dumpscope.errors import DumpscopeError, Invalid
from dumpscope.model.base import ProblemDocument
from dumpscope.model.documents import describe
from dumpscope.storage.files import printable

MEDIA_TYPE = "application/problem+json"
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_NEXT_STEPS = {
    400: "The body cannot be parsed. Send one JSON document, nested no deeper than it must be.",
    404: "There is no such route. /openapi.json lists them.",
    405: "This route does not take that method. The Allow header lists those that it does.",
}


def _response(status: int, slug: str, detail: str, headers: Any = None) -> Response:
    document = ProblemDocument(
        type=f"urn:dumpscope:{slug}", title=HTTPStatus(status).phrase, status=status, detail=printable(detail)
    )
    return Response(document.model_dump_json(), status, headers or _HEADERS.get(status), MEDIA_TYPE)


def problem(error: DumpscopeError) -> Response:
    return _response(error.status, error.slug, error.detail)


def _invalid(error: RequestValidationError | WebSocketRequestValidationError) -> Invalid:
    faults = error.errors()
    if faults[0]["type"] == "json_invalid":
        return Invalid(f"The body is not valid JSON at character {faults[0]['loc'][-1]}: {faults[0]['ctx']['error']}.")
    return Invalid(describe([fault | {"loc": fault["loc"][1:] or fault["loc"]} for fault in faults]))


async def _handle(_: HTTPConnection, error: Exception) -> Response:
    if isinstance(error, RequestValidationError | WebSocketRequestValidationError):
        return problem(_invalid(error))
    if isinstance(error, HTTPException):
        if isinstance(error.__cause__, DumpscopeError):  # FastAPI wraps whatever stops it reading a body
            return problem(error.__cause__)
        slug = HTTPStatus(error.status_code).phrase.lower().replace(" ", "-")
        return _response(error.status_code, slug, _NEXT_STEPS.get(error.status_code, error.detail), error.headers)
    return problem(cast(DumpscopeError, error))


def install(app: FastAPI) -> None:
    for kind in DumpscopeError, HTTPException, RequestValidationError, WebSocketRequestValidationError:
        app.add_exception_handler(kind, _handle)

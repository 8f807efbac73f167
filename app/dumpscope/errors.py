"""Errors whose message is meant for the user: it names the cause and the next step.

The API sends each as a problem document, and the client raises the same class again.
"""

from typing import ClassVar


class DumpscopeError(Exception):
    """The base class. `status` is the HTTP status, and `slug` ends the `type` of the problem document."""

    status: ClassVar[int] = 500
    slug: ClassVar[str] = "error"

    @property
    def detail(self) -> str:
        return str(self)


class Invalid(DumpscopeError):
    """A request, setting or file that the user wrote is wrong."""

    status = 422
    slug = "invalid"


class Unauthorized(DumpscopeError):
    """The token is missing or wrong."""

    status = 401
    slug = "unauthorized"


class Forbidden(DumpscopeError):
    """The token, host, origin or path is not allowed."""

    status = 403
    slug = "forbidden"


class NotFound(DumpscopeError):
    """There is no such dump, tensor, node, job or watchpoint."""

    status = 404
    slug = "not-found"


class Conflict(DumpscopeError):
    """The request cannot be met in the resource's current state."""

    status = 409
    slug = "conflict"


class NoValues(Conflict):
    """The dump recorded a tensor's statistics only."""

    slug = "no-values"


class Unreadable(Conflict):
    """A file of a dump cannot be used."""

    slug = "unreadable"


class Incomplete(Unreadable):
    """A file ends early. In a live dump its writer may not have finished."""

    slug = "incomplete"


class Changed(Unreadable):
    """A file is no longer the one that was indexed."""

    slug = "changed"


class Gone(Unreadable):
    """A file no longer exists."""

    status = 410
    slug = "gone"


class CursorExpired(DumpscopeError):
    """The event log cannot continue from this `seq`; the client must list again."""

    status = 410
    slug = "cursor-expired"


class TooLarge(DumpscopeError):
    """A request or its response would exceed a size limit."""

    status = 413
    slug = "too-large"


class Busy(DumpscopeError):
    """The server is at one of its limits; try again later."""

    status = 429
    slug = "busy"


class Unavailable(DumpscopeError):
    """Something that the work needs cannot be reached: the server, the cluster, a mount or the catalog's disk."""

    status = 503
    slug = "unavailable"

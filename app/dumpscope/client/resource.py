"""The base class of the client's objects."""

from typing import Any, Generic, Self, cast

from pydantic import ConfigDict

from dumpscope.client.connection import Connection
from dumpscope.client.sync_async import Mode, call
from dumpscope.model.base import Record


class Resource(Record, Generic[Mode]):
    """A record of the API that keeps its connection to the server, so that its methods can make requests."""

    # A private attribute of Pydantic's would double the cost of reading a page.
    __slots__ = ("_connection",)
    # Reading docstrings and building validators that go unused would delay every command.
    model_config = ConfigDict(ignored_types=(call,), use_attribute_docstrings=False, defer_build=True)

    def model_post_init(self, context: Any) -> None:
        object.__setattr__(self, "_connection", context)

    @property
    def connection(self) -> Connection:
        return cast(Connection, object.__getattribute__(self, "_connection"))

    @property
    def _mode(self) -> Mode:
        return cast(Mode, self.connection.mode)

    def __copy__(self) -> Self:
        copied = super().__copy__()
        copied.model_post_init(self.connection)
        return copied

    def _update_from(self, newer: Record) -> None:
        self.__dict__.update(newer.__dict__)

    def __str__(self) -> str:
        return repr(self)

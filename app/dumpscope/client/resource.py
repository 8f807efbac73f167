"""What the client's objects share: each is a record of the API that remembers its server."""

from typing import Any, Generic, Self, cast

from pydantic import ConfigDict

from dumpscope.client.connection import Link
from dumpscope.client.sync_async import Mode, call
from dumpscope.model.base import Record


class Handle(Record, Generic[Mode]):
    # A private attribute of Pydantic's would double the cost of reading a page.
    __slots__ = ("_link",)
    # Reading docstrings and building validators that go unused would delay every command.
    model_config = ConfigDict(ignored_types=(call,), use_attribute_docstrings=False, defer_build=True)

    def model_post_init(self, context: Any) -> None:
        object.__setattr__(self, "_link", context)

    @property
    def link(self) -> Link:
        return cast(Link, object.__getattribute__(self, "_link"))

    @property
    def _mode(self) -> Mode:
        return cast(Mode, self.link.mode)

    def __copy__(self) -> Self:
        copied = super().__copy__()
        copied.model_post_init(self.link)
        return copied

    def _become(self, newer: Record) -> None:
        self.__dict__.update(newer.__dict__)

    def __str__(self) -> str:
        return repr(self)

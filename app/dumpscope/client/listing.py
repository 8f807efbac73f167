"""Iterates over a paged list of the API, and fetches its pages as needed."""

import warnings
from collections.abc import AsyncGenerator, Coroutine, Generator, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast, overload

from pydantic import BaseModel

from dumpscope.client.connection import Connection
from dumpscope.client.filters import as_query
from dumpscope.client.sync_async import Async, Mode, Sync, call, iterate, run_sync
from dumpscope.model.base import MAX_PAGE, Page
from dumpscope.model.tensors import Point, Tensor

if TYPE_CHECKING:
    import pandas as pd

Item = TypeVar("Item", bound=BaseModel)

_FIRST_PAGE = 100
_SHOWN = 10


class Listing(Generic[Mode, Item]):
    """A paged list. Use it with `for` or `async for`, as often as you like. Each pass asks the server again."""

    def __init__(self, link: Connection, kind: type[Item], path: str, filters: Mapping[str, Any] | None = None) -> None:
        self._connection = link  # `link` is a released keyword
        self._kind = kind
        self._path = path
        self._query = as_query(filters or {})

    @property
    def _mode(self) -> Mode:
        return cast(Mode, self._connection.mode)

    async def _pages(self, limit: int) -> AsyncGenerator[list[Item], None]:
        """Yields pages of growing size, so that the first items come quickly and a long pass makes few requests."""
        kind = cast(Any, Page)[self._kind]
        cursor = None
        while True:
            page = await self._connection.get(kind, self._path, **self._query | {"limit": limit, "cursor": cursor})
            yield page.items
            if page.next is None:
                return
            cursor = page.next
            limit = min(limit * 10, MAX_PAGE)

    async def __aiter__(self) -> AsyncGenerator[Item, None]:
        async with aclosing(self._pages(_FIRST_PAGE)) as pages:
            async for page in pages:
                for item in page:
                    yield item

    def __iter__(self) -> Generator[Item, None, None]:
        return iterate(self.__aiter__(), self._connection.mode)

    @call
    async def all(self) -> list[Item]:
        return [item async for page in self._pages(MAX_PAGE) for item in page]

    @call
    async def head(self, count: int) -> list[Item]:
        found: list[Item] = []
        async with aclosing(self._pages(min(max(count, 1), MAX_PAGE))) as pages:
            async for page in pages:
                found += page
                if len(found) >= count:
                    break
        return found[:count]

    @call
    async def first(self) -> Item | None:
        return next(iter(await Listing.head(self, 1)), None)

    @call
    async def to_pandas(self) -> "pd.DataFrame":
        """A row for each item. A record within one, such as a tensor's summary, has a column for each field."""
        from dumpscope.client.frames import frame_of

        items = await Listing.all(self)
        if unread := sum(map(self._lacks_summary, items)):
            warnings.warn(
                f"{unread:,} of {len(items):,} rows have no statistics. Run dump.summarise().wait() first.",
                stacklevel=4,
            )
        return frame_of(self._kind, items)

    def _lacks_summary(self, item: Item) -> bool:
        if isinstance(item, Point):
            return item.value is None and item.non_finite is None
        return isinstance(item, Tensor) and item.summary is None and "include" in self._query

    @call
    async def _at(self, place: int | slice) -> Any:
        """Fetches only as far as the place, unless that is counted from the end."""
        part = place if isinstance(place, slice) else slice(place, place + 1)
        from_end = part.stop is None or any((number or 0) < 0 for number in (part.start, part.stop, part.step))
        return (await (Listing.all(self) if from_end else Listing.head(self, part.stop)))[place]

    @overload
    def __getitem__(self: "Listing[Sync, Item]", place: int) -> Item: ...
    @overload
    def __getitem__(self: "Listing[Sync, Item]", place: slice) -> list[Item]: ...
    @overload
    def __getitem__(self: "Listing[Async, Item]", place: int) -> Coroutine[Any, Any, Item]: ...
    @overload
    def __getitem__(self: "Listing[Async, Item]", place: slice) -> Coroutine[Any, Any, list[Item]]: ...
    def __getitem__(self: Any, place: int | slice) -> Any:
        return self._at(place)

    def __bool__(self) -> bool:
        if isinstance(self._connection.mode, Async):
            raise TypeError("This belongs to an AsyncClient. Test `await listing.first()`.")
        return run_sync(Listing.first(self)) is not None

    def __repr__(self) -> str:
        if isinstance(self._connection.mode, Async):
            return f"<Listing {self._path}>"
        shown = [repr(item) for item in run_sync(Listing.head(self, _SHOWN + 1))]
        if len(shown) > _SHOWN:
            shown[_SHOWN] = "..."
        return "[" + ",\n ".join(shown) + "]"

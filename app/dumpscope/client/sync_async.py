"""Lets one coroutine serve both the synchronous and the asynchronous client.

Every call is written as a coroutine. In `Sync` mode what it awaits blocks and never suspends, so a single step runs it
to its end, with no event loop: it works in a notebook, whose own loop is running.
"""

from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Generator
from functools import wraps
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast, overload

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class Sync:
    """Marks the objects of a `Client`."""


class Async:
    """Marks the objects of an `AsyncClient`."""


Mode = TypeVar("Mode", bound=Sync | Async, covariant=True)


class _HasMode(Protocol[Mode]):
    @property
    def _mode(self) -> Mode: ...


def run_sync(work: Awaitable[Result]) -> Result:
    """Runs a coroutine that never suspends, without an event loop."""
    try:
        work.__await__().send(None)
    except StopIteration as end:
        return cast(Result, end.value)
    raise RuntimeError("A synchronous call waited for an event loop.")


def iterate(items: AsyncGenerator[Result, None], mode: Sync | Async) -> Generator[Result, None, None]:
    if isinstance(mode, Async):
        raise TypeError("This belongs to an AsyncClient. Use `async for`.")
    try:
        while True:
            yield run_sync(anext(items))
    except StopAsyncIteration:
        return
    finally:
        run_sync(items.aclose())


class call(Generic[Arguments, Result]):
    """Decorates a coroutine method, so that it returns its result in `Sync` mode and a coroutine in `Async` mode."""

    def __init__(self, method: Callable[Concatenate[Any, Arguments], Coroutine[Any, Any, Result]]) -> None:
        self._method = method
        self.__doc__ = method.__doc__

    @overload
    def __get__(self, owner: _HasMode[Sync], kind: type) -> Callable[Arguments, Result]: ...
    @overload
    def __get__(self, owner: _HasMode[Async], kind: type) -> Callable[Arguments, Coroutine[Any, Any, Result]]: ...
    @overload
    def __get__(self, owner: None, kind: type) -> Callable[Concatenate[Any, Arguments], Awaitable[Any]]: ...
    def __get__(self, owner: _HasMode[Sync | Async] | None, kind: type) -> Callable[..., Any]:
        """Accessed on the class, it is always the coroutine function. That is how one call awaits another."""
        if owner is None:
            return self._method
        bound = self._method.__get__(owner)
        if isinstance(owner._mode, Async):
            return cast(Callable[..., Any], bound)
        return wraps(bound)(lambda *arguments, **options: run_sync(bound(*arguments, **options)))

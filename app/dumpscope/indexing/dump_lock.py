"""A first-come, first-served lock for each dump, so that one job or request at a time indexes it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Condition, Lock
from weakref import WeakValueDictionary

from dumpscope.catalog.database import Catalog
from dumpscope.jobs.context import Stopped
from dumpscope.model.jobs import IndexResult

_WAKE_SECONDS = 0.1


class Turns:
    """A fair lock on indexing one dump."""

    def __init__(self) -> None:
        self.totals = IndexResult()
        """What its holders have changed, so that an index job also counts what others did for it."""
        self._queue: deque[object] = deque()
        self._moved = Condition()

    @property
    def others_wait(self) -> bool:
        return len(self._queue) > 1

    @contextmanager
    def taken(self, give_up: Callable[[], bool]) -> Iterator[None]:
        """Raises `Stopped` if `give_up` says so while waiting."""
        ticket = object()
        with self._moved:
            self._queue.append(ticket)
        try:
            with self._moved:
                while not self._moved.wait_for(lambda: self._queue[0] is ticket, _WAKE_SECONDS):
                    if give_up():
                        raise Stopped
            yield
        finally:
            with self._moved:
                self._queue.remove(ticket)
                self._moved.notify_all()


_turns: WeakValueDictionary[tuple[int, int], Turns] = WeakValueDictionary()
_guard = Lock()


def turns_of(catalog: Catalog, dump: int) -> Turns:
    with _guard:
        return _turns.setdefault((id(catalog), dump), Turns())

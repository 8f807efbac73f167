"""A first-come, first-served lock for each dump, so that one job or request at a time indexes it."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import islice
from threading import Condition, Lock
from weakref import WeakValueDictionary

from dumpscope.catalog.database import Catalog
from dumpscope.jobs.context import Stopped
from dumpscope.model.jobs import IndexResult

_WAKE_SECONDS = 0.1


class _Ticket:
    def __init__(self, folder: str | None) -> None:
        self.folder = folder


class Turns:
    """A fair lock on indexing one dump."""

    def __init__(self) -> None:
        self.totals = IndexResult()
        """What its holders have changed, so that an index job also counts what others did for it."""
        self._queue: deque[_Ticket] = deque()
        self.reading: set[str | None] = set()
        """The pending folders that the holder has begun. Waiting for one is quicker than taking over."""
        self._moved = Condition()

    @property
    def others_wait(self) -> bool:
        """For something that the holder will not do anyway."""
        with self._moved:
            return any(ticket.folder not in self.reading for ticket in islice(self._queue, 1, None))

    def note_progress(self) -> None:
        with self._moved:
            self._moved.notify_all()

    @contextmanager
    def taken(self, give_up: Callable[[], bool], folder: str | None = None) -> Iterator[bool]:
        """Raises `Stopped` if `give_up` says so while waiting.

        Gives False, and no turn, when the holder is reading the `folder` and may have got to it.
        """
        ticket = _Ticket(folder)
        with self._moved:
            self._queue.append(ticket)
        try:
            with self._moved:
                while self._queue[0] is not ticket:
                    notified = self._moved.wait(_WAKE_SECONDS)
                    if self._queue[0] is not ticket and give_up():
                        raise Stopped
                    if notified and folder in self.reading:
                        break
                is_holder = self._queue[0] is ticket
            yield is_holder
        finally:
            with self._moved:
                if self._queue[0] is ticket:
                    self.reading = set()
                    self._moved.notify_all()
                self._queue.remove(ticket)


_turns: WeakValueDictionary[tuple[int, int], Turns] = WeakValueDictionary()
_guard = Lock()


def turns_of(catalog: Catalog, dump: int) -> Turns:
    with _guard:
        return _turns.setdefault((id(catalog), dump), Turns())

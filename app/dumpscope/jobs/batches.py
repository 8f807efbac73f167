"""Cuts reading into tasks of bounded size, and puts the pieces of a large tensor together again."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

from dumpscope.errors import Unreadable

Item = TypeVar("Item")
Piece = TypeVar("Piece")
Whole = TypeVar("Whole")

BATCH_TENSORS = 4096
_BATCH_BYTES = 64 << 20


def by_size(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Consecutive batches of bounded count and bytes. An item that exceeds the bound is alone in its batch."""
    batch: list[Item] = []
    total = 0
    for item in items:
        weight = size(item)
        if batch and (len(batch) == BATCH_TENSORS or total + weight > _BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += weight
    if batch:
        yield batch


class Assembler(Generic[Piece, Whole]):
    """Takes the results for one tensor after another."""

    def __init__(self, combine: Callable[[Sequence[Piece]], Whole]) -> None:
        self._combine = combine
        self._pieces: list[Piece | Unreadable] = []

    def add(self, piece: Piece | Unreadable, count: int) -> list[Whole | Unreadable]:
        """The tensor's outcome if this is the last of its `count` pieces, and else nothing."""
        self._pieces.append(piece)
        if len(self._pieces) < count:
            return []
        pieces, self._pieces = self._pieces, []
        errors: list[Whole | Unreadable] = [each for each in pieces if isinstance(each, Unreadable)]
        return errors[:1] or [self._combine([each for each in pieces if not isinstance(each, Unreadable)])]

"""Limits how many hits of the same kind a check lists. The rest are only counted."""

from collections.abc import Callable

from dumpscope.model.base import Record
from dumpscope.tensors.indexed_tensor import IndexedTensor

#: For each watchpoint and outcome. After these, only the first of each step is listed.
MOST_ALIKE = 2000


class Listed(Record):
    """The hits of one watchpoint and outcome that say the same."""

    count: int = 0
    step: tuple[int, int] | None = None
    """The iteration and rank of the latest."""


class RepeatLimit:
    """Decides which of a check's hits are listed, and which are only counted.

    Hits say the same if they are on recorded statistics, and are undecided or only report NaN or Inf. A tensor with
    values can be looked into, and a threshold's hit has a figure of its own, so those are all listed.
    """

    def __init__(self, listed: dict[str, Listed], stored: Callable[[int, bool], int]) -> None:
        """`stored` gives the hits of a revision and outcome that count before this check's own."""
        self._listed = listed.copy()
        self._stored = stored

    def lists(self, tensor: IndexedTensor, revision: int, met: bool) -> bool:
        """Call it in execution order."""
        if tensor.has_values or (met and not (tensor.stats and tensor.stats.non_finite)):
            return True
        key, step = f"{revision} {met}", (tensor.iteration, tensor.rank)
        if key not in self._listed:
            self._listed[key] = Listed(count=self._stored(revision, met))
        listed = self._listed[key]
        if listed.count >= MOST_ALIKE and listed.step == step:
            return False
        self._listed[key] = Listed(count=listed.count + 1, step=step)
        return True

    def snapshot(self) -> dict[str, Listed]:
        return self._listed.copy()

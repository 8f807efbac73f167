"""What a condition may look at: a tensor, its earlier and other ranks' copies, and measurements of their values."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from dumpscope.model.watchpoints import Obstacle
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.measurements import Measure
from dumpscope.tensors.stats import TensorStats


class Unmeasured(Exception):
    """Asks the caller to take these measurements and try again."""

    def __init__(self, measures: Sequence[Measure]) -> None:
        self.measures = measures


class Undecidable(Exception):
    """A condition cannot be decided for a tensor."""

    def __init__(self, obstacle: Obstacle, note: str | None = None) -> None:
        self.obstacle = obstacle
        self.note = note


Copy = tuple[IndexedTensor, TensorStats]


@dataclass(frozen=True, eq=False)
class Peers:
    """The same tensor on every rank, in the ranks' order. They share this, so that they are sorted out only once."""

    tensors: Sequence[IndexedTensor] = ()
    majorities: dict[tuple[float, float], list[Copy]] = field(default_factory=dict)
    """The copies that agree, by tolerance."""


_NO_PEERS = Peers()


@dataclass(slots=True)
class Evidence:
    """All that a condition is given about one tensor."""

    tensor: IndexedTensor
    stats: TensorStats
    answers: Mapping[tuple[int, str], Any]
    earlier: Sequence[IndexedTensor | None] = ()
    """The same tensor at the graph's preceding dumped iterations, latest first; None where it is missing."""
    peers: Peers = _NO_PEERS

    def measure(self, *measures: Measure) -> list[Any]:
        if not all(tensor.has_values for measure in measures for tensor in measure.tensors):
            raise Undecidable("no_values")
        if missing := [measure for measure in measures if measure.key not in self.answers]:
            raise Unmeasured(missing)
        return [self.answers[measure.key] for measure in measures]

    def previous(self) -> tuple[IndexedTensor, TensorStats]:
        tensor = self.earlier[0] if self.earlier else None
        if tensor is None:
            raise Undecidable("no_previous")
        if tensor.stats is None:
            raise Undecidable("no_previous", f"The tensor at iteration {tensor.iteration} could not be read.")
        return tensor, tensor.stats

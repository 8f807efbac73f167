"""Which tensors a query is about: a filter, and a span of the execution order."""

from collections.abc import Collection
from typing import NamedTuple, Protocol

from dumpscope.model.arrays import Array
from dumpscope.model.select import LARGEST, Spans
from dumpscope.model.tensors import Io, Role
from dumpscope.tensors.indexed_tensor import Key
from dumpscope.tensors.tensor_columns import TensorColumns


class TensorSet(Protocol):
    """Tensors that the fields of a `TensorFilter` cannot describe."""

    def admits(
        self,
        node: int,
        iteration: int,
        rank: int,
        graph: int,
        io: Io,
        slot: str,
        role: Role,
        superseded: bool,
        size: int,
    ) -> bool:
        """SQLite calls this for each row."""

    def mask(self, columns: TensorColumns) -> Array:
        """The same answer for each of many tensors."""


class TensorFilter(NamedTuple):
    """A field that is None narrows nothing."""

    dump: int
    nodes: Collection[int] | None = None
    iterations: Spans | None = None
    ranks: Spans | None = None
    graphs: Spans | None = None
    ios: Collection[Io] | None = None
    slots: Collection[str] | None = None
    roles: Collection[Role] | None = None
    last_only: bool = False
    members: TensorSet | None = None


class Span(NamedTuple):
    """A stretch of the execution order."""

    after: Key
    until: Key


EVERYTHING = Span((-LARGEST,) * 4, (LARGEST,) * 4)


def step_span(iteration: int, rank: int) -> Span:
    return Span((iteration, rank, -LARGEST, 0), (iteration, rank, LARGEST, LARGEST))


def hull_of(wanted: TensorFilter) -> Span:
    """The shortest span that holds the filter's iterations and ranks."""
    iterations, ranks = (spans or ((-LARGEST, LARGEST),) for spans in (wanted.iterations, wanted.ranks))
    first, last = min(iterations)[0], max(iterations)[1]
    return Span(step_span(first, min(ranks)[0]).after, step_span(last, max(ranks)[1]).until)

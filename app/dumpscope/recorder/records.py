"""What the recorder holds of an iteration until it is written. None of it refers to a tensor."""

from __future__ import annotations

import math
from typing import IO, Any, NamedTuple

#: A tensor's minimum, maximum, mean, root mean square and share of zeros. Empty until they have left the device.
Figures = list[float]
#: Names with their values.
Facts = tuple[tuple[str, str], ...]

FORWARD, BACKWARD, UPDATE = "forward", "backward", "update"
OPERATIONS = (FORWARD, BACKWARD, UPDATE)
#: The type of a node that stands for memory which was read before anything had written it.
UNWRITTEN = "empty"


class Measured:
    """A tensor as it was at one moment."""

    __slots__ = ("dtype", "figures", "row_marks", "saved", "shape")

    def __init__(self, figures: Figures, dtype: Any, shape: tuple[int, ...]) -> None:
        self.figures = figures
        self.dtype = dtype
        self.shape = shape
        self.row_marks: list[float] | None = None
        """For each row of a batch: 0, or NaN if it holds NaN or Inf."""
        self.saved: tuple[IO[bytes], int, int] | None = None
        """The temporary file that holds its values, their offset and their length."""

    @property
    def flaw(self) -> str:
        """The word NaN, or Inf, or nothing."""
        if not self.figures or math.isfinite(self.figures[0]) & math.isfinite(self.figures[1]):
            return ""
        return "NaN" if math.isnan(self.figures[0]) else "Inf"


class Node:
    """An operation, whose kind is its phase, or an entry of the light record."""

    __slots__ = (
        "among_operations", "arguments", "facts", "forward", "inputs", "kind", "name",
        "outputs", "row_maxima", "scope", "stack", "type"
    )  # fmt: skip

    def __init__(self, kind: str, name: str, type: str, scope: str | None, stack: int, facts: Facts = ()) -> None:
        self.kind = kind
        self.name = name
        """Without the number that tells repeats apart. An operation's is its scope."""
        self.type = type
        self.scope = scope
        """The path of the module that it ran inside, or belongs to."""
        self.stack = stack
        self.facts = facts
        self.among_operations = True
        """False for an entry of the light record that was made while operations were not recorded."""
        self.forward: Node | None = None
        self.inputs: list[tuple[str, Value]] = []
        self.outputs: list[tuple[str, Measured]] = []
        self.arguments: list[tuple[str, str]] = []
        self.row_maxima: Measured | None = None
        """Of a softmax's input. They show a row that is masked entirely."""


class Value(NamedTuple):
    """A tensor with the node that made it. One that the iteration began with has none."""

    measured: Measured
    node: Node | None = None
    slot: str = ""
    stored: str | None = None
    """The name of the parameter or buffer whose memory it is in."""


class Event(NamedTuple):
    """A call that the training loop made."""

    kind: str
    subject: str
    stack: int
    position: int
    """How many of its iteration's nodes came before it."""
    micro_batch: int
    """How many backward passes came before it."""
    details: dict[str, Any]
    """JSON, in which a `Measured` stands for its figures."""


class Iteration(NamedTuple):
    """All that is written of one iteration."""

    nodes: list[Node]
    events: list[Event]
    has_operations: bool
    unfinished: bool

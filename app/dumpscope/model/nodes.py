"""Nodes, and where each came from: its source, its neighbours and its forward operation."""

from dumpscope.model.base import Record
from dumpscope.model.tensors import Role


class Frame(Record):
    file: str
    """As the dump recorded it."""
    line: int
    code: str
    function: str
    """Empty where the dump does not say."""


class SourceLine(Record):
    number: int
    text: str


class Source(Frame):
    """The innermost frame of the user's own code."""

    lines: list[SourceLine] = []
    """The lines around it, when a file under a root holds the recorded code at that line."""


class Forward(Record):
    """A forward operation that a backward one came from. A dump may give its name, its stack or both."""

    node: str | None
    node_id: int | None
    source: Source | None
    stack: list[Frame]
    """Innermost first."""


class Marker(Record):
    marker: str
    meaning: str


class Trace(Record):
    """The compiler's trace markers in a name or in the label of a function graph."""

    label: str
    markers: list[Marker]
    """From left to right, which is from the innermost outwards."""
    subject: str
    """What is left of the label, unknown markers included."""
    text: str
    """Such as "backward pass of the loop body, in the true branch, of construct"."""


class Link(Record):
    """The other end of an edge."""

    node: str
    node_id: int
    op_type: str
    output_slot: str
    """The producer's."""
    input_slot: str
    """The consumer's."""


class NodeEntry(Record):
    """A node in a list. Among a scope's children it may also be a scope, or both at once."""

    id: int | None
    """Null for a scope that is no node."""
    net: str
    name: str
    """The full name; a scope's ends with its slash or dot."""
    label: str
    """Among a scope's children, the part of the name below that scope; otherwise the name."""
    op_type: str
    source: Frame | None
    """For a backward operation, its forward operation's."""
    scope: str | None = None
    """Among a scope's children: pass it as `scope` to list this entry's own."""
    descendants: int = 0
    """The nodes below `scope`."""


class Node(Record):
    """A node as one rank ran it in one graph."""

    id: int
    dump: int
    net: str
    name: str
    op_type: str
    role: Role | None
    rank: int | None
    graph: int | None
    iteration: int | None
    """The one whose structure this is. Like `rank` and `graph`, null where the dump has no structure for the node."""
    ranks: list[int]
    """All that have the node."""
    graphs: list[int]
    """All of this rank's that have the node."""
    parent: str | None
    """The module that it ran inside, where the dump records nesting."""
    source: Source | None
    """For a backward operation, its forward operation's."""
    stack: list[Frame]
    """Innermost first."""
    forward: list[Forward]
    trace: Trace | None
    arguments: dict[str, str]
    """Its scalar arguments by slot, as Python would print them."""
    producers: list[Link]
    consumers: list[Link]
    edges_inferred: bool
    """The dump has no edges, so these come from the order, shapes and equal statistics of tensors already read."""

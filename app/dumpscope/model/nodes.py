"""The records of nodes: their source lines, their neighbours and their forward operations."""

from typing import Annotated

from pydantic import Field

from dumpscope.model.base import Record
from dumpscope.model.tensors import Role


class Frame(Record):
    """One frame of a recorded Python stack."""

    file: str
    """As the dump recorded it."""
    line: int
    code: str
    function: str
    """Empty where the dump does not say."""


class SourceLine(Record):
    """One line of a source file."""

    number: int
    text: str


class Source(Frame):
    """The innermost frame of the user's own code."""

    lines: list[SourceLine] = []
    """The lines around it, when a file under a root holds the recorded code at that line."""


ModulePath = Annotated[str | None, Field(description="The innermost module, such as `model.layers.1.mlp.up_proj`.")]
ParameterName = Annotated[str | None, Field(description="The parameter or buffer concerned, by its full name.")]
LibrarySource = Annotated[
    Frame | None, Field(description="The line that did the arithmetic, if it is a library's and `source` leads there.")
]


class Forward(Record):
    """A forward operation that a backward one came from. A dump may give its name, its stack or both."""

    node: str | None
    node_id: int | None
    source: Source | None
    stack: list[Frame]
    """Innermost first."""


class Marker(Record):
    """One trace marker, with its meaning."""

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
    """The producer's slot."""
    input_slot: str
    """The consumer's slot."""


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
    """The node's source line. For a backward operation, it is that of its forward operation."""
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
    """The iteration whose structure this is. Like `rank` and `graph`, null if the dump has none for the node."""
    ranks: list[int]
    """All the ranks that have the node."""
    graphs: list[int]
    """All the graphs of this rank that have the node."""
    iterations: list[int] = []
    """All the iterations in which this rank and graph have a tensor of it."""
    parent: str | None
    """The module that it ran inside, where the dump records nesting."""
    source: Source | None
    """The node's source line. For a backward operation, it is that of its forward operation."""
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
    edges_unread: bool = False
    """Some tensors of the step have not been read, so inferred edges may be missing."""

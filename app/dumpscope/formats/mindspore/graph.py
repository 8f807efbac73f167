"""Records for a compiled graph as its files give it, before any name or edge is resolved."""

from dataclasses import dataclass, field
from typing import NamedTuple


@dataclass(slots=True)
class Operation:
    """One operation of a graph file."""

    key: str
    """What other operations' `inputs` call it."""
    op_type: str
    name: str
    inputs: list[str] = field(default_factory=list)
    """Keys of operations and constants, and names of parameters."""
    pb_source: str = ""
    """The `.pb` file's comment lines that give its stacks, innermost frame first."""
    ir_source: str = ""
    """The `.ir` file's comment lines that give its stacks, innermost frame last."""
    unique_id: str = ""
    forward_id: str = ""
    subgraph: str = ""


class Constant(NamedTuple):
    """One constant of a graph file."""

    name: str
    """Empty where the file gives none."""
    value: str | None
    """As Python would print it; None for a tensor of several elements, or one whose value is not given."""
    is_tensor: bool


@dataclass
class Graph:
    """The operations, parameters and constants of one graph."""

    operations: list[Operation] = field(default_factory=list)
    """Producers come before their consumers."""
    parameters: dict[str, bool | None] = field(default_factory=dict)
    """Whether each keeps its value between steps, where the file says."""
    constants: dict[str, Constant] = field(default_factory=dict)
    file: str = ""
    planned: list[str] = field(default_factory=list)
    """Full names in the planned order of execution."""
    names_only: bool = False
    """The operations come from the planned order, so they have no edges and may not be in the graph's order."""

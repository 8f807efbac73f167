"""A call: one execution of a node, with its tensors and its inputs."""

import weakref
from typing import TYPE_CHECKING, NamedTuple

from dumpscope.formats.operations.traits import Traits
from dumpscope.formats.records import UNORDERED, NodeRecord
from dumpscope.graph.call_table import Phase
from dumpscope.graph.flaws import SOUND, Flaws, flaws
from dumpscope.model.tensors import GRAPH_PARAMETER, NO_OPERATION, is_operation
from dumpscope.tensors.indexed_tensor import IndexedTensor

if TYPE_CHECKING:
    from dumpscope.graph.step_graph import StepGraph

#: The slot of an input that neither the structure nor the files record.
GUESSED = "?"


class Input(NamedTuple):
    """One operand of a call, and where it came from."""

    slot: str
    """Empty for a result that a module only hands on from an operation inside it."""
    tensor: IndexedTensor | None
    """As the call's own file has it, or else its producer's. None when the dump has neither."""
    producer: "Call | None" = None
    source: IndexedTensor | None = None
    """The same value where it was seen before."""
    stale: bool = False
    """It was saved after the update, so it may not be what the call read."""


class Call:
    """One execution of an operation or module, or one value without an operation: a parameter or a plain file."""

    __slots__ = ("_flaws", "_graph", "index", "node", "outputs", "phase", "record", "role", "tensors", "traits")

    def __init__(
        self, graph: "StepGraph", index: int, tensors: list[IndexedTensor], traits: Traits, phase: Phase
    ) -> None:
        first = tensors[0]
        # Weak, so that a step's columns are freed at once and not at the next collection of cycles.
        self._graph: StepGraph = weakref.proxy(graph)
        self._flaws: Flaws | None = None
        self.index = index
        self.tensors = tensors
        self.traits = traits
        self.phase = phase
        self.node = first.node
        self.role = first.role
        self.record: NodeRecord | None = graph.structure.nodes.in_graph(first.graph, first.node)
        self.outputs = [tensor for tensor in tensors if tensor.io == "output"]

    @property
    def has_operation(self) -> bool:
        """Whether the dump says which operation made it."""
        return is_operation(self.tensors[0].op_type)

    @property
    def is_plain(self) -> bool:
        """Whether it is a file from a folder that says nothing of operations."""
        return self.tensors[0].op_type == NO_OPERATION

    @property
    def is_unordered(self) -> bool:
        """Whether it is a plain file's, and not from a dict that keeps its order."""
        return self.is_plain and self.tensors[0].position >= UNORDERED

    @property
    def is_stored(self) -> bool:
        """Whether it is kept and not computed in the step: a parameter, a batch or a constant.

        A plain activation or gradient is computed, though by no operation that is known.
        """
        is_kept_file = self.is_plain and self.role not in ("activation", "gradient")
        return is_kept_file or self.tensors[0].op_type == GRAPH_PARAMETER

    @property
    def flaws(self) -> Flaws:
        if self._flaws is None:
            self._flaws = SOUND.union(*map(flaws, self.outputs))
        return self._flaws

    @property
    def arguments(self) -> dict[str, str]:
        return dict(self._graph.structure.arguments(self.record))

    @property
    def facts(self) -> dict[str, str]:
        return dict(self.record.facts) if self.record else {}

    @property
    def kind(self) -> str | None:
        """Of a recording's entry that is no operation, such as `loss` or `weight`."""
        return self.facts.get("kind")

    @property
    def inputs(self) -> list[Input]:
        return self._graph.edges.inputs(self)

    @property
    def sees_inputs(self) -> bool:
        """False when the dump lacks some of them."""
        recorded = [each.tensor for each in self.inputs if each.slot not in ("", GUESSED)]
        return bool(recorded) and all(recorded)

    @property
    def consumers(self) -> list["Call"]:
        return self._graph.edges.consumers([self])

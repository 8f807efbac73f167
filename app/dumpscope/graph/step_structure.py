"""The nodes of one step: the structure that it shares with other steps, and its own scalar arguments."""

from collections.abc import Sequence
from functools import cached_property, lru_cache

from dumpscope.catalog.structures import NodeIndex
from dumpscope.formats.packed_structures import unpack_arguments
from dumpscope.formats.records import Arguments, NodeRecord


class StepStructure:
    """A step's nodes, by name."""

    def __init__(self, nodes: NodeIndex, packed_arguments: Sequence[bytes] = ()) -> None:
        self.nodes = nodes
        self._packed_arguments = packed_arguments

    def get(self, name: str) -> NodeRecord | None:
        """The node, with the arguments that it had in this step."""
        record = self.nodes.by_name.get(name)
        return record and record._replace(arguments=self.arguments(record))

    def arguments(self, record: NodeRecord | None) -> Arguments:
        return self._own_arguments.get(record.name, record.arguments) if record else ()

    @cached_property
    def _own_arguments(self) -> dict[str, Arguments]:
        return _unpacked(tuple(self._packed_arguments))


@lru_cache(1)
def _unpacked(packed_arguments: tuple[bytes, ...]) -> dict[str, Arguments]:
    """The ranks of an iteration mostly have the same."""
    return {name: each for packed in packed_arguments for name, each in unpack_arguments(packed).items()}

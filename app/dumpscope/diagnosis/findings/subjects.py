"""Says which rows of a step are its weights, gradients, updates, outputs, batch and losses, in the user's names."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import count
from typing import Literal

import numpy as np

from dumpscope.catalog.structures import NodeIndex
from dumpscope.formats.framework_names import is_parameter_gradient, module_node, module_path
from dumpscope.formats.recording.structures import RecordedStructure
from dumpscope.formats.records import NodeRecord
from dumpscope.formats.training_names import is_running_statistic
from dumpscope.graph.call_table import Phase
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array
from dumpscope.model.tensors import is_operation
from dumpscope.nodes.locations import listed_parameter

Kind = Literal["weight", "gradient", "update", "output", "batch", "loss", "rate", "scale"]
#: A kind, a name, a row and a node.
_Listed = tuple[Kind, str, int, str]

#: For a recording's nodes: the kind, and what follows the subject in the name of its first node.
_RECORDED: dict[str, tuple[Kind, str]] = {
    "weight": ("weight", ""),
    "change": ("update", ".update"),
    "module": ("output", module_node("")),
    "batch": ("batch", ""),
    "loss": ("loss", ""),
    "loss_scale": ("scale", ""),
}


class Subjects:
    """Steps with the same layout share one. Of a subject that a step has several times, the first counts."""

    def __init__(self, nodes: NodeIndex, listed: Iterable[_Listed]) -> None:
        self.nodes = nodes
        self._found: dict[Kind, dict[str, tuple[int, str]]] = defaultdict(dict)
        for kind, name, row, node in listed:
            self._found[kind].setdefault(name, (row, node))

    def names(self, kind: Kind) -> list[str]:
        return list(self._found[kind])

    def columns(self, kind: Kind) -> Mapping[str, int]:
        """Each name's place among them."""
        return self._columns.get(kind, {})

    def rows(self, kind: Kind) -> Array:
        return self._rows.get(kind, np.zeros(0, int))

    def record(self, kind: Kind, name: str) -> NodeRecord | None:
        return self.nodes.by_name.get(self._found[kind][name][1]) if name in self._found[kind] else None

    @cached_property
    def _columns(self) -> dict[Kind, dict[str, int]]:
        return {kind: dict(zip(own, count())) for kind, own in self._found.items()}

    @cached_property
    def _rows(self) -> dict[Kind, Array]:
        return {kind: np.array([row for row, _ in own.values()], int) for kind, own in self._found.items()}


def rate_name(optimizer: str, group: str) -> str:
    return f"{optimizer}, group {group}"


def of_recording(structure: RecordedStructure) -> Subjects:
    nodes = NodeIndex({structure.packed.digest: structure.packed.data})

    def listed() -> Iterator[_Listed]:
        gradients = {}
        for row, (node, slot) in enumerate(zip(structure.columns["label"], structure.columns["slot"], strict=True)):
            recorded = dict(nodes.by_name[node].facts).get("kind", "")
            if recorded == "learning_rate":
                yield "rate", rate_name(node.removesuffix(".lr"), slot), row, node
            elif recorded == "gradient":  # measured again if it was cleared after clipping
                gradients[node.rpartition(".grad")[0]] = row, node
            elif recorded in _RECORDED and node.endswith(ending := _RECORDED[recorded][1]):
                yield _RECORDED[recorded][0], node.removesuffix(ending), row, node
        yield from (("gradient", name, *place) for name, place in gradients.items())

    return Subjects(nodes, listed())


def of_dump(graph: StepGraph) -> Subjects:
    """The outputs are those of modules, or else of the operations that take weights."""
    columns, table = graph.columns, graph.table

    def results(calls: Array) -> list[int]:
        rows = table.rows[(calls[table.call_of_row] & table.is_output)[table.rows]]
        return rows.tolist()  # type: ignore[no-any-return]

    def listed() -> Iterator[_Listed]:
        stored = np.array([not is_operation(each) for each in table.op_types], bool)[table.call_of_row]
        for row in np.flatnonzero(stored & (columns.role == "gradient")).tolist():
            yield "gradient", columns.node[row].removesuffix(".grad"), row, columns.node[row]
        of_parameters = table.having(lambda traits: traits.is_parameter_gradient)[table.call_of_row]
        rows = np.flatnonzero((stored & (columns.role == "weight")) | (columns.io == "parameter") | of_parameters)
        for row, tensor in zip(rows.tolist(), columns.tensors(rows), strict=True):
            name = listed_parameter(tensor)
            if name and "float" in tensor.encoding.dtype and not is_running_statistic(name):
                yield "gradient" if is_parameter_gradient(tensor.node) else "weight", name, row, tensor.node
        forward = table.phases == Phase.FORWARD
        modules = forward & table.having(lambda traits: traits.is_module)
        layers = modules if modules.any() else forward & table.having(lambda traits: traits.may_take_weights)
        for row in results(layers):
            yield "output", module_path(columns.node[row]) or columns.node[row], row, columns.node[row]
        for row in np.flatnonzero(layers[table.call_of_row] & table.is_input)[:1].tolist():
            yield "batch", "batch", row, columns.node[row]
        losses = results((forward & table.having(lambda traits: traits.is_loss)) | np.equal(table.nodes, "loss"))
        for row in [row for row in losses if columns.encoding[row].size == 1][-1:]:
            yield "loss", "loss", row, columns.node[row]

    return Subjects(graph.structure.nodes, listed())

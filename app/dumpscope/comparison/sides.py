"""One side of a comparison: a dump, and the steps and tensors of it that are selected."""

import numpy as np

from dumpscope.catalog import nodes, selection, steps, tensors
from dumpscope.catalog.name_patterns import NameIndex
from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.comparison.step_pairs import StepKey
from dumpscope.formats.framework_names import module_path
from dumpscope.formats.records import CONSTANT_ITERATION, NodeRecord
from dumpscope.graph.step_graph import StepGraph
from dumpscope.graph.step_loader import empty_step, load_step
from dumpscope.indexing.freshness import FreshDump
from dumpscope.jobs.context import JobContext
from dumpscope.model.arrays import Array
from dumpscope.model.comparison import ComparisonRequest
from dumpscope.model.select import listed
from dumpscope.model.tensors import GRAPH_PARAMETER, INIT_ITERATION
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.tensor_columns import TensorColumns, among, objects


class ComparedSide:
    """Indexes its dump when it is made, and then loads its steps."""

    def __init__(self, context: JobContext, dump: int, request: ComparisonRequest) -> None:
        with FreshDump(context, dump) as fresh:
            fresh.index_before()
        self.dump = fresh.dump
        self._catalog = context.catalog
        self._roles, self._ignore = request.roles, request.ignore
        self.used_ignores: set[str] = set()
        with self._catalog.reading() as connection:
            self.steps = {(step.iteration, step.rank): step.tensors for step in steps.of_dump(connection, dump)}
            """With how many tensors each has."""
            # A compiler numbers its constants anew in each run, so they can be paired only as what an operation read.
            constants = TensorFilter(dump, iterations=((CONSTANT_ITERATION, CONSTANT_ITERATION),))
            self.omits_constants = any(
                t.op_type == GRAPH_PARAMETER for t in tensors.find(connection, constants, limit=1)
            )
            if self.omits_constants:
                self.steps = {step: size for step, size in self.steps.items() if step[0] != CONSTANT_ITERATION}
            self._nodes = selection.node_ids(connection, dump, listed(request.select.node if request.select else None))

    def selects(self, columns: TensorColumns) -> Array:
        found = self.has_role(columns)
        return found if self._nodes is None else found & among(columns.node_id, self._nodes)

    def has_role(self, columns: TensorColumns) -> Array:
        return np.ones(len(columns), bool) if self._roles is None else among(columns.role, self._roles)

    def keeps(self, columns: TensorColumns) -> Array:
        """Which tensors the request does not ignore."""
        if not self._ignore:
            return np.ones(len(columns), bool)
        tensors = objects(map(".".join, zip(columns.node, columns.io, columns.slot, strict=True)))
        modules = objects(module_path(node) or node for node in columns.node)
        index = NameIndex([*columns.node, *tensors, *modules], self._ignore)
        found = {selector: index.find(selector) for selector in self._ignore}
        self.used_ignores.update(filter(found.get, found))
        names = set().union(*found.values())
        kept: Array = ~(among(columns.node, names) | among(tensors, names) | among(modules, names))
        return kept

    def node_names(self) -> list[str]:
        with self._catalog.reading() as connection:
            return [node.name for node in nodes.of_dump(connection, self.dump.id)]

    def graph(self, step: StepKey | None) -> StepGraph:
        """All of a step, selected or not: pairing by order needs the whole order."""
        if step is None:
            return empty_step()
        with self._catalog.reading() as connection:
            return load_step(connection, self.dump.id, *step)

    def node_before(self, tensor: IndexedTensor) -> NodeRecord | None:
        """A tensor's node as it ran in the dumped iteration before."""
        earlier = [
            step for step in self.steps if INIT_ITERATION <= step[0] < tensor.iteration and step[1] == tensor.rank
        ]
        return self.graph(max(earlier, default=None)).structure.get(tensor.node)

"""One side of a comparison, as the catalog has it."""

from functools import lru_cache

from dumpscope.catalog import nodes, selection, steps, structures, tensors
from dumpscope.catalog.tensors import TensorFilter, step_span
from dumpscope.comparison.pairing import Recording
from dumpscope.comparison.step_pairs import StepKey
from dumpscope.formats.records import CONSTANT_ITERATION, NodeRecord
from dumpscope.indexing.freshness import current_dump
from dumpscope.jobs.context import JobContext
from dumpscope.model.comparison import ComparisonRequest
from dumpscope.model.select import listed
from dumpscope.model.tensors import INIT_ITERATION
from dumpscope.tensors.indexed_tensor import IndexedTensor


class ComparedSide:
    def __init__(self, context: JobContext, dump: int, request: ComparisonRequest) -> None:
        self.dump = current_dump(context, dump)
        self._catalog = context.catalog
        self._roles = request.roles
        self._structure = lru_cache(maxsize=2)(self._load_structure)
        with self._catalog.reading() as connection:
            self.steps = {(step.iteration, step.rank): step.tensors for step in steps.of_dump(connection, dump)}
            """With how many tensors each has."""
            # A compiler numbers its constants anew in each run, so they can be paired only as what an operation read.
            constants = TensorFilter(dump, iterations=((CONSTANT_ITERATION, CONSTANT_ITERATION),))
            self.omits_constants = any(t.op_type == "Parameter" for t in tensors.find(connection, constants, limit=1))
            if self.omits_constants:
                self.steps = {step: size for step, size in self.steps.items() if step[0] != CONSTANT_ITERATION}
            self._nodes = selection.node_ids(connection, dump, listed(request.select.node if request.select else None))

    def selects(self, tensor: IndexedTensor) -> bool:
        by_node = self._nodes is None or tensor.node_id in self._nodes
        return by_node and (self._roles is None or tensor.role in self._roles)

    def node_names(self) -> list[str]:
        with self._catalog.reading() as connection:
            return [node.name for node in nodes.of_dump(connection, self.dump.id)]

    def recording(self, step: StepKey | None) -> Recording:
        """All of a step, selected or not: pairing by order needs the whole order."""
        if step is None:
            return Recording([], {})
        with self._catalog.reading() as connection:
            found = tensors.find(connection, TensorFilter(self.dump.id), step_span(*step))
            ids = {structures.of_folder(connection, folder) for folder in {tensor.folder for tensor in found}}
        return Recording(found, self._structure(tuple(sorted(filter(None, ids)))))

    def node_before(self, tensor: IndexedTensor) -> NodeRecord | None:
        """A tensor's node as it ran in the dumped iteration before."""
        earlier = [
            step for step in self.steps if INIT_ITERATION <= step[0] < tensor.iteration and step[1] == tensor.rank
        ]
        return self.recording(max(earlier, default=None)).structure.get(tensor.node)

    def _load_structure(self, ids: tuple[int, ...]) -> dict[str, NodeRecord]:
        with self._catalog.reading() as connection:
            return {record.name: record for each in ids for record in structures.load(connection, self.dump.id, each)}

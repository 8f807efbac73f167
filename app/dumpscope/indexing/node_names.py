"""Gives the nodes that files name by a label their full names, roles and order, from the structure."""

import json
from collections.abc import Sequence
from typing import NamedTuple

from dumpscope.catalog import dumps, problems, structures
from dumpscope.catalog.dumps import Registration
from dumpscope.formats.records import Folder, NodeRecord
from dumpscope.indexing import scan_tasks
from dumpscope.jobs.context import TaskContext
from dumpscope.model.digests import digest
from dumpscope.model.tensors import Role

_KEPT_STRUCTURES = 4


class Named(NamedTuple):
    name: str
    role: Role | None
    order: int | None


class Naming(NamedTuple):
    structure: int | None
    labels: dict[str, Named]
    digest: str
    """Changes only with this graph's labels, so a graph that is compiled later has no folder read again."""


def _by_graph(structure: int, records: Sequence[NodeRecord]) -> dict[int, Naming]:
    graphs: dict[int, dict[str, Named]] = {}
    spellings = [(r, r.name) for r in records] + [(r, label) for r in records for label in r.labels]
    for record, label in spellings:
        graphs.setdefault(record.graph, {})[label] = Named(record.name, record.role, record.order)
    return {graph: Naming(structure, labels, digest(json.dumps(labels))) for graph, labels in graphs.items()}


class Namer:
    """Parses each version of a set of graph files once, for good: the catalog keeps the result."""

    def __init__(self, context: TaskContext, dump: Registration, policy: problems.Policy) -> None:
        self._policy = policy
        self._context = context
        self._dump = dump
        self._recent: dict[tuple[str, str], tuple[int, dict[int, Naming]]] = {}

    def naming(self, folder: Folder, stamps: str) -> Naming:
        if not folder.structure:
            return Naming(None, {}, "")
        key = folder.net, stamps
        if key not in self._recent:
            if len(self._recent) == _KEPT_STRUCTURES:
                del self._recent[next(iter(self._recent))]
            structure, records = self._stored(*key) or self._parse(folder, stamps)
            self._recent[key] = structure, _by_graph(structure, records)
        structure, graphs = self._recent[key]
        return graphs.get(folder.graph) or Naming(structure, {}, "")

    def _stored(self, net: str, stamps: str) -> tuple[int, list[NodeRecord]] | None:
        with self._context.catalog.reading() as connection:
            structure = structures.read_from(connection, self._dump.id, net, stamps)
            return None if structure is None else (structure, structures.load(connection, self._dump.id, structure))

    def _parse(self, folder: Folder, stamps: str) -> tuple[int, list[NodeRecord]]:
        context, dump = self._context, self._dump
        found = context.call(dump, scan_tasks.read_structure, dump.format, folder.structure)
        with context.catalog.writing() as connection:
            structure = structures.intern(connection, dump.id, folder.net, digest(json.dumps(found.nodes)), found.nodes)
            # Files in the folder itself describe its step alone; others may serve every step of the rank.
            own = all(path.startswith(f"{folder.path}/") for path in folder.structure)
            where = None, folder.iteration if own else None, folder.rank
            if problems.replace(
                connection, dump.id, "structure", found.problems, self._policy, where, folder.structure
            ):
                dumps.next_version(connection, dump.id, self._policy.settle_seconds)
            # A failure may pass, so files that gave one are parsed again next time.
            if not found.problems:
                structures.remember_files(connection, dump.id, folder.net, stamps, structure)
        return structure, found.nodes

"""Resolves the short labels in tensors' file names to the full names, roles and order of the graph files."""

import json
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from cachetools import LRUCache

from dumpscope.catalog import problems, structures
from dumpscope.catalog.dumps import Registration
from dumpscope.formats.records import Folder, NodeRecord
from dumpscope.indexing import scan_tasks
from dumpscope.jobs.context import TaskContext
from dumpscope.jobs.tasks import CpuBound
from dumpscope.model.digests import digest
from dumpscope.model.tensors import Role

_CACHED_LABELS = 500_000
# Graph files take about this many times as long to parse as JSON of their size.
_PARSING_COST = 8

#: A net, and a digest of the stamps of its structure's files.
_Files = tuple[str, str]


class Named(NamedTuple):
    """What a structure says of the node with some label."""

    name: str
    role: Role | None
    order: int | None


class Naming(NamedTuple):
    """One graph's nodes, by label."""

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


def _weight(graphs: dict[int, Naming]) -> int:
    return min(sum(len(naming.labels) for naming in graphs.values()) + 100, _CACHED_LABELS // 2)


class Namer:
    """Parses the structure files that folders share. Equal files are parsed once, and the catalog keeps the result."""

    def __init__(self, context: TaskContext, dump: Registration, policy: problems.Policy) -> None:
        self._policy = policy
        self._context = context
        self._dump = dump
        self._structures: dict[_Files, int] = {}
        self._namings: LRUCache[int, dict[int, Naming]] = LRUCache(_CACHED_LABELS, _weight)

    def prepare(self, folders: Iterable[tuple[Folder, str]]) -> bool:
        """Takes each folder with its `Survey.structure_digest`. Says whether the dump's problems changed."""
        unknown = {
            (folder.net, stamps): folder
            for folder, stamps in folders
            if folder.structure and (folder.net, stamps) not in self._structures and not folder.has_own_structure
        }
        with self._context.catalog.reading() as connection:
            for files in list(unknown):
                if structure := structures.read_from(connection, self._dump.id, *files):
                    self._structures[files] = structure
                    del unknown[files]
        tasks = ((files, scan_tasks.digest_files, (folder.structure,)) for files, folder in unknown.items())
        contents = dict(self._context.map(self._dump, tasks))
        changed = False
        while unknown := self._without_known_contents(unknown, contents):
            distinct = {(files[0], contents[files][0]): files for files in unknown}.values()
            changed |= self._parse({files: unknown.pop(files) for files in distinct}, contents)
        return changed

    def naming(self, folder: Folder, stamps: str) -> Naming:
        structure = self._structures.get((folder.net, stamps))
        if structure is None:
            return Naming(None, {}, "")
        if structure not in self._namings:
            with self._context.catalog.reading() as connection:
                self._namings[structure] = _by_graph(structure, structures.load(connection, [structure]).records)
        return self._namings[structure].get(folder.graph) or Naming(structure, {}, "")

    def _without_known_contents(
        self, unknown: dict[_Files, Folder], contents: dict[_Files, tuple[str, int]]
    ) -> dict[_Files, Folder]:
        if unknown:
            with self._context.catalog.writing() as connection:
                for files, folder in unknown.items():
                    if structure := structures.read_from(connection, self._dump.id, folder.net, contents[files][0]):
                        structures.remember_files(connection, self._dump.id, *files, structure)
                        problems.replace(
                            connection, self._dump.id, "structure", [], self._policy, files=folder.structure
                        )
                        self._structures[files] = structure
        return {files: folder for files, folder in unknown.items() if files not in self._structures}

    def _parse(self, folders: dict[_Files, Folder], contents: dict[_Files, tuple[str, int]]) -> bool:
        dump, changed = self._dump, False
        tasks = (
            (
                files,
                CpuBound(scan_tasks.read_structure, _PARSING_COST * contents[files][1]),
                (dump.format, folder.structure),
            )
            for files, folder in folders.items()
        )
        for files, (packed, content_after) in self._context.map(dump, tasks):
            folder = folders[files]
            with self._context.catalog.writing() as connection:
                structure = structures.intern(connection, dump.id, folder.net, packed)
                where = None, None, folder.rank
                changed |= problems.replace(
                    connection, dump.id, "structure", packed.problems, self._policy, where, folder.structure
                )
                # A failure may pass, so files that gave one are parsed again next time.
                if not packed.problems and content_after == contents[files][0]:
                    structures.remember_files(connection, dump.id, *files, structure)
                    structures.remember_files(connection, dump.id, folder.net, content_after, structure)
            self._structures[files] = structure
        return changed

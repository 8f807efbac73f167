"""Writes what indexing has read into the catalog: tensors with their nodes, problems, and the folders' totals."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter, itemgetter

from sqlalchemy import Connection

from dumpscope.catalog import name_patterns, nodes, problems, steps
from dumpscope.catalog.dumps import Registration
from dumpscope.formats.records import Folder, FolderContents, Problem, TensorRecord
from dumpscope.indexing import folder_queries
from dumpscope.indexing.folder_queries import KnownFolder, KnownTensor, Placed
from dumpscope.indexing.node_names import Naming
from dumpscope.indexing.scan_tasks import Survey
from dumpscope.model.jobs import IndexResult
from dumpscope.model.select import Select, listed
from dumpscope.storage.files import Entry


@dataclass
class ChangedFolder:
    """One changed folder on its way through the batches."""

    folder: Folder
    known: KnownFolder
    """As it was before."""
    survey: Survey
    naming: Naming
    basis: str
    unconfirmed: dict[tuple[str, str], KnownTensor]
    """Known tensors, by source and part, whose source is read again or has gone."""
    problems: list[Problem]
    steps: set[tuple[int, int]] = field(default_factory=set)
    """The iterations and ranks of the files that were read, selected or not."""

    @property
    def id(self) -> int:
        return self.known.id


#: Some of a folder's entries, and whether they are its last.
Part = tuple[ChangedFolder, list[Entry], bool]


class TensorWriter:
    def __init__(self, dump: Registration, policy: problems.Policy, result: IndexResult) -> None:
        self._dump = dump
        self._policy = policy
        self._result = result
        self._select = dump.select or Select()
        self._selected = self._select.covers()
        self._node_ids: dict[str, dict[str, int]] = {}

    def record(self, connection: Connection, parts: Sequence[Part], found: Sequence[FolderContents]) -> bool:
        """Says whether the dump's contents changed."""
        finished = [work for work, _, last in parts if last]
        new: list[Placed] = []
        replaced: list[tuple[KnownTensor, Placed]] = []
        for (work, _, _), contents in zip(parts, found, strict=True):
            work.problems += contents.problems
            work.steps |= set(map(attrgetter("iteration", "rank"), contents.tensors))
            placed = self._place(connection, work, contents.tensors)
            if work.unconfirmed:
                pairs = [(work.unconfirmed.pop((each[0].source, each[0].part), None), each) for each in placed]
                replaced += [(old, each) for old, each in pairs if old]
                placed = [each for old, each in pairs if not old]
            new += placed
        folder_queries.add_tensors(connection, self._dump.id, new)
        self._result.added += len(new)
        changed, differs = folder_queries.replace_tensors(connection, replaced)
        self._result.changed += changed
        unfinished = {work.id for work, _, _ in parts} - {work.id for work in finished}
        folder_queries.describe(
            connection, [{"folder": folder, "digest": None, "basis": None} for folder in unfinished]
        )
        return bool((finished and self._finish(connection, finished)) or new or differs)

    def _place(self, connection: Connection, work: ChangedFolder, records: list[TensorRecord]) -> list[Placed]:
        """The selected records with their nodes, in execution order."""
        labels, net, graph = work.naming.labels, work.folder.net, work.folder.graph
        if self._dump.select:
            records = [record for record in records if self._selected(record.iteration, record.rank)]
        named = [(record, labels.get(record.label) or (record.label, None, None)) for record in records]
        if (selectors := listed(self._select.node)) is not None:
            chosen = name_patterns.matching((node[0] for _, node in named), selectors)
            named = [(record, node) for record, node in named if node[0] in chosen]
        ids = self._node_ids.setdefault(net, {})
        if new := {node[0]: record.op_type for record, node in named if node[0] not in ids}:
            ids |= nodes.intern(
                connection,
                self._dump.id,
                net,
                {name: new[name] for name in sorted(new, key=name_patterns.natural_order)},
            )
        placed: list[Placed] = [
            (
                record,
                ids[name],
                role or record.role,
                _position(order, ids[name]) if record.position is None else record.position,
                work.id,
                graph,
            )
            for record, (name, role, order) in named
        ]
        return sorted(placed, key=itemgetter(3))

    def _finish(self, connection: Connection, finished: list[ChangedFolder]) -> bool:
        """Says whether tensors vanished, or a folder is new or has other problems or another structure."""
        dump, ids = self._dump.id, [work.id for work in finished]
        vanished = [tensor.id for work in finished for tensor in work.unconfirmed.values() if not tensor.gone]
        self._result.removed += folder_queries.mark_gone(connection, vanished) if vanished else 0
        changed = bool(vanished) or any(
            w.known.basis is None or w.known.structure != w.naming.structure for w in finished
        )
        problems.clear_folders(connection, ids, ["values"])
        troubled = problems.sources(connection, ids)
        for work in finished:
            if work.problems or work.id in troubled:
                where = (work.id, work.folder.iteration, work.folder.rank)
                changed |= problems.replace(connection, dump, "headers", work.problems, self._policy, where)
        folder_queries.describe(
            connection,
            [
                {
                    "folder": work.id,
                    "digest": work.survey.digest,
                    "basis": work.basis,
                    "structure": work.naming.structure,
                }
                | {"iteration": work.folder.iteration, "rank": work.folder.rank}
                for work in finished
            ],
        )
        steps.recount(connection, ids)
        named = [(step, work.id) for work in finished for step in (*work.steps, *(p.step for p in work.problems))]
        steps.add_empty(connection, ((dump, *step, folder) for step, folder in named if step))
        if self._dump.follow:
            steps.mark_unchecked(connection, dump, set().union(*(work.steps for work in finished)))
        folder_queries.number_occurrences(connection, dump, ids)
        return changed


def _position(order: int | None, node: int) -> int:
    """Nodes that no recorded order places, such as parameters and plain files, come last, as they were first seen."""
    return 2**62 + node if order is None else order

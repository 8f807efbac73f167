"""Writes what indexing has read into the catalog: tensors with their nodes, problems, and the folders' totals."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from operator import attrgetter, itemgetter

from cachetools import LRUCache
from sqlalchemy import Connection

from dumpscope.catalog import blocks, name_patterns, nodes, problems, steps, structures
from dumpscope.catalog.block_layouts import BlockLayout, LayoutNodes
from dumpscope.catalog.dumps import Registration
from dumpscope.formats import statistics_tables
from dumpscope.formats.records import UNORDERED, Folder, FolderContents, Problem, StatisticsTable, TensorRecord
from dumpscope.indexing import block_writer, folder_queries
from dumpscope.indexing.block_writer import BlockPlace
from dumpscope.indexing.folder_queries import KnownFolder, KnownTensor, Placed
from dumpscope.indexing.node_names import Naming
from dumpscope.indexing.scan_tasks import Survey
from dumpscope.model.jobs import IndexResult
from dumpscope.model.select import Select, listed
from dumpscope.storage.files import Entry

_CACHED_NODES = 100_000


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
    may_be_block: bool
    """It has no rows, and is read in one piece."""
    steps: set[tuple[int, int]] = field(default_factory=set)
    """The iterations and ranks of the files that were read, selected or not."""

    @property
    def id(self) -> int:
        return self.known.id


#: Some of a folder's entries, and whether they are its last.
Part = tuple[ChangedFolder, list[Entry], bool]


class TensorWriter:
    """Writes for one registration of a dump, and counts in `result` what that changes."""

    def __init__(self, dump: Registration, policy: problems.Policy, result: IndexResult) -> None:
        self._dump = dump
        self._policy = policy
        self._result = result
        select = dump.select or Select()
        self._selected = select.covers()
        self._selectors = listed(select.node)
        # The steps of a run mostly have the same names, so the selection's patterns are matched once.
        self._chosen = lru_cache(4)(lambda names: name_patterns.matching(names, self._selectors or []))
        self._nodes: dict[str, dict[str, tuple[int, str]]] = {}
        self._layouts: LRUCache[str | None, BlockLayout] = LRUCache(4)

    def write(self, connection: Connection, parts: Sequence[Part], found: Sequence[FolderContents]) -> bool:
        """Says whether the dump's contents changed."""
        finished = [work for work, _, last in parts if last]
        with_blocks = {block.folder for block in blocks.of_folders(connection, [work.id for work, _, _ in parts])}
        new: list[Placed] = []
        replaced: list[tuple[KnownTensor, Placed]] = []
        differs, troubled = False, problems.files_of(connection, self._dump.id, "structure")
        for (work, _, _), contents in zip(parts, found, strict=True):
            work.problems += contents.problems
            if work.folder.has_own_structure:
                differs |= self._write_structure(connection, work, contents, troubled)
            if contents.table or (work.id in with_blocks and work.may_be_block and not contents.tensors):
                differs |= self._write_block(connection, work, contents.table)
                continue
            if work.id in with_blocks:
                self._turn_into_rows(connection, work)
                with_blocks.remove(work.id)
            work.steps |= set(map(attrgetter("iteration", "rank"), contents.tensors))
            placed = self._place(connection, work, contents.tensors)
            if work.unconfirmed:
                pairs = [(work.unconfirmed.pop((each[0].source, each[0].part), None), each) for each in placed]
                replaced += [(old, each) for old, each in pairs if old]
                placed = [each for old, each in pairs if not old]
            new += placed
        folder_queries.add_tensors(connection, self._dump.id, new)
        self._result.added += len(new)
        changed, rows_differ = folder_queries.replace_tensors(connection, replaced)
        self._result.changed += changed
        unfinished = {work.id for work, _, _ in parts} - {work.id for work in finished}
        folder_queries.describe(connection, [{"folder": each, "digest": None, "basis": None} for each in unfinished])
        return bool((finished and self._finish(connection, finished)) or new or differs or rows_differ)

    def _write_structure(
        self, connection: Connection, work: ChangedFolder, contents: FolderContents, troubled: set[str]
    ) -> bool:
        """`troubled` are the structure files that had problems."""
        dump, folder, packed = self._dump.id, work.folder, contents.structure
        work.naming = Naming(packed and structures.intern(connection, dump, folder.net, packed), {}, "")
        differs = structures.set_arguments(connection, dump, work.id, contents.arguments)
        where, found = (None, folder.iteration, folder.rank), packed.problems if packed else []
        if found or not troubled.isdisjoint(folder.structure):
            differs |= problems.replace(connection, dump, "structure", found, self._policy, where, folder.structure)
        return differs

    def _write_block(self, connection: Connection, work: ChangedFolder, table: StatisticsTable | None) -> bool:
        place = BlockPlace(self._dump.id, work.id, work.folder.iteration or 0, work.folder.rank or 0)
        if table:
            work.steps.add((place.iteration, place.rank))
            table = self._selected_rows(work.naming, table)
        if not table or not table.label:
            removed = block_writer.retire(connection, work.id)
            self._result.removed += removed
            return removed > 0
        layout = self._layouts.get(table.layout) or self._layout(connection, work, table)
        if table.layout:
            self._layouts[table.layout] = layout
        return block_writer.write(connection, place, table, layout, self._result)

    def _layout(self, connection: Connection, work: ChangedFolder, table: StatisticsTable) -> BlockLayout:
        named = work.naming.labels
        op_types = dict(zip(table.label, table.op_type, strict=True))
        labels = list(op_types)
        names = [named[label].name if label in named else label for label in labels]
        known = self._node_ids(connection, work.folder.net, dict(zip(names, op_types.values(), strict=True)))
        ids, types = zip(*map(known.__getitem__, names), strict=True)
        if named:
            overrides = {label: named[label].role for label in labels if label in named}
            roles = [overrides.get(label) or role for label, role in zip(table.label, table.role, strict=True)]
            table = table._replace(role=roles)
        return block_writer.layout_of(table, LayoutNodes(ids, names, types, None if labels == names else labels))

    def _selected_rows(self, naming: Naming, table: StatisticsTable) -> StatisticsTable:
        if self._selectors is None:
            return table
        names = [naming.labels[label].name if label in naming.labels else label for label in table.label]
        return statistics_tables.take(table, self._are_chosen(names))

    def _are_chosen(self, names: Collection[str]) -> list[bool]:
        chosen = self._chosen(frozenset(names))
        return [name in chosen for name in names]

    def _turn_into_rows(self, connection: Connection, work: ChangedFolder) -> None:
        block_writer.turn_into_rows(connection, self._dump.id, work.id)
        by_source = folder_queries.tensors_by_source(connection, [work.id]).get(work.id, {})
        work.unconfirmed = {(source, tensor.part): tensor for source, group in by_source.items() for tensor in group}

    def _node_ids(self, connection: Connection, net: str, op_types: Mapping[str, str]) -> dict[str, tuple[int, str]]:
        """The id and the type of these nodes, and maybe of others. Those that are new are added."""
        known = self._nodes.setdefault(net, {})
        if missing := op_types.keys() - known.keys():
            known |= nodes.named(connection, self._dump.id, net, missing)
        if missing := missing - known.keys():
            new = {name: op_types[name] for name in sorted(missing, key=name_patterns.natural_order)}
            ids = nodes.intern(connection, self._dump.id, net, new)
            known |= {name: (ids[name], op_type) for name, op_type in new.items()}
        if len(known) > _CACHED_NODES:
            del self._nodes[net]
        return known

    def _place(self, connection: Connection, work: ChangedFolder, records: list[TensorRecord]) -> list[Placed]:
        """The selected records with their nodes, in execution order."""
        labels, net, graph = work.naming.labels, work.folder.net, work.folder.graph
        if self._dump.select:
            records = [record for record in records if self._selected(record.iteration, record.rank)]
        named = [(record, labels.get(record.label) or (record.label, None, None)) for record in records]
        if self._selectors is not None:
            named = list(compress(named, self._are_chosen([node[0] for _, node in named])))
        known = self._node_ids(connection, net, {node[0]: record.op_type for record, node in named})
        placed: list[Placed] = [
            (
                record,
                known[name][0],
                role or record.role,
                _position(order, known[name][0]) if record.position is None else record.position,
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
                | {"iteration": work.folder.iteration, "rank": work.folder.rank, "pending": False}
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
    return UNORDERED + node if order is None else order

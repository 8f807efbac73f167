"""Brings the catalog in line with a dump's files, reading only the headers of those that changed.

Every write leaves a state from which running again finishes the work, so an index job needs no checkpoint.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from dumpscope.analysis import names
from dumpscope.catalog import dumps, folders, nodes, problems, steps, wirings
from dumpscope.catalog.dumps import Registration
from dumpscope.catalog.folders import KnownFolder, KnownTensor, Placed
from dumpscope.errors import Unreadable
from dumpscope.formats.records import Findings, Folder, Problem, TensorRecord
from dumpscope.jobs import scanning
from dumpscope.jobs.naming import Namer, Naming
from dumpscope.jobs.run import Reading, Run, Stopped
from dumpscope.jobs.scanning import Survey
from dumpscope.model.jobs import IndexRequest, IndexResult, Progress
from dumpscope.model.select import Select, listed
from dumpscope.tensors.files import Entry

_BATCH_FILES = 4096
_ROWS_PER_WRITE = 20_000
_MOST_FOLDERS_PER_TASK = 128
_DIGITS = re.compile(r"[0-9]+")

_locks: WeakValueDictionary[tuple[int, int], Any] = WeakValueDictionary()
_locks_guard = Lock()


@dataclass
class _Work:
    """One changed folder on its way through the batches."""

    folder: Folder
    id: int
    survey: Survey
    naming: Naming
    context: str
    unconfirmed: dict[tuple[str, str], KnownTensor]
    """Known tensors, by source and part, whose source is read again or has gone."""
    problems: list[Problem]
    steps: set[tuple[int, int]] = field(default_factory=set)
    """The iterations and ranks of the files that were read, selected or not."""


#: Some of a folder's entries, and whether they are its last.
_Part = tuple[_Work, list[Entry], bool]


def index(run: Run) -> IndexResult:
    request = IndexRequest.model_validate(run.job.request)
    result = Indexer(run, run.job.dump, run.committing, run.progress).index(request)
    run.coverage.unreadable = result.problems
    if result.problems and run.on_error == "fail":
        with run.catalog.reading() as connection:
            _, example = problems.summed_up(connection, run.job.dump, stages=problems.STAGES)
        run.partial_result = result
        raise Unreadable(f"{result.problems} file(s) cannot be used, and on_error is fail. {example}.")
    return result


def refresh(reading: Reading, dump: int, folder_ids: Iterable[int]) -> None:
    """Indexes again the folders in which a read found a changed file."""
    with reading.catalog.reading() as connection:
        paths = folders.paths(connection, set(folder_ids))
    Indexer(reading, dump, reading.catalog.writing, Progress()).index(IndexRequest(folders=paths))


class Indexer:
    def __init__(
        self, reading: Reading, dump: int, writing: Callable[[], AbstractContextManager[Connection]], progress: Progress
    ) -> None:
        self._reading = reading
        self._catalog = reading.catalog
        self._writing = writing
        self._progress = progress
        with self._catalog.reading() as connection:
            self._dump: Registration = dumps.get(connection, dump)
        self._select = self._dump.select or Select()
        self._selected = self._select.covers()
        self._options = wirings.fingerprint([self._select.model_dump(), self._dump.opaque_dtype])
        self._namer = Namer(reading, self._dump)
        self._node_ids: dict[str, dict[str, int]] = {}
        self._result = IndexResult()
        self._files_per_folder = _BATCH_FILES

    def index(self, request: IndexRequest) -> IndexResult:
        with _locks_guard:
            lock = _locks.setdefault((id(self._catalog), self._dump.id), Lock())
        while not lock.acquire(timeout=0.1):
            if self._reading.stop.is_set():
                raise Stopped
        try:
            batches = self._batches(self._changed(self._folders_to_survey(request)))
            for parts, found in self._reading.map(self._dump, batches):
                self._store(parts, found)
        finally:
            lock.release()
        with self._catalog.reading() as connection:
            self._result.problems = problems.count(connection, self._dump.id, self._dump.follow)
        return self._result

    def _folders_to_survey(self, request: IndexRequest) -> list[tuple[Folder, KnownFolder]]:
        only = None if request.folders is None else set(request.folders)
        asked_for = Select(iterations=request.iterations).covers()
        dump = self._dump.id
        name, layout = self._reading.call(self._dump, scanning.find_layout, self._dump.format)
        self._dump = self._dump._replace(format=name)
        self._namer = Namer(self._reading, self._dump)
        with self._catalog.reading() as connection:
            known = folders.known(connection, dump)
            in_use = folders.in_use(connection, dump)
            troubled = problems.troubled_folders(connection, dump) if only is None else set()
        chosen = [folder for folder in layout.folders if self._selected(folder.iteration, folder.rank)]
        with self._writing() as connection:
            dumps.change(connection, dump, format=name)
            problems.clear(connection, dump, "layout")
            problems.add(connection, dump, "layout", layout.problems, self._reading.problem_policy)
            known |= folders.add(connection, dump, [folder for folder in layout.folders if folder.path not in known])
        kept = {known[folder.path].id for folder in chosen}
        for folder_id in in_use - kept:
            self._empty(folder_id)
        if left_out := {known[folder.path].id for folder in layout.folders} - kept:
            # These still count as dumped, so that no tensor is compared with a wrong "previous" one.
            with self._writing() as connection:
                steps.recount(connection, left_out)
        found = []
        for folder in sorted(chosen, key=lambda folder: (folder.wiring, folder.iteration or 0, folder.path)):
            state = known[folder.path]
            if state.digest is None or (asked_for(folder.iteration, None) and (only is None or folder.path in only)):
                # A changed registration or a failure that has passed leaves the files as they were.
                retry = state.id in troubled or None in troubled or not (state.context or "").startswith(self._options)
                found.append((folder, state._replace(digest=None) if retry else state))
        self._progress.done, self._progress.total = 0, len(found)
        return found

    def _empty(self, folder: int) -> None:
        while True:
            with self._writing() as connection:
                gone = folders.empty(connection, self._dump.id, folder, _ROWS_PER_WRITE)
            self._result.removed += gone
            if gone < _ROWS_PER_WRITE:
                return

    def _changed(self, candidates: list[tuple[Folder, KnownFolder]]) -> Iterator[tuple[Folder, KnownFolder, Survey]]:
        def tasks() -> Iterator[tuple[Any, Any, Any]]:
            start = 0
            while start < len(candidates):
                size = min(max(_BATCH_FILES // self._files_per_folder, 1), _MOST_FOLDERS_PER_TASK)
                group = candidates[start : start + size]
                start += size
                yield group, scanning.survey, (self._dump.format, [(folder, known.digest) for folder, known in group])

        for group, surveys in self._reading.map(self._dump, tasks()):
            self._files_per_folder = max(1, *(s if isinstance(s, int) else len(s.entries) for s in surveys))
            for (folder, known), survey in zip(group, surveys, strict=True):
                if isinstance(survey, int):
                    self._progress.done += 1
                else:
                    yield folder, known, survey

    def _plan(self, folder: Folder, known: KnownFolder, survey: Survey) -> tuple[_Work, list[Entry]]:
        """Decides which of a changed folder's files must be read."""
        naming = self._namer.naming(folder, survey.wiring_digest)
        context = self._options + survey.side_digest + naming.digest
        with self._catalog.reading() as connection:
            by_source = folders.tensors_by_source(connection, known.id)
            retried = {*survey.side_names, *(problems.sources(connection, known.id) if by_source else ())}
        entries = survey.entries
        if context == known.context:
            entries = []
            for entry in survey.entries:
                live = [tensor for tensor in by_source.get(entry.name, ()) if not tensor.gone]
                if live and entry.name not in retried and all(tensor.stamp == entry.stamp for tensor in live):
                    del by_source[entry.name]
                else:
                    entries.append(entry)
        unconfirmed = {(source, tensor.part): tensor for source, group in by_source.items() for tensor in group}
        return _Work(folder, known.id, survey, naming, context, unconfirmed, list(survey.problems)), sorted(entries)

    def _batches(self, changed: Iterable[tuple[Folder, KnownFolder, Survey]]) -> Iterator[tuple[list[_Part], Any, Any]]:
        def task(parts: list[_Part]) -> tuple[list[_Part], Any, Any]:
            pieces = [(work.folder, entries) for work, entries, _ in parts]
            return parts, scanning.read_headers, (self._dump.format, pieces, self._dump.opaque_dtype)

        parts: list[_Part] = []
        weight = 0
        for folder, known, survey in changed:
            work, entries = self._plan(folder, known, survey)
            for start in range(0, len(entries) or 1, _BATCH_FILES):
                some = entries[start : start + _BATCH_FILES]
                # One file of a folder with a wiring of its own can declare all of its nodes' tensors.
                load = max(len(some), len(work.naming.labels) if len(entries) < 8 else 0, 8)
                if parts and weight + load > _BATCH_FILES:
                    yield task(parts)
                    parts, weight = [], 0
                parts.append((work, some, start + _BATCH_FILES >= len(entries)))
                weight += load
        if parts:
            yield task(parts)

    def _store(self, parts: Sequence[_Part], found: Sequence[Findings]) -> None:
        finished = [work for work, _, last in parts if last]
        with self._writing() as connection:
            for (work, _, _), findings in zip(parts, found, strict=True):
                work.problems += findings.problems
                work.steps |= {(record.iteration, record.rank) for record in findings.tensors}
                self._store_tensors(connection, work, findings.tensors)
            folders.describe(connection, [{"folder": work.id, "digest": None, "context": None} for work, _, _ in parts])
            if finished:
                self._finish(connection, finished)

    def _store_tensors(self, connection: Connection, work: _Work, records: list[TensorRecord]) -> None:
        dump, graph = self._dump.id, work.folder.graph
        placed = self._place(connection, work, records)
        pairs = []
        if work.unconfirmed:
            matched = [(work.unconfirmed.pop((each[0].source, each[0].part), None), each) for each in placed]
            pairs = [(old, each) for old, each in matched if old]
            placed = [each for old, each in matched if not old]
        folders.add_tensors(connection, dump, work.id, graph, placed)
        self._result.added += len(placed)
        self._result.changed += folders.replace_tensors(connection, dump, work.id, graph, pairs)

    def _place(self, connection: Connection, work: _Work, records: list[TensorRecord]) -> list[Placed]:
        """The selected records with their nodes, in execution order."""
        labels, net = work.naming.labels, work.folder.net
        if self._dump.select:
            records = [record for record in records if self._selected(record.iteration, record.rank)]
        named = [(record, labels.get(record.label) or (record.label, None, None)) for record in records]
        if (selectors := listed(self._select.node)) is not None:
            chosen = names.matching((node[0] for _, node in named), selectors)
            named = [(record, node) for record, node in named if node[0] in chosen]
        ids = self._node_ids.setdefault(net, {})
        if new := {node[0]: record.op_type for record, node in named if node[0] not in ids}:
            ids |= nodes.intern(connection, self._dump.id, net, {name: new[name] for name in sorted(new, key=_natural)})
        placed: list[Placed] = [
            (
                record,
                ids[name],
                role or record.role,
                _position(order, ids[name]) if record.position is None else record.position,
            )
            for record, (name, role, order) in named
        ]
        return sorted(placed, key=lambda each: each[3])

    def _finish(self, connection: Connection, finished: list[_Work]) -> None:
        dump, ids = self._dump.id, [work.id for work in finished]
        vanished = [tensor.id for work in finished for tensor in work.unconfirmed.values() if not tensor.gone]
        self._result.removed += folders.mark_gone(connection, vanished) if vanished else 0
        problems.clear_folders(connection, ids)
        for work in finished:
            where = (work.id, work.folder.iteration, work.folder.rank)
            problems.add(connection, dump, "headers", work.problems, self._reading.problem_policy, where)
        folders.describe(
            connection,
            [
                {"folder": work.id, "digest": work.survey.digest, "context": work.context, "wiring": work.naming.wiring}
                | {"iteration": work.folder.iteration, "rank": work.folder.rank}
                for work in finished
            ],
        )
        steps.recount(connection, ids)
        named = [
            (*step, work.id) for work in finished for step in (*work.steps, *(p.step for p in work.problems)) if step
        ]
        steps.add_empty(connection, ((dump, *each) for each in named))
        if self._dump.follow:
            steps.mark_news(connection, dump, set().union(*(work.steps for work in finished)))
        folders.number_occurrences(connection, dump, ids)
        self._progress.done += len(finished)


def _position(order: int | None, node: int) -> int:
    """Nodes that no recorded order places, such as parameters and plain files, come last, as they were first seen."""
    return 2**62 + node if order is None else order


def _natural(name: str) -> str:
    """Sorts `layer2` before `layer10`."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name)

"""Brings the catalog in line with a dump's files, reading only the headers of those that changed.

Every write leaves a state from which running again finishes the work, so an index job needs no checkpoint.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from operator import itemgetter
from threading import Lock
from typing import Any
from weakref import WeakValueDictionary

from sqlalchemy import Connection

from dumpscope.catalog import dumps, jobs, problems, steps
from dumpscope.catalog.dumps import Registration
from dumpscope.errors import Unreadable
from dumpscope.formats.records import Folder, Layout, Problem
from dumpscope.indexing import folder_queries, scan_tasks
from dumpscope.indexing.folder_queries import KnownFolder, KnownTensor
from dumpscope.indexing.node_names import Namer, Naming
from dumpscope.indexing.scan_tasks import DirectoryGone, Survey
from dumpscope.indexing.tensor_writer import ChangedFolder, Part, TensorWriter
from dumpscope.jobs.context import JobContext, Stopped, TaskContext
from dumpscope.model.digests import digest
from dumpscope.model.jobs import IndexRequest, IndexResult, Progress
from dumpscope.model.select import Select
from dumpscope.storage.files import Entry

_BATCH_FILES = 4096
_ROWS_PER_WRITE = 20_000
_MOST_FOLDERS_PER_TASK = 128

_locks: WeakValueDictionary[tuple[int, int], Any] = WeakValueDictionary()
_locks_guard = Lock()


def index(context: JobContext) -> IndexResult:
    request = IndexRequest.model_validate(context.job.request)
    try:
        result = Indexer(context, context.job.dump, context.progress).index(request)
    except DirectoryGone:
        context.partial_result = IndexResult(problems=1)
        raise
    context.coverage.unreadable = result.problems
    if result.problems and context.on_error == "fail":
        with context.catalog.reading() as connection:
            _, example = problems.summed_up(connection, context.job.dump, stages=problems.STAGES)
        context.partial_result = result
        raise Unreadable(f"{result.problems} file(s) cannot be used, and on_error is fail. {example}.")
    return result


class Indexer:
    def __init__(self, context: TaskContext, dump: int, progress: Progress) -> None:
        self._context = context
        self._catalog = context.catalog
        self._writing = context.committing
        self._progress = progress
        with self._catalog.reading() as connection:
            self._dump: Registration = dumps.get(connection, dump)
            # Whether problems are listed was decided when the dump was last indexed on request.
            on_error = jobs.get(connection, self._dump.job).request.get("on_error") or context.settings.on_error
        self._policy = problems.Policy(on_error != "skip", context.settings.settle_seconds)
        select = self._dump.select or Select()
        self._selected = select.covers()
        self._options = digest(json.dumps([select.model_dump(), self._dump.opaque_dtype]))
        self._result = IndexResult()
        self._files_per_folder = _BATCH_FILES

    def index(
        self, request: IndexRequest, retry: bool = True, enough: Callable[[], bool] = lambda: False
    ) -> IndexResult:
        """With `retry`, folders with a problem are read again although unchanged, since a failure may have passed.

        Raises `Stopped` as soon as `enough` says so.
        """
        with _locks_guard:
            lock = _locks.setdefault((id(self._catalog), self._dump.id), Lock())
        while not lock.acquire(timeout=0.1):
            if self._context.stop.is_set() or enough():
                raise Stopped
        try:
            writer = TensorWriter(self._dump, self._policy, self._result)
            candidates = self._folders_to_survey(request, retry)
            for parts, found in self._context.map(self._dump, self._batches(self._changed(candidates))):
                with self._writing() as connection:
                    if writer.record(connection, parts, found):
                        self._next_version(connection)
                    self._progress.done += sum(last for _, _, last in parts)
                if enough():
                    raise Stopped
        finally:
            lock.release()
        with self._catalog.reading() as connection:
            self._result.problems = problems.count(connection, self._dump.id, self._dump.follow)
        return self._result

    def _next_version(self, connection: Connection) -> None:
        dumps.next_version(connection, self._dump.id, self._policy.settle_seconds)

    def _layout(self) -> Layout:
        """A directory that has gone loses nothing in the catalog, since it may only have been moved."""
        try:
            name, layout = self._context.call(self._dump, scan_tasks.find_layout, self._dump.format)
        except DirectoryGone as error:
            with self._writing() as connection:
                if problems.add(connection, self._dump.id, "layout", [Problem("", error.detail[:-1])], self._policy):
                    self._next_version(connection)
            raise
        self._dump = self._dump._replace(format=name)
        return layout

    def _folders_to_survey(self, request: IndexRequest, retry: bool) -> list[tuple[Folder, KnownFolder]]:
        only = None if request.folders is None else set(request.folders)
        asked_for = Select(iterations=request.iterations).covers()
        dump, layout = self._dump.id, self._layout()
        retry = retry and only is None
        with self._catalog.reading() as connection:
            known = folder_queries.known(connection, dump)
            in_use = folder_queries.in_use(connection, dump)
            troubled = problems.troubled_folders(connection, dump) if retry else set()
            bad_structure = problems.files_of(connection, dump, "structure")
        chosen = [folder for folder in layout.folders if self._selected(folder.iteration, folder.rank)]
        structure_files = set().union(*{folder.structure for folder in chosen}) if bad_structure else set()
        found_problems = [problem for problem in layout.problems if self._selected(*problem.step or (None, None))]
        with self._writing() as connection:
            dumps.change(connection, dump, format=self._dump.format)
            changed = problems.replace(connection, dump, "layout", found_problems, self._policy)
            if unused := bad_structure - structure_files:
                changed |= problems.replace(connection, dump, "structure", [], self._policy, files=unused)
            if changed:
                self._next_version(connection)
            known |= folder_queries.add(
                connection, dump, [folder for folder in layout.folders if folder.path not in known]
            )
        kept = {known[folder.path].id for folder in chosen}
        left_out = {known[folder.path].id for folder in layout.folders} - kept
        never_read = {folder.id for folder in known.values() if folder.basis is None}
        for folder_id in in_use - kept:
            self._empty(folder_id, was_part=folder_id not in left_out or folder_id not in never_read)
        if left_out:
            # These still count as dumped, so that no tensor is compared with a wrong "previous" one.
            with self._writing() as connection:
                steps.recount(connection, left_out)
        found = []
        for folder in sorted(chosen, key=lambda folder: (folder.structure, folder.iteration or 0, folder.path)):
            state = known[folder.path]
            if state.digest is None or (asked_for(folder.iteration, None) and (only is None or folder.path in only)):
                # A changed registration or a failure that has passed leaves the files as they were.
                failed = state.id in troubled or (
                    retry and bad_structure and not bad_structure.isdisjoint(folder.structure)
                )
                again = failed or not (state.basis or "").startswith(self._options)
                found.append((folder, state._replace(digest=None) if again else state))
        self._progress.done, self._progress.total = 0, len(found)
        return found

    def _empty(self, folder: int, was_part: bool) -> None:
        while True:
            with self._writing() as connection:
                gone = folder_queries.empty(connection, self._dump.id, folder, _ROWS_PER_WRITE)
                if gone or was_part:
                    self._next_version(connection)
            self._result.removed += gone
            if gone < _ROWS_PER_WRITE:
                return

    def _changed(self, candidates: list[tuple[Folder, KnownFolder]]) -> Iterator[tuple[ChangedFolder, list[Entry]]]:
        def tasks() -> Iterator[tuple[Any, Any, Any]]:
            start = 0
            while start < len(candidates):
                size = min(max(_BATCH_FILES // self._files_per_folder, 1), _MOST_FOLDERS_PER_TASK)
                group = candidates[start : start + size]
                # Until a first survey is back, the size of the folders is only a guess.
                expected_files = len(group) * self._files_per_folder if start else 0
                start += size
                digests = [(folder, known.digest) for folder, known in group]
                yield group, scan_tasks.survey, (self._dump.format, digests, expected_files)

        namer = Namer(self._context, self._dump, self._policy)
        for group, surveys in self._context.map(self._dump, tasks()):
            self._files_per_folder = max(1, *(s if isinstance(s, int) else len(s.entries) for s in surveys))
            changed = [(pair, found) for pair, found in zip(group, surveys, strict=True) if isinstance(found, Survey)]
            self._progress.done += len(group) - len(changed)
            with self._catalog.reading() as connection:
                stored = folder_queries.tensors_by_source(connection, [known.id for (_, known), _ in changed])
                failed = problems.sources(connection, stored)
            for (folder, known), survey in changed:
                naming = namer.naming(folder, survey.structure_digest)
                yield self._plan(folder, known, survey, naming, stored.pop(known.id, {}), failed.get(known.id, ()))

    def _plan(
        self,
        folder: Folder,
        known: KnownFolder,
        survey: Survey,
        naming: Naming,
        by_source: dict[str, list[KnownTensor]],
        failed: Iterable[str],
    ) -> tuple[ChangedFolder, list[Entry]]:
        """Decides which of a changed folder's files must be read."""
        basis = self._options + survey.side_digest + naming.digest
        retried = {*survey.side_names, *failed}
        entries = survey.entries
        if basis == known.basis:
            entries = []
            for entry in survey.entries:
                live = [tensor for tensor in by_source.get(entry.name, ()) if not tensor.gone]
                if live and entry.name not in retried and all(tensor.stamp == entry.stamp for tensor in live):
                    del by_source[entry.name]
                else:
                    entries.append(entry)
        unconfirmed = {(source, tensor.part): tensor for source, group in by_source.items() for tensor in group}
        folder = folder._replace(side_names=tuple(survey.side_names))
        work = ChangedFolder(folder, known, survey, naming, basis, unconfirmed, list(survey.problems))
        return work, sorted(entries, key=itemgetter(0))

    def _batches(self, changed: Iterable[tuple[ChangedFolder, list[Entry]]]) -> Iterator[tuple[list[Part], Any, Any]]:
        def task(parts: list[Part]) -> tuple[list[Part], Any, Any]:
            pieces = [(work.folder, entries) for work, entries, _ in parts]
            return parts, scan_tasks.read_headers, (self._dump.format, pieces, self._dump.opaque_dtype)

        parts: list[Part] = []
        weight = 0
        for work, entries in changed:
            for start in range(0, len(entries) or 1, _BATCH_FILES):
                some = entries[start : start + _BATCH_FILES]
                # One file of a folder with a structure of its own can declare all of its nodes' tensors.
                load = max(len(some), len(work.naming.labels) if len(entries) < 8 else 0, 8)
                if parts and weight + load > _BATCH_FILES:
                    yield task(parts)
                    parts, weight = [], 0
                parts.append((work, some, start + _BATCH_FILES >= len(entries)))
                weight += load
        if parts:
            yield task(parts)

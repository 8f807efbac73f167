"""Reads the folders that have changed: surveys them, decides which files to read, and hands those to the workers."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from dumpscope.catalog import problems
from dumpscope.catalog.dumps import Registration
from dumpscope.formats.detection import FORMATS
from dumpscope.formats.records import Folder, FolderContents
from dumpscope.indexing import folder_queries, scan_tasks
from dumpscope.indexing.folder_queries import KnownFolder, KnownTensor
from dumpscope.indexing.node_names import Namer
from dumpscope.indexing.scan_tasks import Survey
from dumpscope.indexing.tensor_writer import ChangedFolder, Part
from dumpscope.jobs.context import TaskContext
from dumpscope.jobs.tasks import LARGE_PARSE_BYTES, CpuBound
from dumpscope.model.digests import digest
from dumpscope.model.select import Select
from dumpscope.storage.files import Entry

_BATCH_FILES = 4096
_LEAST_FILES_PER_FOLDER = 8
# A side file describes many tensors, so it weighs as much as many files.
_DESCRIBING_BYTES_PER_FILE = 1024
_MOST_FOLDERS_PER_TASK = 128


class Candidate(NamedTuple):
    """A folder that may have changed."""

    folder: Folder
    known: KnownFolder
    read_anyway: bool = False


#: A changed folder, and those of its entries that must be read.
Plan = tuple[ChangedFolder, list[Entry]]


def options_digest(dump: Registration) -> str:
    """Of the registration's options that bear on what is indexed. A folder's `basis` starts with it."""
    return digest(json.dumps([(dump.select or Select()).model_dump(), dump.opaque_dtype]))


class FolderReader:
    """Reads for one registration of a dump."""

    def __init__(self, context: TaskContext, dump: Registration, policy: problems.Policy) -> None:
        self._context = context
        self._dump = dump
        self._options = options_digest(dump)
        self._namer = Namer(context, dump, policy)
        self._files_per_folder: int | None = None

    def plans(
        self,
        candidates: Sequence[Candidate],
        on_unchanged: Callable[[Folder], None],
        on_structure_problems: Callable[[], None],
    ) -> Iterator[Plan]:
        """For the candidates that have changed, in their order."""
        for group, surveys in self._context.map(self._dump, self._survey_tasks(candidates)):
            self._files_per_folder = max(1, *(s if isinstance(s, int) else len(s.entries) for s in surveys))
            changed = []
            for candidate, survey in zip(group, surveys, strict=True):
                if isinstance(survey, Survey):
                    changed.append((candidate, survey))
                else:
                    on_unchanged(candidate.folder)
            if not changed:
                continue
            if self._namer.prepare((candidate.folder, survey.structure_digest) for candidate, survey in changed):
                on_structure_problems()
            with self._context.catalog.reading() as connection:
                stored = folder_queries.tensors_by_source(connection, [candidate.known.id for candidate, _ in changed])
                failed = problems.sources(connection, stored)
            for (folder, known, _), survey in changed:
                yield self._plan(folder, known, survey, stored.pop(known.id, {}), failed.get(known.id, ()))

    def contents(self, plans: Iterable[Plan]) -> Iterator[tuple[list[Part], list[FolderContents]]]:
        """A batch at a time."""
        return self._context.map(self._dump, self._read_tasks(plans))

    def parsed_bytes(self, entries: Iterable[Entry]) -> int:
        parses_whole = FORMATS[self._dump.format or ""].parses_whole
        return sum(entry.size for entry in entries if parses_whole(entry.name))

    def _survey_tasks(self, candidates: Sequence[Candidate]) -> Iterator[tuple[Sequence[Candidate], Any, Any]]:
        start = 0
        while start < len(candidates):
            size = min(max(_BATCH_FILES // (self._files_per_folder or _BATCH_FILES), 1), _MOST_FOLDERS_PER_TASK)
            group = candidates[start : start + size]
            # Before any survey is back, a dump with several folders is taken to have many files.
            expected_files = len(group) * (self._files_per_folder or (_BATCH_FILES if start else 0))
            start += size
            digests = [(folder, None if read_anyway else known.digest) for folder, known, read_anyway in group]
            yield group, scan_tasks.survey, (self._dump.format, digests, expected_files)

    def _plan(
        self,
        folder: Folder,
        known: KnownFolder,
        survey: Survey,
        by_source: dict[str, list[KnownTensor]],
        failed: Iterable[str],
    ) -> Plan:
        naming = self._namer.naming(folder, survey.structure_digest)
        basis = self._options + survey.side_digest + naming.digest
        may_be_block = not by_source and len(survey.entries) <= _BATCH_FILES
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
        work = ChangedFolder(folder, known, survey, naming, basis, unconfirmed, list(survey.problems), may_be_block)
        return work, sorted(entries, key=itemgetter(0))

    def _read_tasks(self, plans: Iterable[Plan]) -> Iterator[tuple[list[Part], Any, Any]]:
        parts: list[Part] = []
        files = parsed = 0

        def task() -> tuple[list[Part], Any, Any]:
            nonlocal parts, files, parsed
            pieces = [(work.folder, entries, work.may_be_block) for work, entries, _ in parts]
            made = (
                parts,
                CpuBound(scan_tasks.read_folders, parsed),
                (self._dump.format, pieces, self._dump.opaque_dtype),
            )
            parts, files, parsed = [], 0, 0
            return made

        for work, entries in plans:
            side_names = set(work.survey.side_names)
            for start in range(0, len(entries) or 1, _BATCH_FILES):
                some = entries[start : start + _BATCH_FILES]
                described = sum(entry.size for entry in some if entry.name in side_names)
                weight = max(len(some), _LEAST_FILES_PER_FOLDER, described // _DESCRIBING_BYTES_PER_FILE)
                if parts and files + weight > _BATCH_FILES:
                    yield task()
                parts.append((work, some, start + _BATCH_FILES >= len(entries)))
                files += weight
                parsed += self.parsed_bytes(some)
                if parsed >= LARGE_PARSE_BYTES:
                    yield task()
        if parts:
            yield task()

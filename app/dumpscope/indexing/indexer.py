"""Brings the catalog in line with a dump's files, reading only those that changed.

A look notices every change and moves the dump's version. It leaves new and rewritten iterations pending, to be read
in order by whichever job needs them first. Every write leaves a state from which running again finishes the work, so
an index job needs no checkpoint.
"""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from sqlalchemy import Connection

from dumpscope.catalog import dumps, jobs, problems, steps
from dumpscope.formats.records import Folder, Layout, Problem
from dumpscope.indexing import block_writer, folder_queries, scan_tasks
from dumpscope.indexing.dump_lock import turns_of
from dumpscope.indexing.folder_reader import Candidate, FolderReader, Plan, options_digest
from dumpscope.indexing.scan_tasks import DirectoryGone
from dumpscope.indexing.tensor_writer import TensorWriter
from dumpscope.jobs.context import Stopped, TaskContext
from dumpscope.jobs.tasks import LARGE_PARSE_BYTES
from dumpscope.model.jobs import IndexRequest, IndexResult, Progress
from dumpscope.model.select import Select

_ROWS_PER_WRITE = 20_000
# Each turn begins by asking which of its folders are still pending, so it takes a bounded number.
_FOLDERS_PER_TURN = 1000


def _is_iteration(folder: Folder) -> bool:
    """Whether a job can tell when it needs the folder. Any job may need the others."""
    return folder.iteration is not None and folder.iteration >= 0


class Indexer:
    """Indexes one dump for a job or a request. Raises `Stopped` as soon as `enough` says so."""

    def __init__(
        self,
        context: TaskContext,
        dump: int,
        progress: Progress | None = None,
        step_progress: Progress | None = None,
        enough: Callable[[], bool] = lambda: False,
    ) -> None:
        self._context = context
        self._catalog = context.catalog
        self._writing = context.committing
        self._progress = progress or Progress()
        self._step_progress = step_progress or Progress()
        self._folders_left: Counter[tuple[int | None, int | None]] = Counter()
        self._enough = enough
        self._turns = turns_of(self._catalog, dump)
        self._totals_before = self._turns.totals.model_copy()
        with self._catalog.reading() as connection:
            self._dump = dumps.get(connection, dump)
            # Whether problems are listed was decided when the dump was last indexed on request.
            on_error = jobs.get(connection, self._dump.job).request.get("on_error") or context.settings.on_error
        self._policy = problems.Policy(on_error != "skip", context.settings.settle_seconds)
        self._adopt(self._dump)

    def look(self, request: IndexRequest, retry: bool = True) -> list[Folder]:
        """Returns the folders that are pending, in the order of their iterations.

        With `retry`, folders with a problem are read again although unchanged, since a failure may have passed.
        """
        with self._turn():
            candidates = self._candidates(request, retry)
            self._count(candidate.folder for candidate in candidates)
            pending = [each for each in candidates if _is_iteration(each.folder) and each.known.basis is None]
            self._leave_pending([each for each in pending if not each.known.pending])
            waiting = {each.known.id for each in pending}
            rest = [each for each in candidates if each.known.id not in waiting]
            plans = self._reader.plans(rest, self._count_done, self._note_change)
            self._write(self._without_large(plans, pending), self._next_version)
        return sorted((each.folder for each in pending), key=lambda each: (each.iteration, each.structure, each.path))

    def read(self, pending: Sequence[Folder]) -> None:
        """Reads those of the folders that nobody else reads first. It gives way when another job needs others."""
        for start in range(0, len(pending), _FOLDERS_PER_TURN):
            some = pending[start : start + _FOLDERS_PER_TURN]
            while some := [each.folder for each in self._still_pending(some)]:
                with self._turn(some[0].path) as is_holder:
                    if is_holder:
                        some = self._read_in_turn(some)

    def result(self) -> IndexResult:
        now, before = self._turns.totals, self._totals_before
        with self._catalog.reading() as connection:
            count = problems.count(connection, self._dump.id, self._dump.follow)
        gains = {name: getattr(now, name) - getattr(before, name) for name in ("added", "changed", "removed")}
        return IndexResult(**gains, problems=count)

    def _read_in_turn(self, pending: Sequence[Folder]) -> list[Folder]:
        """Returns those that it left, to give way."""
        candidates = self._still_pending(pending)
        plans = self._reader.plans(candidates, self._count_done, lambda: None)
        done = self._write(self._until_others_wait(plans), self._keep_growing)
        return [each.folder for each in candidates if each.known.id not in done]

    @contextmanager
    def _turn(self, folder: str | None = None) -> Iterator[bool]:
        with self._turns.taken(lambda: self._context.stop.is_set() or self._enough(), folder) as is_holder:
            with self._catalog.reading() as connection:
                now = dumps.get(connection, self._dump.id)
            if (now.format, now.follow, options_digest(now)) != self._adopted:
                self._adopt(now)
            yield is_holder

    def _adopt(self, dump: dumps.Registration) -> None:
        self._dump, self._adopted = dump, (dump.format, dump.follow, options_digest(dump))
        self._reader = FolderReader(self._context, dump, self._policy)
        self._writer = TensorWriter(dump, self._policy, self._turns.totals)

    def _write(self, plans: Iterable[Plan], on_change: Callable[[Connection], None]) -> set[int]:
        """Returns the ids of the folders that it finished."""
        done = set()
        for parts, found in self._reader.contents(plans):
            with self._writing() as connection:
                if self._writer.write(connection, parts, found):
                    on_change(connection)
                for work in (work for work, _, last in parts if last):
                    done.add(work.id)
                    self._count_done(work.folder)
            self._turns.note_progress()
            if self._enough():
                raise Stopped
        return done

    def _until_others_wait(self, plans: Iterable[Plan]) -> Iterator[Plan]:
        """Ends after a whole iteration, and not before every worker has had a folder."""
        iteration = None
        for number, (work, entries) in enumerate(plans):
            self._turns.reading.add(work.folder.path)
            if work.folder.iteration != iteration and number >= self._context.worker_count and self._turns.others_wait:
                return
            iteration = work.folder.iteration
            yield work, entries

    def _without_large(self, plans: Iterable[Plan], pending: list[Candidate]) -> Iterator[Plan]:
        """Adds to `pending` the iterations that were written again and take long to parse."""
        for work, entries in plans:
            rewritten = _is_iteration(work.folder) and work.survey.digest != work.known.digest
            if rewritten and self._reader.parsed_bytes(entries) >= LARGE_PARSE_BYTES:
                pending.append(Candidate(work.folder, work.known))
                self._leave_pending(pending[-1:])
            else:
                yield work, entries

    def _leave_pending(self, found: Sequence[Candidate]) -> None:
        if not found:
            return
        with self._writing() as connection:
            unread = {"digest": None, "basis": None, "pending": True}
            folder_queries.describe(connection, [{"folder": each.known.id, **unread} for each in found])
            steps.add_named(connection, [each.known.id for each in found])
            self._next_version(connection)

    def _still_pending(self, folders: Sequence[Folder]) -> list[Candidate]:
        with self._catalog.reading() as connection:
            known = folder_queries.known(connection, self._dump.id, [folder.path for folder in folders])
        found = []
        for folder in folders:
            if folder.path in known and known[folder.path].pending:
                found.append(Candidate(folder, known[folder.path]))
            else:
                self._count_done(folder)
        return found

    def _count(self, folders: Iterable[Folder]) -> None:
        self._folders_left = Counter((folder.iteration, folder.rank) for folder in folders)
        self._progress.done, self._progress.total = 0, self._folders_left.total()
        self._step_progress.done, self._step_progress.total = 0, len(self._folders_left)

    def _count_done(self, folder: Folder) -> None:
        self._progress.done += 1
        self._folders_left[folder.iteration, folder.rank] -= 1
        if not self._folders_left[folder.iteration, folder.rank]:
            self._step_progress.done += 1

    def _next_version(self, connection: Connection) -> None:
        dumps.next_version(connection, self._dump.id, self._policy.settle_seconds)

    def _note_change(self) -> None:
        with self._writing() as connection:
            self._next_version(connection)

    def _keep_growing(self, connection: Connection) -> None:
        dumps.change(connection, self._dump.id, settles=time.time() + self._policy.settle_seconds)

    def _layout(self) -> Layout:
        """A directory that has gone loses nothing in the catalog, since it may only have been moved."""
        try:
            name, layout = self._context.call(self._dump, scan_tasks.find_layout, self._dump.format)
        except DirectoryGone as error:
            with self._writing() as connection:
                if problems.add(connection, self._dump.id, "layout", [Problem("", error.detail[:-1])], self._policy):
                    self._next_version(connection)
            raise
        if name != self._dump.format:
            self._adopt(self._dump._replace(format=name))
        return layout

    def _candidates(self, request: IndexRequest, retry: bool) -> list[Candidate]:
        """Stores the dump's folders as they are now, and returns those to look into."""
        only = None if request.folders is None else set(request.folders)
        asked_for = Select(iterations=request.iterations).covers()
        layout = self._layout()
        dump, selected = self._dump.id, (self._dump.select or Select()).covers()
        retry = retry and only is None
        with self._catalog.reading() as connection:
            known = folder_queries.known(connection, dump)
            in_use = folder_queries.in_use(connection, dump)
            troubled = problems.troubled_folders(connection, dump) if retry else set()
            bad_structure = problems.files_of(connection, dump, "structure")
        chosen = [folder for folder in layout.folders if selected(folder.iteration, folder.rank)]
        structure_files = set().union(*{folder.structure for folder in chosen}) if bad_structure else set()
        found_problems = [problem for problem in layout.problems if selected(*problem.step or (None, None))]
        with self._writing() as connection:
            dumps.change(connection, dump, format=self._dump.format)
            changed = problems.replace(connection, dump, "layout", found_problems, self._policy)
            if unused := bad_structure - structure_files:
                changed |= problems.replace(connection, dump, "structure", [], self._policy, files=unused)
            if changed:
                self._next_version(connection)
            known |= folder_queries.add(connection, dump, [each for each in layout.folders if each.path not in known])
        kept = {known[folder.path].id for folder in chosen}
        left_out = {known[folder.path].id for folder in layout.folders} - kept
        never_read = {folder.id for folder in known.values() if folder.basis is None}
        for folder_id in in_use - kept:
            self._empty(folder_id, was_part=folder_id not in left_out or folder_id not in never_read)
        if left_out:
            # These still count as dumped, so that no tensor is compared with a wrong "previous" one.
            with self._writing() as connection:
                steps.recount(connection, left_out)
        found, options = [], options_digest(self._dump)
        for folder in sorted(chosen, key=lambda folder: (folder.structure, folder.iteration or 0, folder.path)):
            state = known[folder.path]
            if state.digest is None or (asked_for(folder.iteration, None) and (only is None or folder.path in only)):
                # A changed registration or a failure that has passed leaves the files as they were.
                failed = state.id in troubled or (retry and not bad_structure.isdisjoint(folder.structure))
                found.append(Candidate(folder, state, failed or not (state.basis or "").startswith(options)))
        return found

    def _empty(self, folder: int, was_part: bool) -> None:
        while True:
            with self._writing() as connection:
                rows = folder_queries.empty(connection, self._dump.id, folder, _ROWS_PER_WRITE)
                gone = rows + block_writer.retire(connection, folder)
                if gone or was_part:
                    self._next_version(connection)
            self._turns.totals.removed += gone
            if rows < _ROWS_PER_WRITE:
                return

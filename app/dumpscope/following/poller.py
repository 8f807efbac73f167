"""Polls a live dump for changed folders, at a cost that does not grow with the dump.

It must poll, because network filesystems send no change notifications. Each poll looks at the directories where a run
writes next, at those that changed lately, and at a bounded share of all others in turn. A file that is rewritten in
place leaves its directory as it was, so a bounded share of the files is looked at in turn too.
"""

from collections.abc import Collection
from pathlib import PurePosixPath

from dumpscope.catalog import problems
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.dumps import Registration
from dumpscope.formats.records import Folder, Layout, Problem
from dumpscope.indexing import folder_queries, scan_tasks
from dumpscope.indexing.scan_tasks import DirectoryGone
from dumpscope.model.select import Select
from dumpscope.storage.files import Files
from dumpscope.storage.parallel_io import overlapped

_DIRECTORIES_PER_POLL = 500
_FILES_PER_POLL = 2000
_LEAST_FOLDER_COST = 10
# A directory's time is coarse, so it can miss a change that closely follows another.
_POLLS_AFTER_CHANGE = 3


def _ancestors(path: str) -> set[str]:
    return {str(parent).removeprefix(".") for parent in PurePosixPath(path).parents}


class Poller:
    """Finds the folders of one dump that have changed since they were indexed."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._last_layout: tuple[str | None, Layout, Select | None] | None = None
        self._folders: dict[str, Folder] = {}
        self._listed: set[str] = set()
        self._active: set[str] = set()
        """The directories where the run may write next. Every poll looks at them."""
        self._stamps: dict[str, int | None] = {}
        self._recently_changed: dict[str, int] = {}
        """Each directory that changed lately, with the number of polls for which it still counts as changed."""
        self._directory_queue: list[str] = []
        self._folder_queue: list[str] = []
        self._file_budget = 0

    def poll(self, files: Files, dump: Registration) -> list[str] | None:
        """The folders to index again; None if nothing at all changed."""
        self._directory_queue = self._directory_queue or list(self._stamps)
        looked_at = list(self._active | (self._stamps.keys() & self._directory_queue[-_DIRECTORIES_PER_POLL:]))
        del self._directory_queue[-_DIRECTORIES_PER_POLL:]
        self._recently_changed = {path: polls - 1 for path, polls in self._recently_changed.items() if polls > 1}
        for path, stamp in zip(looked_at, overlapped(files.folder_stamp, looked_at), strict=True):
            if stamp != self._stamps[path]:
                self._stamps[path] = stamp
                self._recently_changed[path] = _POLLS_AFTER_CHANGE
        stale = not self._last_layout or self._last_layout[0] is None or self._last_layout[2] != dump.select
        layout_changed = False
        if stale or self._listed & self._recently_changed.keys():
            layout_changed = self._find_layout(files, dump)
        with self._catalog.reading() as connection:
            unsettled = folder_queries.paths(connection, filter(None, problems.unsettled_folders(connection, dump.id)))
        changed, _ = self._changed(files, dump, self._folders.keys() & {*self._recently_changed, *unsettled})
        changed += self._check_next_folders(files, dump)
        self._recently_changed |= dict.fromkeys(changed, _POLLS_AFTER_CHANGE)
        return changed if changed or layout_changed else None

    def _find_layout(self, files: Files, dump: Registration) -> bool:
        try:
            name, layout = scan_tasks.find_layout(files, dump.format)
        except DirectoryGone as error:  # indexing reports it
            name, layout = dump.format, Layout(problems=[Problem("", error.detail)])
        layout_changed = self._last_layout != (name, layout, dump.select)
        self._last_layout = name, layout, dump.select
        covers = (dump.select or Select()).covers()
        self._folders = {folder.path: folder for folder in layout.folders if covers(folder.iteration, folder.rank)}
        self._listed = files.listed | {""}
        directories = self._listed | self._folders.keys()
        for path in directories - self._stamps.keys():
            self._stamps[path] = files.folder_stamp(path)
            self._recently_changed[path] = _POLLS_AFTER_CHANGE
        self._stamps = {path: self._stamps[path] for path in directories}
        self._active = directories - self._superseded(layout.folders)
        return layout_changed

    @staticmethod
    def _superseded(every: Collection[Folder]) -> set[str]:
        """The directories that hold only iterations older than the latest one of their graph and rank."""
        latest: dict[tuple[int | None, str, int], int] = {}
        for folder in sorted(every, key=lambda folder: folder.iteration or 0):
            latest[folder.rank, folder.net, folder.graph] = folder.iteration or 0
        old = {f.path for f in every if f.iteration is not None and f.iteration < latest[f.rank, f.net, f.graph]}
        current = {folder.path for folder in every} - old
        return old.union(*map(_ancestors, old)).difference(current, *map(_ancestors, current))

    def _check_next_folders(self, files: Files, dump: Registration) -> list[str]:
        """Compares the next few folders' files with the catalog, and returns the folders that differ.

        A large folder exceeds the budget of files, and the following polls look at fewer to make up for it.
        """
        self._file_budget = min(self._file_budget + _FILES_PER_POLL, _FILES_PER_POLL)
        self._folder_queue = self._folder_queue or list(self._folders)
        changed = []
        while self._folder_queue and self._file_budget > 0:
            found, cost = self._changed(files, dump, self._folders.keys() & {self._folder_queue.pop()})
            changed += found
            self._file_budget -= max(cost, _LEAST_FOLDER_COST)
        return changed

    def _changed(self, files: Files, dump: Registration, paths: Collection[str]) -> tuple[list[str], int]:
        """Returns the folders that differ from the catalog, and the number of files in all of `paths`."""
        if not paths or dump.format is None:
            return [], 0
        with self._catalog.reading() as connection:
            digests = {path: known.digest for path, known in folder_queries.known(connection, dump.id, paths).items()}
        surveys = scan_tasks.survey(files, dump.format, [(self._folders[path], digests.get(path)) for path in paths])
        changed = [path for path, survey in zip(paths, surveys, strict=True) if not isinstance(survey, int)]
        return changed, sum(survey if isinstance(survey, int) else len(survey.entries) for survey in surveys)

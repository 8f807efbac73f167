"""Chooses where to look for change, at a cost that does not grow with the dump. Network filesystems send no notices.

Each poll looks at the directories where a run writes next, at those that changed lately, and at a bounded share
of all others in turn. A file that is rewritten in place leaves its directory as it was, so a bounded share of the
files is looked at in turn too.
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
_WARM_POLLS = 3


def _ancestors(path: str) -> set[str]:
    return {str(parent).removeprefix(".") for parent in PurePosixPath(path).parents}


class Poller:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._found: tuple[str | None, Layout, Select | None] | None = None
        self._folders: dict[str, Folder] = {}
        self._listed: set[str] = set()
        self._frontier: set[str] = set()
        self._stamps: dict[str, int | None] = {}
        self._warm: dict[str, int] = {}
        self._turns: list[str] = []
        self._sweep: list[str] = []
        self._file_allowance = 0

    def poll(self, files: Files, dump: Registration) -> list[str] | None:
        """The folders to index again; None if nothing at all changed."""
        self._turns = self._turns or list(self._stamps)
        looked_at = list(self._frontier | (self._stamps.keys() & self._turns[-_DIRECTORIES_PER_POLL:]))
        del self._turns[-_DIRECTORIES_PER_POLL:]
        self._warm = {path: polls - 1 for path, polls in self._warm.items() if polls > 1}
        for path, stamp in zip(looked_at, overlapped(files.folder_stamp, looked_at), strict=True):
            if stamp != self._stamps[path]:
                self._stamps[path], self._warm[path] = stamp, _WARM_POLLS
        stale = not self._found or self._found[0] is None or self._found[2] != dump.select
        rearranged = bool(stale or self._listed & self._warm.keys()) and self._find_layout(files, dump)
        with self._catalog.reading() as connection:
            unsettled = folder_queries.paths(connection, filter(None, problems.unsettled_folders(connection, dump.id)))
        changed, _ = self._changed(files, dump, self._folders.keys() & {*self._warm, *unsettled})
        changed += self._swept(files, dump)
        self._warm |= dict.fromkeys(changed, _WARM_POLLS)
        return changed if changed or rearranged else None

    def _find_layout(self, files: Files, dump: Registration) -> bool:
        try:
            name, layout = scan_tasks.find_layout(files, dump.format)
        except DirectoryGone as error:  # indexing reports it
            name, layout = dump.format, Layout(problems=[Problem("", error.detail)])
        rearranged = self._found != (name, layout, dump.select)
        self._found = name, layout, dump.select
        covers = (dump.select or Select()).covers()
        self._folders = {folder.path: folder for folder in layout.folders if covers(folder.iteration, folder.rank)}
        self._listed = files.listed | {""}
        directories = self._listed | self._folders.keys()
        for path in directories - self._stamps.keys():
            self._stamps[path], self._warm[path] = files.folder_stamp(path), _WARM_POLLS
        self._stamps = {path: self._stamps[path] for path in directories}
        self._frontier = directories - self._behind(layout.folders)
        return rearranged

    @staticmethod
    def _behind(every: Collection[Folder]) -> set[str]:
        """The directories that hold only iterations which their graph and rank have left behind."""
        latest: dict[tuple[int | None, str, int], int] = {}
        for folder in sorted(every, key=lambda folder: folder.iteration or 0):
            latest[folder.rank, folder.net, folder.graph] = folder.iteration or 0
        old = {f.path for f in every if f.iteration is not None and f.iteration < latest[f.rank, f.net, f.graph]}
        current = {folder.path for folder in every} - old
        return old.union(*map(_ancestors, old)).difference(current, *map(_ancestors, current))

    def _swept(self, files: Files, dump: Registration) -> list[str]:
        """A large folder overdraws the allowance, and the following polls pay it back."""
        self._file_allowance = min(self._file_allowance + _FILES_PER_POLL, _FILES_PER_POLL)
        self._sweep = self._sweep or list(self._folders)
        changed = []
        while self._sweep and self._file_allowance > 0:
            found, cost = self._changed(files, dump, self._folders.keys() & {self._sweep.pop()})
            changed += found
            self._file_allowance -= max(cost, _LEAST_FOLDER_COST)
        return changed

    def _changed(self, files: Files, dump: Registration, paths: Collection[str]) -> tuple[list[str], int]:
        """Those of the folders that differ from the catalog, and how many files all of them have."""
        if not paths or dump.format is None:
            return [], 0
        with self._catalog.reading() as connection:
            digests = {path: known.digest for path, known in folder_queries.known(connection, dump.id, paths).items()}
        surveys = scan_tasks.survey(files, dump.format, [(self._folders[path], digests.get(path)) for path in paths])
        changed = [path for path, survey in zip(paths, surveys, strict=True) if not isinstance(survey, int)]
        return changed, sum(survey if isinstance(survey, int) else len(survey.entries) for survey in surveys)

"""Walks the folders of a layout, keeping a problem for each one that cannot be entered."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import PurePath

from dumpscope.errors import Unreadable
from dumpscope.formats.mindspore.file_names import storable
from dumpscope.formats.records import Folder, Layout, Problem
from dumpscope.storage.confinement import root_of
from dumpscope.storage.files import Files, join, printable

NUMBER = re.compile(r"([0-9]+)")
#: A folder that Ascend's runtime or msprobe names after the moment when it made it.
TIME = re.compile(r"(20[0-9]{12})")
#: How many folders of one level a format looks into, to recognise a dump.
SAMPLED_FOLDERS = 8


class FolderWalker:
    """Lists a dump's folders, each at most once, and collects the folders and problems in `layout`."""

    def __init__(self, files: Files) -> None:
        self.files = files
        self.layout = Layout()
        self._names: dict[str, tuple[list[str], list[str]]] = {}

    def subfolders(self, folder: str) -> list[str]:
        return self._listed(folder)[0]

    def file_names(self, folder: str) -> list[str]:
        return self._listed(folder)[1]

    def numbered(self, folder: str, pattern: re.Pattern[str] = NUMBER) -> Iterator[tuple[int, str]]:
        """The number and path of each subfolder whose name fits the pattern, which captures the number."""
        for name in self.subfolders(folder):
            if match := pattern.fullmatch(name):
                try:
                    yield storable(match[1]), join(folder, name)
                except Unreadable as error:
                    self.refuse(join(folder, name), error.detail)

    def of_latest_runs(self, folder: str, steps_under: Callable[[str], Iterable[Folder]]) -> list[Folder]:
        """The folders under each `TIME`. One whose steps a later `TIME` has again is another run's, and is refused."""
        found: list[Folder] = []
        taken: dict[tuple[object, ...], str] = {}
        for _, time in sorted(self.numbered(folder, TIME), reverse=True):
            own = list(steps_under(time))
            # A device's own folder names no step, and one run may write several.
            keys = [(e.iteration, e.rank, e.net, e.graph) for e in own if e.path != join(time, str(e.rank))]
            if later := next(filter(None, map(taken.get, keys)), None):
                reason = f"it is from an earlier run than {later}, which has the same steps, so it was not read"
                self.refuse(time, f"{reason}; move it to a dump of its own")
            else:
                taken |= dict.fromkeys(keys, time)
                found = own + found
        return found

    def refuse(self, path: str, reason: str) -> None:
        self.layout.problems.append(Problem(printable(path), reason))

    def _listed(self, folder: str) -> tuple[list[str], list[str]]:
        if folder not in self._names:
            try:
                folders, others = self.files.names(folder)
            except Unreadable as error:
                self.refuse(folder, error.detail)
                folders, others = [], []
            for name in others:
                if "." not in name and self.files.is_broken_link(join(folder, name)):
                    self.refuse(join(folder, name), "it is a link to nothing; restore its target or remove it")
            self._names[folder] = [name for name in folders if self._may_enter(folder, name)], others
        return self._names[folder]

    def _may_enter(self, folder: str, name: str) -> bool:
        path = join(folder, name)
        if printable(name) != name:
            self.refuse(path, "its name is not UTF-8; rename it")
            return False
        if not self.files.is_link(path):
            return True
        target = self.files.real_path(path)
        if root_of(self.files.place.roots, target) is None:
            self.refuse(path, "it leads outside the roots; serve its target as a root too, or copy it in")
            return False
        above = (self.files.real_path(str(parent)) for parent in PurePath(path).parents)
        return not any(PurePath(each).is_relative_to(target) for each in above)


def visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith(".")]


def own_name(files: Files, path: str) -> str:
    """The last part of a folder's path, also for the dump's own folder."""
    return printable(PurePath(files.place.path, path).name)

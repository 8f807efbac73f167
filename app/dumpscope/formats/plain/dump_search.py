"""Finds the top folders of plain dumps. They have no marker file, so the shape of the tree decides."""

from dumpscope.formats.plain.folder_walk import WalkedFolder
from dumpscope.formats.plain.names import is_bare_number, names_iteration, names_iteration_or_rank
from dumpscope.storage.files import join


def plain_tops(folders: dict[str, WalkedFolder], above_structured: set[str]) -> list[str]:
    """The paths of the plain dumps. `folders` is keyed by path, and lists only tensor files in `names`."""
    return _DumpSearch(folders, above_structured).dumps("")


class _DumpSearch:
    def __init__(self, folders: dict[str, WalkedFolder], above_structured: set[str]) -> None:
        self._folders = folders
        self._above_structured = above_structured
        self._with_steps_or_ranks: set[str] = set()
        """The tops whose subfolders are iterations or ranks."""
        self._with_iterations: set[str] = set()
        """The tops whose subfolders name an iteration."""

    def dumps(self, path: str) -> list[str]:
        folder = self._folders.get(path)
        if folder is None:
            return []
        tops_by_subfolder = {name: tops for name in folder.subfolders if (tops := self.dumps(join(path, name)))}
        below = [top for tops in tops_by_subfolder.values() for top in tops]
        if path in self._above_structured:
            return below
        if any(map(names_iteration, tops_by_subfolder)):
            self._with_iterations.add(path)
        # A folder named by a bare number is a run, and not a step, if there are step folders below it.
        if any(
            names_iteration_or_rank(name) or (is_bare_number(name) and self._with_iterations.isdisjoint(tops))
            for name, tops in tops_by_subfolder.items()
        ):
            self._with_steps_or_ranks.add(path)
            return [path]
        runs_below = not self._with_steps_or_ranks.isdisjoint(below)
        # Beside one run a loose file is a part of it, as a final model is. Beside several it is in no dump.
        if not folder.names or (runs_below and len(below) > 1):
            return below
        if runs_below:
            self._with_steps_or_ranks.add(path)
        if not self._with_iterations.isdisjoint(below):
            self._with_iterations.add(path)
        return [path]

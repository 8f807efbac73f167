"""Plain dumps have no marker, so their tops are told from the shape of the tree."""

from dumpscope.formats.plain.folder_walk import Visit
from dumpscope.formats.plain.names import is_bare_number, names_iteration, names_iteration_or_rank
from dumpscope.storage.files import join


def plain_tops(visits: dict[str, Visit], above_structured: set[str]) -> list[str]:
    """`visits` are by path, and their `names` are of tensor files only."""
    return _Search(visits, above_structured).dumps("")


class _Search:
    def __init__(self, visits: dict[str, Visit], above_structured: set[str]) -> None:
        self._visits = visits
        self._above_structured = above_structured
        self._series: set[str] = set()
        """The tops whose subfolders are iterations or ranks."""
        self._stepped: set[str] = set()
        """Those of them whose subfolders name an iteration."""

    def dumps(self, path: str) -> list[str]:
        visit = self._visits.get(path)
        if visit is None:
            return []
        filled = {name: tops for name in visit.subfolders if (tops := self.dumps(join(path, name)))}
        below = [top for tops in filled.values() for top in tops]
        if path in self._above_structured:
            return below
        if any(map(names_iteration, filled)):
            self._stepped.add(path)
        # A number above step folders is a run's.
        if any(
            names_iteration_or_rank(name) or (is_bare_number(name) and self._stepped.isdisjoint(tops))
            for name, tops in filled.items()
        ):
            self._series.add(path)
            return [path]
        runs_below = not self._series.isdisjoint(below)
        # Beside one run a loose file is a part of it, as a final model is. Beside several it is a stray.
        if not visit.names or (runs_below and len(below) > 1):
            return below
        if runs_below:
            self._series.add(path)
        if not self._stepped.isdisjoint(below):
            self._stepped.add(path)
        return [path]

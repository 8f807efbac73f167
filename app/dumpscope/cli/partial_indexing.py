"""Works out how little of a local dump a command must index, when it selects only some iterations or ranks."""

from bisect import bisect_left, bisect_right
from pathlib import Path
from typing import NamedTuple

from dumpscope.errors import Invalid
from dumpscope.formats.detection import locate
from dumpscope.formats.records import Folder
from dumpscope.model.select import LARGEST, Select, Spans, as_spans, within
from dumpscope.model.tensors import INIT_ITERATION
from dumpscope.model.wording import numbered
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files
from dumpscope.storage.local_roots import local_roots


class Reach(NamedTuple):
    """How far beyond the selected iterations and ranks a command's answer looks."""

    before: int = 0
    """How many earlier dumped iterations of each graph it needs. `after` counts the later ones."""
    after: int = 0
    other_ranks: bool = False


#: Whether a NaN was expected shows in the iterations around it, and on the ranks that it may have come from.
EXPECTATION = Reach(before=32, after=32, other_ranks=True)


def part_to_index(directory: Path, wanted: Select, reach: Reach) -> Select | None:
    """The part of the dump to index, or None for all of it.

    The whole dump is preferred, since other commands can then use it too, unless that is over twice the work.
    """
    ranks = None if reach.other_ranks else wanted.ranks
    if wanted.iterations is None and ranks is None:
        return None
    roots = tuple(map(str, local_roots(directory)))
    path, layout = locate(Place(roots, str(directory.absolute())))
    with Files(Place(roots, path)) as files:
        folders = layout.layout(files).folders
    # Where only the files' names tell their iterations, a neighbour could be any of them.
    known = all(folder.iteration is not None or folder.path.endswith("/constants") for folder in folders)
    iterations = as_spans(wanted.iterations) if known else None
    _ensure_dumped("iteration", iterations, {folder.iteration for folder in folders} - {None})
    _ensure_dumped("rank", as_spans(ranks), {folder.rank for folder in folders})
    part = Select(iterations=iterations and _with_neighbours(iterations, folders, reach), ranks=ranks)
    covers = part.covers()
    return part if 2 * sum(covers(folder.iteration, folder.rank) for folder in folders) < len(folders) else None


def _ensure_dumped(noun: str, wanted: Spans | None, found: set[int | None]) -> None:
    dumped = [number for number in found if number is not None]
    if dumped and None not in found and not any(within(number, wanted) for number in dumped):
        raise Invalid(f"No {noun} that you selected was dumped. Choose among {numbered(noun, dumped)}.")


def _with_neighbours(iterations: Spans, folders: list[Folder], reach: Reach) -> list[int | str]:
    by_graph: dict[tuple[str, int | None, int], set[int]] = {}
    for folder in folders:
        if folder.iteration is not None and folder.iteration > INIT_ITERATION:
            by_graph.setdefault((folder.net, folder.rank, folder.graph), set()).add(folder.iteration)
    neighbours = {INIT_ITERATION} if reach.before else set()
    for dumped in map(sorted, by_graph.values()):
        for low, high in iterations:
            start, stop = bisect_left(dumped, low), bisect_right(dumped, high)
            neighbours.update(dumped[max(start - reach.before, 0) : start], dumped[stop : stop + reach.after])
    asked: list[int | str] = []
    for low, high in iterations:
        if low == high:
            asked.append(low)
        else:
            asked.append(f"{low}-" if high == LARGEST else f"{low}-{high}")
    return [*asked, *sorted(neighbours)]

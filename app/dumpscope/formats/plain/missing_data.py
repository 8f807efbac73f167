"""What a plain dump's folders should hold, and do not give: unread formats, lost shards and unfinished checkpoints."""

from collections.abc import Iterator
from contextlib import suppress

from dumpscope.errors import Unreadable
from dumpscope.formats.plain.file_kinds import is_shard_index, marks_dump
from dumpscope.formats.plain.folder_walk import Visit
from dumpscope.formats.plain.names import Reading, is_checkpoint_folder, names_companion, names_iteration
from dumpscope.formats.plain.shards import missing_by_name
from dumpscope.formats.plain.unread_formats import unread_files
from dumpscope.formats.records import Problem
from dumpscope.storage.files import join

_UNFINISHED = "it was begun, but lacks the tensors that the folders beside it have; save it again, or remove it"


class Gaps:
    """Takes each folder of a walk, parents first."""

    def __init__(self) -> None:
        self._found: list[Problem] = []
        self._steps: dict[str, Reading] = {}
        """The folders that are named for an iteration."""
        self._with_files: set[str] = set()
        self._with_model: set[str] = set()
        """Like `_with_files`, those of the steps that hold such a file at any depth."""

    def add(self, visit: Visit, reading: Reading) -> None:
        path, names = visit.path, visit.names
        for name, reason in unread_files(names):
            self._found.append(Problem(join(path, name), reason, step=_step(reading, name)))
        for name, reason in missing_by_name(names):
            self._found.append(Problem(join(path, name), reason, incomplete=True, step=_step(reading, name)))
        if names_iteration(path.rpartition("/")[2]):
            self._steps[path] = reading
        parts = path.split("/")
        steps = self._steps.keys() & {"/".join(parts[:depth]) for depth in range(1, len(parts) + 1)}
        if names:
            self._with_files |= steps
        if steps and any(_holds_more_than_companion(name) for name in names):
            self._with_model |= steps

    def problems(self) -> Iterator[Problem]:
        yield from self._found
        series = {path.rpartition("/")[0] for path in self._with_model}
        for path, reading in self._steps.items():
            parent, _, name = path.rpartition("/")
            # Another step's folder may hold only logs or pictures.
            promises_tensors = is_checkpoint_folder(name) or path not in self._with_files
            if parent in series and promises_tensors and path not in self._with_model:
                yield Problem(path, _UNFINISHED, incomplete=True, step=(reading.iteration, reading.rank))


def _holds_more_than_companion(name: str) -> bool:
    """An index counts, since reading it tells what is missing."""
    return (marks_dump(name) or is_shard_index(name)) and not (names_companion(name) and "model" not in name)


def _step(folder: Reading, name: str) -> tuple[int | None, int | None]:
    with suppress(Unreadable):
        folder = folder.then(name)
    return folder.iteration, folder.rank

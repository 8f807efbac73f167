"""Reports data that a plain dump should hold but does not give: unread formats, lost shards, unfinished checkpoints."""

import re
from collections.abc import Iterator
from contextlib import suppress

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.distributed_checkpoint import METADATA, SHARDS
from dumpscope.formats.plain.file_kinds import is_shard_index, marks_dump
from dumpscope.formats.plain.folder_walk import WalkedFolder
from dumpscope.formats.plain.names import ParsedPath, is_checkpoint_folder, names_companion, names_iteration
from dumpscope.formats.plain.shards import missing_by_name
from dumpscope.formats.plain.unread_formats import unread_files
from dumpscope.formats.records import Problem
from dumpscope.storage.files import join

_UNFINISHED = "it was begun, but lacks the tensors that the folders beside it have; save it again, or remove it"
_TRAINER_STATE = "trainer_state.json"
_NO_MODEL = (
    "the Trainer's checkpoint beside it holds no weights; copy the model's file in, or save the checkpoint again"
)
_NO_METADATA = (
    "this index of the .distcp files beside it is missing. It is written last, and its name hides it from `cp *`; "
    "copy it in, or save the checkpoint again"
)
_OF_ONE_RANK = re.compile(r"__[0-9]+\.metadata")
_PER_RANK_METADATA = (
    "its checkpoint has an index for each rank, which is not read; load it, and save it without use_collectives=False"
)


class MissingData:
    """Collects a problem for each piece of missing data. Give `add` each folder of a walk, parents first."""

    def __init__(self) -> None:
        self._found: list[Problem] = []
        self._steps: dict[str, ParsedPath] = {}
        """The folders that are named for an iteration."""
        self._with_files: set[str] = set()
        """The step folders that hold any file, at any depth."""
        self._with_model: set[str] = set()
        """The folders that hold a model's tensor file or shard index, at any depth."""
        self._of_trainer: dict[str, ParsedPath] = {}
        """The folders in which the transformers Trainer saved a checkpoint."""

    def add(self, walked: WalkedFolder, parsed: ParsedPath) -> None:
        path, names = walked.path, walked.names
        for name, reason in unread_files(names):
            self._found.append(Problem(join(path, name), reason, step=_step(parsed, name)))
        for name, reason in missing_by_name(names):
            self._found.append(Problem(join(path, name), reason, incomplete=True, step=_step(parsed, name)))
        if METADATA not in names and any(name.endswith(SHARDS) for name in names):
            of_rank = next(filter(_OF_ONE_RANK.fullmatch, names), None)
            file, reason = (of_rank, _PER_RANK_METADATA) if of_rank else (METADATA, _NO_METADATA)
            self._found.append(Problem(join(path, file), reason, incomplete=not of_rank, step=_step(parsed, "")))
        if names_iteration(path.rpartition("/")[2]):
            self._steps[path] = parsed
        if _TRAINER_STATE in names and any(map(marks_dump, names)):
            self._of_trainer[path] = parsed
        parts = path.split("/")
        enclosing = {"/".join(parts[:depth]) for depth in range(len(parts) + 1)}
        if names:
            self._with_files |= self._steps.keys() & enclosing
        if any(_holds_more_than_companion(name) for name in names):
            self._with_model |= enclosing

    def problems(self) -> Iterator[Problem]:
        yield from self._found
        series = {path.rpartition("/")[0] for path in self._steps.keys() & self._with_model}
        without_model = {path: parsed for path, parsed in self._of_trainer.items() if path not in self._with_model}
        for path, parsed in self._steps.items():
            parent, _, name = path.rpartition("/")
            # Another step's folder may hold only logs or pictures.
            promises_tensors = is_checkpoint_folder(name) or path not in self._with_files
            if parent in series and promises_tensors and path not in self._with_model:
                without_model.pop(path, None)
                yield Problem(path, _UNFINISHED, incomplete=True, step=(parsed.iteration, parsed.rank))
        for path, parsed in without_model.items():
            yield Problem(join(path, _TRAINER_STATE), _NO_MODEL, incomplete=True, step=(parsed.iteration, parsed.rank))


def _holds_more_than_companion(name: str) -> bool:
    """True for a tensor file that is not just saved beside a model, as an optimizer's state is.

    A shard index counts too, since reading it tells what is missing.
    """
    return (marks_dump(name) or is_shard_index(name)) and not (names_companion(name) and "model" not in name)


def _step(folder: ParsedPath, name: str) -> tuple[int | None, int | None]:
    with suppress(Unreadable):
        folder = folder.with_part(name)
    return folder.iteration, folder.rank

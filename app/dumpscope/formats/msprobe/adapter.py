"""msprobe's `Format`: finds the folders `step{N}/{rank folder}` of a dump."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress

from dumpscope.errors import Unreadable
from dumpscope.formats.mindspore.folder_walk import TIME
from dumpscope.formats.msprobe.documents import CONSTRUCT, DUMP, STACK, STEP, VALUES
from dumpscope.formats.msprobe.tensors import read_folder
from dumpscope.formats.records import Folder, FolderContents, Layout, Problem, Structure
from dumpscope.formats.shapes import is_count
from dumpscope.storage.files import Entry, Files, join

_RANK = re.compile(r"rank([0-9]+)|rank|proc([0-9]+)")
_SAMPLED_FOLDERS = 4
_BEGUN = "the step was begun and holds nothing, so the run was probably killed in it; record the step again"
_KERNELS = "it is a kernel dump (level L2) inside a dump of another level; give each a dump_path of its own"
_TOO_LARGE = "the number in its name is above the limit of 2**63 - 1; rename it"


class Msprobe:
    """The `Format` of msprobe dumps."""

    name = "msprobe"
    looks_for = "step{N}/rank{R}/dump.json, the rank folder also spelt rank or proc{pid}"
    how_to_record_values = 'set "task": "tensor" in msprobe\'s config.json and record the step again'

    def recognises(self, files: Files, path: str) -> bool:
        for step in _both_ends(_numbered(files, path, STEP, [])):
            for rank in _both_ends(_numbered(files, join(path, step), _RANK, [])):
                with suppress(Unreadable):
                    folders, others = files.names(join(path, f"{step}/{rank}"))
                    if VALUES in folders or DUMP in others or CONSTRUCT in others:
                        return True
        return False

    def layout(self, files: Files) -> Layout:
        layout = Layout()
        steps = {
            step: _numbered(files, step, _RANK, layout.problems) for step in _numbered(files, "", STEP, layout.problems)
        }
        ranks = _ranks(steps)
        for step, names in steps.items():
            if kernels := _kernel_dumps(files, step):
                layout.problems += [Problem(path, _KERNELS, step=(_number(step), None)) for path in kernels]
            elif not names:
                layout.problems.append(Problem(step, _BEGUN, incomplete=True, step=(_number(step), None)))
            for name in sorted(names, key=ranks.__getitem__):
                path, place = f"{step}/{name}", (_number(step), ranks[name])
                try:
                    folders, others = files.names(path)
                except Unreadable as error:
                    layout.problems.append(Problem.from_error(path, error)._replace(step=place))
                    continue
                if DUMP not in others and (folders or others):
                    reason = "it is not there; the run was stopped early, or ran a task that writes none, such as debug"
                    layout.problems.append(Problem(f"{path}/{DUMP}", reason, incomplete=True, step=place))
                structure = tuple(f"{path}/{file}" for file in (DUMP, STACK, CONSTRUCT))
                layout.folders.append(Folder(path, *place, structure=structure, side_files=(f"{path}/{VALUES}",)))
        return layout

    def reads(self, name: str) -> bool:
        return name == DUMP

    def is_side_file(self, name: str) -> bool:
        return name == CONSTRUCT

    def parses_whole(self, name: str) -> bool:
        return name == DUMP

    def read(self, files: Files, folder: Folder, entries: Sequence[Entry], opaque_dtype: str | None) -> FolderContents:
        return read_folder(files, folder) if any(entry.name == DUMP for entry in entries) else FolderContents()

    def structure(self, files: Files, paths: tuple[str, ...]) -> Structure:
        return Structure()  # each folder has its own


def have_process_group(files: Files) -> bool:
    """Only then do the folders have a rank's number. Without one, each is a run of its own."""
    steps = _both_ends(_numbered(files, "", STEP, []))
    return any(_is_ranked(name) for step in steps for name in _numbered(files, step, _RANK, []))


def _is_ranked(name: str) -> bool:
    return name.startswith("rank") and name != "rank"


def _kernel_dumps(files: Files, step: str) -> list[str]:
    try:
        return [f"{step}/{name}" for name in files.names(step)[0] if TIME.fullmatch(name)]
    except Unreadable:  # the search for ranks reports it
        return []


def _both_ends(names: list[str]) -> list[str]:
    return names[:_SAMPLED_FOLDERS] + names[_SAMPLED_FOLDERS:][-_SAMPLED_FOLDERS:]


def _number(name: str) -> int:
    return int(name[4:] or 0)  # step, rank and proc all have four letters


def _numbered(files: Files, path: str, pattern: re.Pattern[str], problems: list[Problem]) -> list[str]:
    try:
        folders, others = files.names(path)
    except Unreadable as error:
        problems.append(Problem.from_error(path or ".", error))
        return []
    for name in filter(pattern.fullmatch, others):
        problems.append(Problem(join(path, name), "it is not a folder, or is a broken link; restore it"))
    names = sorted(filter(pattern.fullmatch, folders), key=_number)
    problems += [Problem(join(path, name), _TOO_LARGE) for name in names if not is_count(_number(name))]
    return [name for name in names if is_count(_number(name))]


def _ranks(steps: dict[str, list[str]]) -> dict[str, int]:
    """A folder without a rank takes the lowest that no other has in any of its steps.

    So processes that ran together stay apart, and a job that was restarted under a new pid is still rank 0.
    """
    ranks: dict[str, int] = {}
    taken: dict[str, set[int]] = defaultdict(set)
    unnumbered = defaultdict(list)
    for step, names in steps.items():
        for name in names:
            if _is_ranked(name):
                ranks[name] = _number(name)
                taken[step].add(ranks[name])
            else:
                unnumbered[name].append(step)
    for name, its_steps in unnumbered.items():
        ranks[name] = next(rank for rank in range(len(ranks) + 1) if all(rank not in taken[s] for s in its_steps))
        for step in its_steps:
            taken[step].add(ranks[name])
    return ranks

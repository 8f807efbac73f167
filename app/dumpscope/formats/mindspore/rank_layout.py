"""The layout of MindSpore 1.3 and later, sync and async: `rank_{r}/{net}/{graph}/{step}/`."""

import re
from collections import defaultdict
from collections.abc import Iterator

from dumpscope.formats.mindspore.file_names import is_number
from dumpscope.formats.mindspore.folder_walk import FEW, Walk, visible
from dumpscope.formats.mindspore.graph_files import GRAPH_FOLDERS, graph_paths
from dumpscope.formats.mindspore.overflow_records import DEBUG_FILES
from dumpscope.formats.mindspore.step_files import StepFiles
from dumpscope.formats.mindspore.structure import read_structure
from dumpscope.formats.records import CONSTANT_ITERATION, Folder, Layout, Problem, Structure
from dumpscope.model.tensors import INIT_ITERATION
from dumpscope.storage.files import Files, join

_RANK = re.compile(r"rank_([0-9]+)")
_SIDE_FOLDERS = {*GRAPH_FOLDERS, DEBUG_FILES, ".dump_metadata"}
_NAMED_STEPS = {"init": INIT_ITERATION, "constants": CONSTANT_ITERATION}
_NO_STEP = "it holds no step, though other ranks do, so its process probably died; copy its steps in, or remove it"
_UNSIGNED_INIT = 2**32 - 1


class MindSpore(StepFiles):
    name = "mindspore"
    looks_for = "rank_N/NET/GRAPH/STEP/ (MindSpore 1.3 and later)"

    def recognises(self, files: Files, path: str) -> bool:
        walk = Walk(files)
        return any(_is_rank(walk, rank) for _, rank in list(walk.numbered(path, _RANK))[:FEW])

    def layout(self, files: Files) -> Layout:
        walk = Walk(files)
        ranks = list(walk.numbered("", _RANK))
        for rank, path in ranks:
            walk.layout.folders += _with_overflow_records(walk, rank, path, list(_steps(walk, rank, path)))
        if started := {folder.rank for folder in walk.layout.folders}:
            refused = {problem.file for problem in walk.layout.problems}
            walk.layout.problems += [
                Problem(path, _NO_STEP, incomplete=True, step=(None, rank))
                for rank, path in ranks
                if rank not in started and path not in refused
            ]
        return walk.layout

    def structure(self, files: Files, paths: tuple[str, ...]) -> Structure:
        return read_structure(files, paths)


def _is_rank(walk: Walk, path: str) -> bool:
    """A run that has only started counts, and so does one that may not be listed: indexing then says why."""

    def is_empty(folder: str) -> bool:
        return not visible(walk.subfolders(folder)) and not visible(walk.file_names(folder))

    def is_graph(folder: str) -> bool:
        return is_empty(folder) or any(is_number(name) or name in _NAMED_STEPS for name in walk.subfolders(folder))

    def is_net(folder: str) -> bool:
        return is_empty(folder) or any(is_graph(graph) for _, graph in list(walk.numbered(folder))[:FEW])

    if is_empty(path) or _SIDE_FOLDERS.intersection(walk.subfolders(path)):
        return True
    nets = [join(path, name) for name in visible(walk.subfolders(path))[:FEW]]
    return any(is_net(net) and not is_empty(net) for net in nets) or (len(nets) == 1 and is_empty(nets[0]))


def _steps(walk: Walk, rank: int, rank_path: str) -> Iterator[Folder]:
    structure = graph_paths(walk, rank_path)
    for net in visible(walk.subfolders(rank_path)):
        if net in _SIDE_FOLDERS:
            continue
        for graph, graph_path in walk.numbered(join(rank_path, net)):
            for step, path in walk.numbered(graph_path):
                yield Folder(path, INIT_ITERATION if step == _UNSIGNED_INIT else step, rank, net, graph, structure)
            for name in visible(walk.subfolders(graph_path)):
                if name in _NAMED_STEPS:
                    yield Folder(join(graph_path, name), _NAMED_STEPS[name], rank, net, graph, structure)
                elif not is_number(name):
                    reason = (
                        "its name is not a step's number, so it was not read; rename it, or move it out of the dump"
                    )
                    walk.refuse(join(graph_path, name), reason)


def _with_overflow_records(walk: Walk, rank: int, rank_path: str, steps: list[Folder]) -> list[Folder]:
    """Adds the folders of `debug_files`. A record can blame any graph of its step, so those rest on each other."""
    if DEBUG_FILES not in walk.subfolders(rank_path):
        return steps
    by_step: dict[int | None, list[Folder]] = defaultdict(list)
    for folder in steps:
        by_step[folder.iteration].append(folder)
    for step, path in walk.numbered(join(rank_path, DEBUG_FILES)):
        group = by_step[step]
        group.append(group[0]._replace(path=path) if group else Folder(path, step, rank))
        paths = [folder.path for folder in group]
        group[:] = [folder._replace(side_files=tuple(p for p in paths if p != folder.path)) for folder in group]
    return [folder for group in by_step.values() for folder in group]

"""The layouts of MindSpore 1.3 and later: `rank_{r}/{net}/{graph}/{step}/`, and `rank_{r}/{time}/step_{n}/` at O2."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import islice

from dumpscope.formats.mindspore.ascend_layout import folders_under_times, holds_operators
from dumpscope.formats.mindspore.file_names import is_number
from dumpscope.formats.mindspore.folder_walk import SAMPLED_FOLDERS, TIME, FolderWalker, visible
from dumpscope.formats.mindspore.graph_files import GRAPH_FOLDERS, graph_paths
from dumpscope.formats.mindspore.overflow_records import DEBUG_FILES
from dumpscope.formats.mindspore.step_files import StepFiles
from dumpscope.formats.records import CONSTANT_ITERATION, Folder, Layout, Problem
from dumpscope.model.tensors import INIT_ITERATION
from dumpscope.storage.files import Files, join

_RANK = re.compile(r"rank_([0-9]+)")
_STEP = re.compile(r"step_([0-9]+)")
_SIDE_FOLDERS = {*GRAPH_FOLDERS, DEBUG_FILES, ".dump_metadata"}
_NAMED_STEPS = {"init": INIT_ITERATION, "constants": CONSTANT_ITERATION}
_NO_STEP = "it holds no step, though other ranks do, so its process probably died; copy its steps in, or remove it"
_UNSIGNED_INIT = 2**32 - 1


class MindSpore(StepFiles):
    """The format of MindSpore 1.3 and later."""

    name = "mindspore"
    looks_for = "rank_N/NET/GRAPH/STEP/ or rank_N/TIME/step_N/ (MindSpore 1.3 and later)"

    def recognises(self, files: Files, path: str) -> bool:
        walker = FolderWalker(files)
        return any(_is_rank(walker, rank) for _, rank in list(walker.numbered(path, _RANK))[:SAMPLED_FOLDERS])

    def layout(self, files: Files) -> Layout:
        walker = FolderWalker(files)
        ranks = list(walker.numbered("", _RANK))
        for rank, path in ranks:
            steps = [*_steps(walker, rank, path), *walker.of_latest_runs(path, partial(_steps_under, walker, rank))]
            walker.layout.folders += _with_overflow_records(walker, rank, path, steps)
        if started := {folder.rank for folder in walker.layout.folders}:
            refused = {problem.file for problem in walker.layout.problems}
            walker.layout.problems += [
                Problem(path, _NO_STEP, incomplete=True, step=(None, rank))
                for rank, path in ranks
                if rank not in started and path not in refused
            ]
        return walker.layout


def _is_rank(walker: FolderWalker, path: str) -> bool:
    """True for a rank's folder, even if the run has only started, or if it cannot be listed: indexing says why."""

    def is_empty(folder: str) -> bool:
        return not visible(walker.subfolders(folder)) and not visible(walker.file_names(folder))

    def is_graph(folder: str) -> bool:
        return is_empty(folder) or any(is_number(name) or name in _NAMED_STEPS for name in walker.subfolders(folder))

    def is_net(folder: str) -> bool:
        return is_empty(folder) or any(is_graph(graph) for _, graph in list(walker.numbered(folder))[:SAMPLED_FOLDERS])

    if is_empty(path) or _SIDE_FOLDERS.intersection(walker.subfolders(path)):
        return True
    steps = (step for _, time in walker.numbered(path, TIME) for step in _steps_under(walker, 0, time))
    for step in islice(steps, SAMPLED_FOLDERS):
        if is_empty(step.path) or holds_operators(walker, step.path):
            return True
    nets = [join(path, name) for name in visible(walker.subfolders(path))[:SAMPLED_FOLDERS]]
    return any(is_net(net) and not is_empty(net) for net in nets) or (len(nets) == 1 and is_empty(nets[0]))


def _steps(walker: FolderWalker, rank: int, rank_path: str) -> Iterator[Folder]:
    structure = graph_paths(walker, rank_path)
    for net in visible(walker.subfolders(rank_path)):
        if net in _SIDE_FOLDERS:
            continue
        for graph, graph_path in walker.numbered(join(rank_path, net)):
            for step, path in walker.numbered(graph_path):
                yield Folder(path, INIT_ITERATION if step == _UNSIGNED_INIT else step, rank, net, graph, structure)
            for name in visible(walker.subfolders(graph_path)):
                if name in _NAMED_STEPS:
                    yield Folder(join(graph_path, name), _NAMED_STEPS[name], rank, net, graph, structure)
                elif not is_number(name):
                    reason = (
                        "its name is not a step's number, so it was not read; rename it, or move it out of the dump"
                    )
                    walker.refuse(join(graph_path, name), reason)


def _steps_under(walker: FolderWalker, rank: int, time: str) -> Iterator[Folder]:
    """What msprobe writes for a whole graph. It leaves an operator that has no model in the runtime's own folders."""
    for step, path in walker.numbered(time, _STEP):
        inner = [folder._replace(rank=rank, net="", graph=0) for folder in folders_under_times(walker, path, step)]
        if walker.file_names(path) or not inner:
            yield Folder(path, step, rank)
        yield from inner


def _with_overflow_records(walker: FolderWalker, rank: int, rank_path: str, steps: list[Folder]) -> list[Folder]:
    """Adds the folders of `debug_files`.

    A record can blame any graph of its step, so each folder of the step lists the others as side files.
    """
    if DEBUG_FILES not in walker.subfolders(rank_path):
        return steps
    by_step: dict[int | None, list[Folder]] = defaultdict(list)
    for folder in steps:
        by_step[folder.iteration].append(folder)
    for step, path in walker.numbered(join(rank_path, DEBUG_FILES)):
        group = by_step[step]
        group.append(group[0]._replace(path=path) if group else Folder(path, step, rank))
        paths = [folder.path for folder in group]
        by_step[step] = [folder._replace(side_files=tuple(p for p in paths if p != folder.path)) for folder in group]
    return [folder for group in by_step.values() for folder in group]

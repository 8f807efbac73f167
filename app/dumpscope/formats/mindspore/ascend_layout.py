"""The layouts that Ascend's own runtime writes: ACL, GE, msprobe's kernel dump, and MindSpore 1.2 async."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from dumpscope.formats.mindspore.csv_files import MAPPING
from dumpscope.formats.mindspore.file_names import is_number, is_numbered, names_operator
from dumpscope.formats.mindspore.folder_walk import SAMPLED_FOLDERS, TIME, FolderWalker, own_name, visible
from dumpscope.formats.mindspore.graph_files import graph_paths
from dumpscope.formats.mindspore.overflow_records import is_record
from dumpscope.formats.mindspore.statistic_csv import STATISTICS
from dumpscope.formats.mindspore.step_files import StepFiles
from dumpscope.formats.records import Folder, Layout, Problem
from dumpscope.storage.files import Files, join

_SMALL_NUMBER = re.compile(r"([0-9]{1,13})")
_STEP = re.compile(r"(?:step)?([0-9]{1,13})")
_DEVICE = re.compile(r"(?:device_)?([0-9]{1,13})")
_NET_GRAPH = re.compile(r"(.+)_graph_[0-9]+")
_NO_KERNEL = "the step was begun and holds no kernel: the job was killed, or the listed API never ran; record it again"


class Ascend(StepFiles):
    """The format of the dumps that Ascend's runtime writes."""

    name = "ascend"
    looks_for = "[[step]N/]TIME/DEVICE/ (Ascend ACL and GE) or DEVICE/NET_graph_N/ (MindSpore 1.2 async)"

    def recognises(self, files: Files, path: str) -> bool:
        walker = FolderWalker(files)

        def sample(folder: str, pattern: re.Pattern[str]) -> list[str]:
            return [found for _, found in list(walker.numbered(folder, pattern))[:SAMPLED_FOLDERS]]

        def has_devices(folder: str) -> bool:
            return any(
                _is_device(walker, device) for time in sample(folder, TIME) for device in sample(time, _SMALL_NUMBER)
            )

        # One step of an ACL dump looks like a whole GE dump.
        is_root = str(PurePath(files.place.path, path)) in files.place.roots
        is_step = not is_root and (is_number(name := own_name(files, path)) or _STEP.fullmatch(name))
        return (
            (not is_step and has_devices(path))
            or any(has_devices(step) for step in sample(path, _STEP))
            or any(_NET_GRAPH.fullmatch(name) for device in sample(path, _DEVICE) for name in walker.subfolders(device))
        )

    def layout(self, files: Files) -> Layout:
        walker = FolderWalker(files)
        own_step = _STEP.fullmatch(name) if (name := own_name(files, "")).startswith("step") else None
        for folder in folders_under_times(walker, "", None):
            # One step of a kernel dump, given by itself, keeps its number.
            if own_step and folder.path.count("/") == 1:
                folder = folder._replace(iteration=int(own_step[1]))
            walker.layout.folders.append(folder)
        for step, path in walker.numbered("", _STEP):
            walker.layout.folders += (found := list(folders_under_times(walker, path, step)))
            if not found and not is_number(path):  # a bare number may be a device
                walker.layout.problems.append(Problem(path, _NO_KERNEL, incomplete=True, step=(step, None)))
        for device, path in walker.numbered("", _DEVICE):
            structure = graph_paths(walker, path)
            for name in walker.subfolders(path):
                if match := _NET_GRAPH.fullmatch(name):
                    folders = _iterations(walker, join(path, name), None, device, match[1])
                    walker.layout.folders += (folder._replace(structure=structure) for folder in folders)
        return walker.layout


def holds_operators(walker: FolderWalker, path: str) -> bool:
    """Whether a folder has a file that is named as Ascend's dumps name theirs."""
    names = visible(walker.file_names(path))
    if STATISTICS in names or (MAPPING in names and any(map(is_numbered, names))):
        return True
    return any(name.count(".") >= 4 and (is_record(name) or names_operator(name)) for name in names)


def _is_device(walker: FolderWalker, path: str) -> bool:
    """Other tools name a run's folder after its time too, so look for what only a device's folder holds."""
    if holds_operators(walker, path):
        return True
    models = [path, *(join(path, name) for name in walker.subfolders(path)[:SAMPLED_FOLDERS])]
    return any(
        any(walker.numbered(graph)) for model in models for _, graph in list(walker.numbered(model))[:SAMPLED_FOLDERS]
    )


def folders_under_times(walker: FolderWalker, path: str, step: int | None) -> Iterator[Folder]:
    """Within one step's folder, each `TIME` is a further call. Above the steps, it is a run."""
    if step is None:
        yield from walker.of_latest_runs(path, lambda time: _folders_under(walker, time, None))
    else:
        yield from (each for _, time in walker.numbered(path, TIME) for each in _folders_under(walker, time, step))


def _folders_under(walker: FolderWalker, time: str, step: int | None) -> Iterator[Folder]:
    for device, device_path in walker.numbered(time):
        if walker.file_names(device_path) or step is not None:
            yield Folder(device_path, step or 0, device)
        yield from _iterations(walker, device_path, step, device, "")
        for model in visible(walker.subfolders(device_path)):
            if not is_number(model):
                yield from _iterations(walker, join(device_path, model), step, device, model)


def _iterations(walker: FolderWalker, path: str, step: int | None, device: int, net: str) -> Iterator[Folder]:
    """Yields the `{graph}/{iteration}/` folders. Under an ACL step the inner number only counts a model's runs."""
    for graph, graph_path in walker.numbered(path):
        for iteration, folder in walker.numbered(graph_path):
            yield Folder(folder, iteration if step is None else step, device, net, graph)

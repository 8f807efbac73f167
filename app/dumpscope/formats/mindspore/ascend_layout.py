"""The layouts that Ascend's own runtime writes: ACL, GE, and the async dump of MindSpore 1.2."""

import re
from collections.abc import Iterator
from pathlib import PurePath

from dumpscope.formats.mindspore.file_names import is_number
from dumpscope.formats.mindspore.folder_walk import SAMPLED_FOLDERS, FolderWalker, own_name, visible
from dumpscope.formats.mindspore.graph_files import graph_paths
from dumpscope.formats.mindspore.step_files import StepFiles
from dumpscope.formats.mindspore.structure import read_structure
from dumpscope.formats.records import Folder, Layout, Structure
from dumpscope.storage.files import Files, join

_TIME = re.compile(r"(20[0-9]{12})")
_SMALL_NUMBER = re.compile(r"([0-9]{1,13})")
_DEVICE = re.compile(r"(?:device_)?([0-9]{1,13})")
_NET_GRAPH = re.compile(r"(.+)_graph_[0-9]+")


class Ascend(StepFiles):
    """The format of the dumps that Ascend's runtime writes."""

    name = "ascend"
    looks_for = "[STEP/]TIME/DEVICE/ (Ascend ACL and GE) or DEVICE/NET_graph_N/ (MindSpore 1.2 async)"

    def recognises(self, files: Files, path: str) -> bool:
        walker = FolderWalker(files)

        def sample(folder: str, pattern: re.Pattern[str]) -> list[str]:
            return [found for _, found in list(walker.numbered(folder, pattern))[:SAMPLED_FOLDERS]]

        def has_devices(folder: str) -> bool:
            return any(
                _is_device(walker, device) for time in sample(folder, _TIME) for device in sample(time, _SMALL_NUMBER)
            )

        # One step of an ACL dump looks like a whole GE dump.
        is_step = is_number(own_name(files, path)) and str(PurePath(files.place.path, path)) not in files.place.roots
        return (
            (not is_step and has_devices(path))
            or any(has_devices(step) for step in sample(path, _SMALL_NUMBER))
            or any(_NET_GRAPH.fullmatch(name) for device in sample(path, _DEVICE) for name in walker.subfolders(device))
        )

    def layout(self, files: Files) -> Layout:
        walker = FolderWalker(files)
        walker.layout.folders += _folders_under_times(walker, "", None)
        for step, path in walker.numbered("", _SMALL_NUMBER):
            walker.layout.folders += _folders_under_times(walker, path, step)
        for device, path in walker.numbered("", _DEVICE):
            structure = graph_paths(walker, path)
            for name in walker.subfolders(path):
                if match := _NET_GRAPH.fullmatch(name):
                    folders = _iterations(walker, join(path, name), None, device, match[1])
                    walker.layout.folders += (folder._replace(structure=structure) for folder in folders)
        return walker.layout

    def structure(self, files: Files, paths: tuple[str, ...]) -> Structure:
        return read_structure(files, paths)


def _is_device(walker: FolderWalker, path: str) -> bool:
    """Other tools name a run's folder after its time too, so look for what only a device's folder holds."""
    names = visible(walker.file_names(path))
    if any(name == "statistic.csv" or (name.count(".") >= 4 and is_number(name.split(".")[3])) for name in names):
        return True
    models = [path, *(join(path, name) for name in walker.subfolders(path)[:SAMPLED_FOLDERS])]
    return any(
        any(walker.numbered(graph)) for model in models for _, graph in list(walker.numbered(model))[:SAMPLED_FOLDERS]
    )


def _folders_under_times(walker: FolderWalker, path: str, step: int | None) -> Iterator[Folder]:
    for _, time in walker.numbered(path, _TIME):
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

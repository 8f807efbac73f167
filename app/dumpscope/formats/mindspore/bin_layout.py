"""The layout of MindSpore 1.1 and 1.2: `{net}/device_{d}/iteration_{n}/*.bin`, raw values described by their names."""

import re
from collections.abc import Sequence

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.mindspore.file_names import IO, PARAMETER, dtype_named, layout_named, op_type_of, storable
from dumpscope.formats.mindspore.folder_walk import SAMPLED_FOLDERS, FolderWalker, own_name, visible
from dumpscope.formats.mindspore.graph_files import graph_paths
from dumpscope.formats.mindspore.roles import role_by_name
from dumpscope.formats.mindspore.structure import read_structure
from dumpscope.formats.records import Folder, FolderContents, Layout, Problem, Structure, TensorRecord
from dumpscope.formats.shapes import checked_shape
from dumpscope.storage.files import Entry, Files, join
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Encoding

_DEVICE = re.compile(r"device_([0-9]+)")
_ITERATION = re.compile(r"iteration_([0-9]+)")
_BIN = re.compile(r"(.+)_(input|output)_(\d{1,9})_shape((?:_\d+)*)_([A-Za-z]+\d*)_(\w+)\.bin", re.ASCII)


class MindSporeBin:
    """The format of MindSpore 1.1 and 1.2, with one `.bin` file for each tensor."""

    name = "mindspore-bin"
    looks_for = "NET/device_N/iteration_N/*.bin (MindSpore 1.1 and 1.2)"
    how_to_record_values = "a dump of this kind always holds them"

    def recognises(self, files: Files, path: str) -> bool:
        walker = FolderWalker(files)
        # A folder that holds other things besides nets is not a dump itself; each net in it is one.
        below = visible(walker.subfolders(path))[:SAMPLED_FOLDERS]
        return _is_net(walker, path) or (bool(below) and all(_is_net(walker, join(path, name)) for name in below))

    def layout(self, files: Files) -> Layout:
        walker = FolderWalker(files)
        nets = {"": own_name(files, "")}
        if not any(walker.numbered("", _DEVICE)) and not any(walker.numbered("", _ITERATION)):
            nets = {name: name for name in visible(walker.subfolders(""))}
        for net_path, net in nets.items():
            for device, device_path in [(0, net_path), *walker.numbered(net_path, _DEVICE)]:
                structure = graph_paths(walker, device_path)
                for iteration, path in walker.numbered(device_path, _ITERATION):
                    walker.layout.folders.append(Folder(path, iteration, device, net, structure=structure))
        walker.layout.problems = list(dict.fromkeys(walker.layout.problems))
        return walker.layout

    def reads(self, name: str) -> bool:
        return name.endswith(".bin") and not name.startswith(".")

    def parses_whole(self, name: str) -> bool:
        return False

    def is_side_file(self, name: str) -> bool:
        return False

    def read(self, files: Files, folder: Folder, entries: Sequence[Entry], opaque_dtype: str | None) -> FolderContents:
        contents = FolderContents()
        for entry in entries:
            if self.reads(entry.name):
                try:
                    contents.tensors.append(_record(folder, entry))
                except Unreadable as error:
                    contents.problems.append(Problem.from_error(join(folder.path, entry.name), error, entry.name))
        return contents

    def structure(self, files: Files, paths: tuple[str, ...]) -> Structure:
        """The files do not say which graph wrote them, so all nodes count as graph 0's."""
        structure = read_structure(files, paths)
        nodes = {node.name: node._replace(graph=0, labels=()) for node in reversed(structure.nodes)}
        return Structure(list(reversed(nodes.values())), structure.problems)


def _is_net(walker: FolderWalker, path: str) -> bool:
    if _DEVICE.fullmatch(own_name(walker.files, path)):
        return False
    devices = [device for _, device in walker.numbered(path, _DEVICE)][:SAMPLED_FOLDERS]
    for holder in path, *devices:
        for _, iteration in list(walker.numbered(holder, _ITERATION))[:SAMPLED_FOLDERS]:
            if any(_BIN.fullmatch(name) for name in walker.file_names(iteration)):
                return True
    # A run that has saved only its graphs so far. An async run keeps its tensors in `{net}_graph_{g}`.
    return any(
        graph_paths(walker, device) and not any("_graph_" in name for name in walker.subfolders(device))
        for device in devices
    )


def _record(folder: Folder, entry: Entry) -> TensorRecord:
    match = _BIN.fullmatch(entry.name)
    if not match:
        raise Unreadable(
            "its name is not NAME_input|output_SLOT_shape_LENGTHS_TYPE_FORMAT.bin; "
            "restore the name that MindSpore gave it, or move it out of the dump"
        )
    spelt, io, slot, lengths, type_name, memory_format = match.groups()
    if (dtype := dtype_named(type_name)) not in DTYPES:
        raise Unreadable(f"its type {type_name} is not supported; cast the tensor before dumping it")
    shape = () if lengths == "_0" else checked_shape(tuple(map(storable, lengths.split("_")[1:])))
    encoding = Encoding(dtype, shape, layout_named(memory_format))
    if entry.size != encoding.nbytes:
        sizes = f"its name claims {encoding.nbytes:,} bytes and it has {entry.size:,}"
        if entry.size < encoding.nbytes:
            raise Incomplete(f"{sizes}; its writer was probably stopped")
        raise Unreadable(f"{sizes}, so its type or shape is wrong; dump it again")
    full_name = spelt.replace("--", "/")
    op_type = op_type_of(full_name)
    label, op_type = (full_name, op_type) if op_type else (spelt, PARAMETER)
    return TensorRecord(
        source=entry.name,
        part="",
        label=label,
        op_type=op_type,
        role=role_by_name(op_type, label),
        io=IO[io],
        slot=slot,
        iteration=folder.iteration or 0,
        rank=folder.rank or 0,
        position=None,
        timestamp=None,
        encoding=encoding,
        offset=0,
        stamp=entry.stamp,
    )

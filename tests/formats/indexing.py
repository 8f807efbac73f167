"""Drives a format as the indexer does, and reads values back."""

from dataclasses import dataclass, field

from dumpscope.formats.detection import FORMATS
from dumpscope.formats.packed_structures import unpack, unpack_arguments
from dumpscope.formats.records import Folder, NodeRecord, TensorRecord
from dumpscope.formats.statistics_tables import to_records
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files, join
from dumpscope.tensors.encoding import TensorLocation
from dumpscope.tensors.reader import Reader, whole


def place_of(path, root=None):
    return Place((str((root or path).resolve()),), str(path.resolve()))


def files_at(path):
    return Files(place_of(path))


@dataclass
class Found:
    folder: Folder
    record: TensorRecord
    node: NodeRecord | None
    top: object

    def __getattr__(self, name):
        return getattr(self.record, name)

    @property
    def name(self):
        return self.node.name if self.node else self.record.label

    @property
    def path(self):
        return join(self.folder.path, self.file or self.source)

    def values(self):
        location = TensorLocation(self.path, self.offset, self.stamp, self.encoding)
        with files_at(self.top) as files, Reader(files, location) as reader:
            return reader.read(whole(self.encoding.shape))


@dataclass
class Index:
    tensors: list = field(default_factory=list)
    nodes: list = field(default_factory=list)
    problems: list = field(default_factory=list)

    def node(self, ending):
        return next(node for node in self.nodes if node.name.endswith(ending))

    def named(self, name):
        return {node.name: node for node in self.nodes}[name]


def with_side_names(layout, folder, entries):
    return folder._replace(side_names=tuple(entry.name for entry in entries if layout.is_side_file(entry.name)))


def index(path, format_name="mindspore", opaque_dtype=None, batch=2000):
    layout = FORMATS[format_name]
    result, lookups = Index(), {}
    with files_at(path) as files:
        walked = layout.layout(files)
        result.problems += walked.problems
        for folder in walked.folders:
            if folder.structure not in lookups:
                structure = layout.structure(files, folder.structure)
                result.nodes += structure.nodes
                result.problems += structure.problems
                by_label = {(node.graph, label): node for node in structure.nodes for label in node.labels}
                lookups[folder.structure] = {(node.graph, node.name): node for node in structure.nodes} | by_label
            entries = sorted(files.listing(folder.path).files)
            folder = with_side_names(layout, folder, entries)
            for start in range(0, len(entries), batch):
                contents = layout.read(files, folder, entries[start : start + batch], opaque_dtype)
                result.problems += contents.problems
                if contents.structure:
                    arguments = unpack_arguments(contents.arguments)
                    own = [
                        node._replace(arguments=tuple(map(tuple, arguments.get(node.name, ()))))
                        for node in unpack(contents.structure.data).nodes
                    ]
                    result.nodes += own
                    result.problems += contents.structure.problems
                    lookups[folder.structure] = {(node.graph, node.name): node for node in own}
                if contents.table:
                    contents.tensors = to_records(contents.table, folder)
                for record in contents.tensors:
                    node = lookups[folder.structure].get((folder.graph, record.label))
                    result.tensors.append(Found(folder, record, node, path))
    return result

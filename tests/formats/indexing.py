"""Runs a format over a directory as the indexer does, and reads the values that it points at."""

from dataclasses import dataclass, field

from dumpscope.formats.detection import FORMATS
from dumpscope.tensors.files import Files, Place, join
from dumpscope.tensors.reading import Reader, whole
from dumpscope.tensors.storage import Storage


def place_of(path, root=None):
    return Place((str((root or path).resolve()),), str(path.resolve()))


@dataclass
class Indexed:
    place: Place
    tensors: list = field(default_factory=list)
    problems: list = field(default_factory=list)
    nodes: dict = field(default_factory=dict)
    paths: dict = field(default_factory=dict)

    def values(self, tensor):
        storage = Storage(self.paths[tensor], tensor.offset, tensor.stamp, tensor.encoding)
        with Files(self.place) as files, Reader(files, storage) as reader:
            return reader.read(whole(tensor.encoding.shape))


def index(path, format_name, opaque_dtype=None, batch=1000):
    format, found = FORMATS[format_name], Indexed(place_of(path))
    with Files(found.place) as files:
        layout = format.layout(files)
        found.problems += layout.problems
        for folder in layout.folders:
            wiring = format.wiring(files, folder.wiring)
            found.problems += wiring.problems
            found.nodes |= {node.name: node for node in wiring.nodes}
            entries = files.listing(folder.path).files
            for start in range(0, len(entries), batch):
                findings = format.read(files, folder, entries[start : start + batch], opaque_dtype)
                found.tensors += findings.tensors
                found.problems += findings.problems
                found.paths |= {tensor: join(folder.path, tensor.file or tensor.source) for tensor in findings.tensors}
    return found

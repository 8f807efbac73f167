"""The tensors of a plain folder's files, and their names."""

import re

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.contents import Contents, refusals_in_brief
from dumpscope.formats.containers.npz import read_npz
from dumpscope.formats.containers.pt import read_pt
from dumpscope.formats.containers.safetensors import read_safetensors
from dumpscope.formats.npy import read_header
from dumpscope.formats.plain import names
from dumpscope.formats.plain.names import Reading
from dumpscope.formats.records import CONSTANT_ITERATION, Folder, Problem, TensorRecord
from dumpscope.model.tensors import Role
from dumpscope.tensors.dtypes import is_float
from dumpscope.tensors.files import Entry, Files, join
from dumpscope.tensors.storage import Encoding

# A trainer's random state is no tensor of the model, and its other .bin files are pickled settings.
_CONTAINER = re.compile(r"(?!rng_state).*\.(npz|safetensors|pt|pth)|.*(pytorch|adapter)_model.*\.bin", re.I | re.S)
_NPY = (".npy", ".NPY")
_UNNAMED = "tensor"


def is_container(name: str) -> bool:
    return not name.endswith(_NPY) and name[0] != "." and _CONTAINER.fullmatch(name) is not None


def is_tensor_file(name: str) -> bool:
    """Hidden files are a copy in progress, or the metadata that macOS leaves beside each file."""
    return name[0] != "." and (name.endswith(_NPY) or is_container(name))


def series_of(folder: Reading, name: str) -> str:
    """What a container's path shares with its shards, and with its like in other iterations and ranks."""
    stem, _, extension = name.rpartition(".")
    return f"{folder.then(names.without_shard(stem)).name}.{extension.lower()}"


class FolderReader:
    def __init__(self, files: Files, folder: Folder, opaque_dtype: str | None) -> None:
        self._files = files
        self._folder = folder
        self._reading = names.read_folder(folder.path)
        self._opaque_dtype = names.dtype_named(folder.path) or opaque_dtype
        self._unnumbered = CONSTANT_ITERATION if folder.iteration is None else folder.iteration

    def read(self, entry: Entry) -> tuple[list[TensorRecord], Problem | None]:
        path = join(self._folder.path, entry.name)
        try:
            if entry.name.endswith(_NPY):
                return [self._array(entry, path)], None
            return self._container(entry, path)
        except Unreadable as error:
            return [], Problem.from_error(path, error, entry.name)

    def _array(self, entry: Entry, path: str) -> TensorRecord:
        stem = entry.name[:-4]
        reading = self._reading.then(stem)
        encoding, offset = read_header(self._files, path, entry.size, names.dtype_named(stem) or self._opaque_dtype)
        role = names.role_named(reading.name) or "activation"
        return self._record(entry, "", reading.name or _UNNAMED, role, reading, encoding, offset)

    def _container(self, entry: Entry, path: str) -> tuple[list[TensorRecord], Problem | None]:
        stem, _, extension = entry.name.rpartition(".")
        reading = self._reading.then(names.without_shard(stem))
        contents = self._contents(entry, path, extension.lower())
        scope = "" if series_of(self._reading, entry.name) in self._folder.side_files else reading.name or extension
        checkpoint = extension.lower() != "npz" or names.names_checkpoint(path)
        records = []
        for key, encoding, offset in contents.members:
            if key:
                label, role = join(scope, key), names.role_of_key(reading.name, key, checkpoint=checkpoint)
                if role == "weight" and not is_float(encoding.dtype) and names.role_named(key) != "weight":
                    role = "activation"  # counters and indices are saved with a model, but not trained
            else:
                label, role = reading.name or _UNNAMED, names.role_named(reading.name) or "activation"
            records.append(self._record(entry, key, label, role, reading, encoding, offset))
        return records, Problem(path, refusals_in_brief(contents.refused), entry.name) if contents.refused else None

    def _contents(self, entry: Entry, path: str, extension: str) -> Contents:
        if extension == "safetensors":
            return read_safetensors(self._files, path, entry.size)
        if extension == "npz":
            of_file = names.dtype_named(entry.name) or self._opaque_dtype
            return read_npz(self._files, path, lambda key: names.dtype_named(key) or of_file)
        return read_pt(self._files, path)

    def _record(
        self, entry: Entry, part: str, label: str, role: Role, reading: Reading, encoding: Encoding, offset: int
    ) -> TensorRecord:
        iteration = self._unnumbered if reading.iteration is None else reading.iteration
        rank = reading.rank or 0
        return TensorRecord(
            entry.name, part, label, "", role, "output", "0", iteration, rank, None, None, encoding, offset, entry.stamp
        )

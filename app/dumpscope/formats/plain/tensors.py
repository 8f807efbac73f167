"""The tensors of a plain folder's files, and their names."""

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.contents import Contents, refusals_in_brief
from dumpscope.formats.containers.npz import read_npz
from dumpscope.formats.containers.pt import read_pt, starts_as_zip
from dumpscope.formats.containers.safetensors import read_safetensors
from dumpscope.formats.npy import read_header
from dumpscope.formats.plain import names
from dumpscope.formats.plain.file_kinds import NPY, is_container, stem_and_extension
from dumpscope.formats.plain.names import Reading
from dumpscope.formats.records import CONSTANT_ITERATION, Folder, Problem, TensorRecord
from dumpscope.model.tensors import Role
from dumpscope.model.tuples import from_values
from dumpscope.storage.files import Entry, Files, join
from dumpscope.tensors.dtypes import is_float
from dumpscope.tensors.encoding import Encoding

_UNNAMED = "tensor"


def read_file_name(folder: Reading, name: str) -> Reading:
    if name.endswith(NPY):
        return folder.then(name[:-4])
    return folder.then_container(stem_and_extension(name)[0])


def series_of(reading: Reading, name: str) -> str:
    """What a container's path shares with its shards, and with its like in other iterations and ranks."""
    return f"{reading.name}.{stem_and_extension(name)[1].removesuffix('.tar')}"


class FolderReader:
    def __init__(self, files: Files, folder: Folder, opaque_dtype: str | None, heads: dict[str, bytes | None]) -> None:
        self._files = files
        self._heads = heads
        self._folder = folder
        self._reading = names.read_folder(folder.path)
        self._opaque_dtype = names.dtype_named(folder.path) or opaque_dtype
        self._unnumbered = CONSTANT_ITERATION if folder.iteration is None else folder.iteration

    def read(self, entry: Entry) -> tuple[list[TensorRecord], Problem | None]:
        path = join(self._folder.path, entry.name)
        reading = None
        try:
            reading = read_file_name(self._reading, entry.name)
            if entry.name.endswith(NPY):
                return [self._array(entry, path, reading)], None
            if not is_container(entry.name) and not starts_as_zip(self._files, path):
                return [], None
            return self._container(entry, path, reading)
        except Unreadable as error:
            return [], Problem.from_error(path, error, entry.name)._replace(step=reading and self._step(reading))

    def _step(self, reading: Reading) -> tuple[int, int] | None:
        iteration = self._folder.iteration if reading.iteration is None else reading.iteration
        return None if iteration is None else (iteration, reading.rank or 0)

    def _array(self, entry: Entry, path: str, reading: Reading) -> TensorRecord:
        opaque_dtype = names.dtype_named(entry.name[:-4]) or self._opaque_dtype
        encoding, offset = read_header(self._files, path, entry.size, opaque_dtype, self._heads.get(entry.name))
        role = names.role_named(reading.name) or "activation"
        return self._record(entry, "", reading.name or _UNNAMED, role, reading, encoding, offset)

    def _container(self, entry: Entry, path: str, reading: Reading) -> tuple[list[TensorRecord], Problem | None]:
        extension = stem_and_extension(entry.name)[1]
        contents = self._contents(entry, path, extension)
        scope = "" if series_of(reading, entry.name) in self._folder.side_files else reading.name or extension
        checkpoint = extension != "npz" or names.names_checkpoint(path)
        records = []
        for key, encoding, offset in contents.members:
            if key:
                label, role = join(scope, key), names.role_of_key(reading.name, key, checkpoint=checkpoint)
                if role == "weight" and not is_float(encoding.dtype) and names.role_named(key) != "weight":
                    role = "activation"  # counters and indices are saved with a model, but not trained
            else:
                label, role = reading.name or _UNNAMED, names.role_named(reading.name) or "activation"
            records.append(self._record(entry, key, label, role, reading, encoding, offset))
        if not contents.refused:
            return records, None
        return records, Problem(path, refusals_in_brief(contents.refused), entry.name, step=self._step(reading))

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
        return from_values(TensorRecord, (
            entry.name, part, label, "", role, "output", "0", iteration, rank,
            None, None, encoding, offset, entry.stamp, None, None, False,
        ))  # fmt: skip

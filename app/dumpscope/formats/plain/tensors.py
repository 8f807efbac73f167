"""Reads the headers of a plain folder's files, and gives each tensor its name and role."""

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.contents import Contents, refusals_in_brief
from dumpscope.formats.containers.npz import read_npz
from dumpscope.formats.containers.pt import read_pt, starts_as_zip
from dumpscope.formats.containers.safetensors import read_safetensors
from dumpscope.formats.npy import read_header
from dumpscope.formats.plain import names
from dumpscope.formats.plain.file_kinds import NPY, is_container, stem_and_extension
from dumpscope.formats.plain.names import ParsedPath
from dumpscope.formats.records import CONSTANT_ITERATION, Folder, Problem, TensorRecord
from dumpscope.model.tensors import Role
from dumpscope.model.tuples import from_values
from dumpscope.storage.files import Entry, Files, join
from dumpscope.tensors.dtypes import is_float
from dumpscope.tensors.encoding import Encoding

_UNNAMED = "tensor"


def parse_file_name(folder: ParsedPath, name: str) -> ParsedPath:
    if name.endswith(NPY):
        return folder.with_part(name[:-4])
    return folder.with_container(stem_and_extension(name)[0])


def series_of(parsed: ParsedPath, name: str) -> str:
    """The name that a container file shares with its shards, and with the same file in other iterations and ranks."""
    return f"{parsed.name}.{stem_and_extension(name)[1].removesuffix('.tar')}"


class FolderReader:
    """Turns the files of one folder into tensor records."""

    def __init__(self, files: Files, folder: Folder, opaque_dtype: str | None, heads: dict[str, bytes | None]) -> None:
        self._files = files
        self._heads = heads
        self._folder = folder
        self._parsed_folder = names.parse_folder_path(folder.path)
        self._opaque_dtype = names.dtype_named(folder.path) or opaque_dtype
        self._unnumbered = CONSTANT_ITERATION if folder.iteration is None else folder.iteration

    def read(self, entry: Entry) -> tuple[list[TensorRecord], Problem | None]:
        path = join(self._folder.path, entry.name)
        parsed = None
        try:
            parsed = parse_file_name(self._parsed_folder, entry.name)
            if entry.name.endswith(NPY):
                return [self._array(entry, path, parsed)], None
            if not is_container(entry.name) and not starts_as_zip(self._files, path):
                return [], None
            return self._container(entry, path, parsed)
        except Unreadable as error:
            step = None if parsed is None else self._step(parsed)
            return [], Problem.from_error(path, error, entry.name)._replace(step=step)

    def _step(self, parsed: ParsedPath) -> tuple[int, int] | None:
        iteration = self._folder.iteration if parsed.iteration is None else parsed.iteration
        return None if iteration is None else (iteration, parsed.rank or 0)

    def _array(self, entry: Entry, path: str, parsed: ParsedPath) -> TensorRecord:
        opaque_dtype = names.dtype_named(entry.name[:-4]) or self._opaque_dtype
        encoding, offset = read_header(self._files, path, entry.size, opaque_dtype, self._heads.get(entry.name))
        role = names.role_named(parsed.name) or "activation"
        return self._record(entry, "", parsed.name or _UNNAMED, role, parsed, encoding, offset)

    def _container(self, entry: Entry, path: str, parsed: ParsedPath) -> tuple[list[TensorRecord], Problem | None]:
        extension = stem_and_extension(entry.name)[1]
        contents = self._contents(entry, path, extension)
        scope = "" if series_of(parsed, entry.name) in self._folder.side_files else parsed.name or extension
        checkpoint = extension != "npz" or names.names_checkpoint(path)
        records = []
        for key, encoding, offset in contents.members:
            if key:
                label = join(scope, key)
                role = names.role_of_key(parsed.name, key, checkpoint=checkpoint)
                if role == "weight" and not is_float(encoding.dtype) and names.role_named(key) != "weight":
                    role = "activation"  # counters and indices are saved with a model, but not trained
            else:
                label = parsed.name or _UNNAMED
                role = names.role_named(parsed.name) or "activation"
            records.append(self._record(entry, key, label, role, parsed, encoding, offset))
        if not contents.refused:
            return records, None
        return records, Problem(path, refusals_in_brief(contents.refused), entry.name, step=self._step(parsed))

    def _contents(self, entry: Entry, path: str, extension: str) -> Contents:
        if extension == "safetensors":
            return read_safetensors(self._files, path, entry.size)
        if extension == "npz":
            of_file = names.dtype_named(entry.name) or self._opaque_dtype
            return read_npz(self._files, path, lambda key: names.dtype_named(key) or of_file)
        return read_pt(self._files, path)

    def _record(
        self, entry: Entry, part: str, label: str, role: Role, parsed: ParsedPath, encoding: Encoding, offset: int
    ) -> TensorRecord:
        iteration = self._unnumbered if parsed.iteration is None else parsed.iteration
        rank = parsed.rank or 0
        return from_values(TensorRecord, (
            entry.name, part, label, "", role, "output", "0", iteration, rank,
            None, None, encoding, offset, entry.stamp, None, None, False,
        ))  # fmt: skip

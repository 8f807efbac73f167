"""Reads the headers of a plain folder's files, and gives each tensor its name, role and place."""

from contextlib import suppress
from functools import cached_property, partial

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.contents import Contents, Member, refusals_in_brief
from dumpscope.formats.containers.distributed_checkpoint import METADATA, read_distributed_checkpoint
from dumpscope.formats.containers.mindspore_checkpoint import read_mindspore_checkpoint, starts_as_mindspore
from dumpscope.formats.containers.npz import read_npz
from dumpscope.formats.containers.pt import read_pt, starts_as_zip
from dumpscope.formats.containers.safetensors import read_safetensors
from dumpscope.formats.npy import read_header
from dumpscope.formats.plain import names, roles
from dumpscope.formats.plain.file_kinds import NPY, is_container, stem_and_extension
from dumpscope.formats.plain.names import ParsedPath
from dumpscope.formats.plain.naming import Choices, FileName, parse_file_name
from dumpscope.formats.plain.optimizer_names import Model, renamed_keys
from dumpscope.formats.plain.shards import wholes_of
from dumpscope.formats.records import CONSTANT_ITERATION, Folder, Problem, TensorRecord
from dumpscope.model.tensors import Role
from dumpscope.model.tuples import from_values
from dumpscope.storage.files import Entry, Files, join
from dumpscope.tensors.dtypes import is_float
from dumpscope.tensors.encoding import Encoding

_UNNAMED = "tensor"
_PLACES_PER_FILE = 1 << 20
_MOST_MODEL_FILES = 256


class FolderReader:
    """Turns the files of one folder into tensor records."""

    def __init__(self, files: Files, folder: Folder, opaque_dtype: str | None, heads: dict[str, bytes | None]) -> None:
        self._files = files
        self._heads = heads
        self._folder = folder
        self._choices = Choices.of(folder.side_files)
        self._parsed_folder = names.parse_folder_path(folder.path)
        self._opaque_dtype = names.dtype_named(folder.path) or opaque_dtype
        self._unnumbered = CONSTANT_ITERATION if folder.iteration is None else folder.iteration
        self._is_alone = files.only_file is not None
        """A single file's name gives no node, iteration or rank, so that any two files can be compared."""

    def read(self, entry: Entry) -> tuple[list[TensorRecord], Problem | None]:
        path = join(self._folder.path, entry.name)
        parsed = None
        try:
            if entry.name.endswith(NPY):
                stem = entry.name[:-4]
                parsed = ParsedPath(stem) if self._is_alone else self._parsed_folder.with_part(stem)
                return [self._array(entry, path, parsed)], None
            if self._wholes.get(entry.name) == "":
                return [], None
            name = self._name_of(entry.name)
            parsed = name.parsed
            is_known = is_container(entry.name) or entry.name == METADATA or self._is_alone
            if not (is_known or starts_as_zip(self._files, path)):
                return [], None
            return self._container(entry, path, name)
        except Unreadable as error:
            step = None if parsed is None else self._step(parsed)
            return [], Problem.from_error(path, error, entry.name)._replace(step=step)

    @cached_property
    def _names(self) -> list[str]:
        return self._files.names(self._folder.path)[1]

    @cached_property
    def _wholes(self) -> dict[str, str]:
        return wholes_of(self._files, self._folder.path, self._names)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {name: place for place, name in enumerate(self._names)}

    def _name_of(self, file: str) -> FileName:
        if self._is_alone:
            return FileName(ParsedPath(stem_and_extension(file)[0]), file.lower())
        return parse_file_name(self._parsed_folder, file, self._choices.steps_per_epoch, self._wholes)

    def _step(self, parsed: ParsedPath) -> tuple[int, int] | None:
        iteration = self._folder.iteration if parsed.iteration is None else parsed.iteration
        return None if iteration is None else (iteration, parsed.rank or 0)

    def _array(self, entry: Entry, path: str, parsed: ParsedPath) -> TensorRecord:
        opaque_dtype = names.dtype_named(entry.name[:-4]) or self._opaque_dtype
        encoding, offset = read_header(self._files, path, entry.size, opaque_dtype, self._heads.get(entry.name))
        role = roles.role_named(parsed.name) or "activation"
        return self._record(entry, "", self._label_of_file(parsed), role, parsed, encoding, offset)

    def _label_of_file(self, parsed: ParsedPath) -> str:
        return _UNNAMED if self._is_alone else parsed.name or _UNNAMED

    def _container(self, entry: Entry, path: str, name: FileName) -> tuple[list[TensorRecord], Problem | None]:
        parsed, extension, contents = name.parsed, name.series.rpartition(".")[2], self._contents(entry)
        scope = "" if self._is_alone or name.series in self._choices.main_series else parsed.name or extension
        is_guessed = extension == "npz" or roles.are_results([each.key for each in contents.members])
        checkpoint = not is_guessed or names.names_checkpoint(path)
        renamed = renamed_keys(contents, partial(self._model, contents, name))
        first = self._places.get(entry.name, 0) * _PLACES_PER_FILE
        records = []
        for place, (key, encoding, offset) in enumerate(contents.members, first):
            if key:
                label = join(scope, renamed.get(key, key))
                role = (
                    "optimizer_state" if key in renamed else roles.role_of_key(parsed.name, key, checkpoint=checkpoint)
                )
                if role == "weight" and not is_float(encoding.dtype) and roles.role_named(key) != "weight":
                    role = "activation"  # counters and indices are saved with a model, but not trained
            else:
                label = self._label_of_file(parsed)
                role = roles.role_named(parsed.name) or "activation"
            record = self._record(entry, key, label, role, parsed, encoding, offset)
            if encoding.shards:
                record = record._replace(stamp=hash((entry.stamp, *(each.stamp for each in encoding.shards))) % 2**62)
            is_ordered = contents.is_ordered and len(contents.members) > 1 and role != "optimizer_state"
            records.append(record._replace(position=place) if is_ordered else record)
        if not contents.refused:
            return records, None
        waits = entry.name == METADATA  # for the files of other ranks
        return records, Problem(path, refusals_in_brief(contents.refused), entry.name, waits, self._step(parsed))

    def _contents(self, entry: Entry) -> Contents:
        if entry.name == METADATA:
            return read_distributed_checkpoint(self._files, self._folder.path)
        path, extension = join(self._folder.path, entry.name), stem_and_extension(entry.name)[1]
        if extension == "safetensors":
            return read_safetensors(self._files, path, entry.size)
        if extension == "npz":
            of_file = names.dtype_named(entry.name) or self._opaque_dtype
            return read_npz(self._files, path, lambda key: names.dtype_named(key) or of_file)
        if extension == "ckpt" and starts_as_mindspore(self._files, path):
            return read_mindspore_checkpoint(self._files, path, entry)
        return read_pt(self._files, path)

    def _model(self, contents: Contents, own: FileName) -> Model:
        """The weights that an optimizer's state belongs to: in its own file, or else in the model's beside it."""
        beside = [
            each for each in contents.members if not each.key.startswith(tuple(o.prefix for o in contents.optimizers))
        ]
        if weights := [each for each in beside if roles.role_of_key("", each.key, checkpoint=True) == "weight"]:
            tops = {each.key.partition(".")[0] for each in weights}
            is_nested = len(tops) == 1 and all("." in each.key for each in weights)
            return [each._replace(key=each.key.partition(".")[2]) if is_nested else each for each in weights], True
        found: list[Member] = []
        is_ordered = False
        with suppress(Unreadable):
            of_step = [each for each in self._containers if each[1].parsed[1:3] == own.parsed[1:3]]
            models = [(file, name) for file, name in of_step if name.series in self._choices.main_series]
            for file, _ in models if len(models) <= _MOST_MODEL_FILES else ():
                model = self._contents(self._files.entry(join(self._folder.path, file)))
                found, is_ordered = found + model.members, model.is_ordered and len(models) == 1
            return found, is_ordered
        return [], False

    @cached_property
    def _containers(self) -> list[tuple[str, FileName]]:
        return [
            (each, self._name_of(each)) for each in self._names if is_container(each) and self._wholes.get(each) != ""
        ]

    def _record(
        self, entry: Entry, part: str, label: str, role: Role, parsed: ParsedPath, encoding: Encoding, offset: int
    ) -> TensorRecord:
        iteration = self._unnumbered if parsed.iteration is None else parsed.iteration
        rank = parsed.rank or 0
        return from_values(TensorRecord, (
            entry.name, part, label, "", role, "output", "0", iteration, rank,
            None, None, encoding, offset, entry.stamp, None, None, False,
        ))  # fmt: skip

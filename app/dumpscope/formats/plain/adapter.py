"""The adapter of the `plain` format: finds a dump's folders, and makes the choices that span the whole dump."""

import math
from collections.abc import Sequence
from contextlib import suppress

from dumpscope.errors import Unreadable
from dumpscope.formats.containers.distributed_checkpoint import METADATA, SHARDS
from dumpscope.formats.npy import heads_of
from dumpscope.formats.plain.epochs import files_with_epochs, repeated_steps, without_repeated_steps
from dumpscope.formats.plain.file_kinds import (
    MODEL_STEMS,
    is_container,
    is_shard_index,
    is_tensor_file,
    may_be_tensor_file,
)
from dumpscope.formats.plain.folder_walk import walk
from dumpscope.formats.plain.missing_data import MissingData
from dumpscope.formats.plain.names import ParsedPath, names_companion, names_iteration, parse_folder_path, step_in_epoch
from dumpscope.formats.plain.naming import Choices, parse_file_name
from dumpscope.formats.plain.shards import ensure_indexed_shards, wholes_of
from dumpscope.formats.plain.tensors import FolderReader
from dumpscope.formats.records import Folder, FolderContents, Layout, Problem, Structure
from dumpscope.storage.files import Entry, Files, join
from dumpscope.storage.parallel_io import overlapped

DEEPEST_FOLDER = 16


class Plain:
    """The format of any folder tree that holds tensor files."""

    name = "plain"
    looks_for = (
        ".npy, .npz, .safetensors, .pt, .pth, .ckpt, .distcp or model.bin files, directly or in folders such as "
        "step_10/rank0"
    )
    how_to_record_values = "save the tensor itself, as .npy, .npz, .safetensors or .pt"

    def layout(self, files: Files) -> Layout:
        layout = Layout()
        if files.only_file:
            layout.folders.append(Folder("", 0, None))
            return layout
        parsed_folders: dict[str, ParsedPath] = {}
        epoch_files: dict[str, dict[str, ParsedPath]] = {}
        containers: list[tuple[ParsedPath, str, dict[str, str]]] = []
        numbered = False
        missing = MissingData()
        for walked in walk(files, "", layout.problems):
            path, depth, subfolders, names = walked
            try:
                if depth > DEEPEST_FOLDER:
                    raise Unreadable(f"it lies more than {DEEPEST_FOLDER} folders deep; register a folder nearer to it")
                parsed = parse_folder_path(path)
            except Unreadable as error:
                layout.problems.append(Problem.from_error(path, error))
                subfolders.clear()
                continue
            tensor_files, wholes = list(filter(may_be_tensor_file, names)), wholes_of(files, path, names)
            own = [name for name in tensor_files if is_container(name) and wholes.get(name) != ""]
            own += [METADATA] if METADATA in names and any(name.endswith(SHARDS) for name in names) else []
            missing.add(walked._replace(names=[name for name in names if wholes.get(name) != ""]), parsed)
            if tensor_files or own or any(map(is_shard_index, names)):
                parsed_folders[path] = parsed
                numbered = numbered or parsed.iteration is not None or any(map(names_iteration, tensor_files))
                epoch_files[path] = dict(files_with_epochs(path, parsed, tensor_files))
            containers += ((parsed, name, wholes) for name in own)
        steps_per_epoch = max((step_in_epoch(name) for _, name, _ in containers), default=0)
        starts: dict[str, float] = {}
        for parsed, name, wholes in containers:
            with suppress(Unreadable):  # reading the file reports it
                of_file, series = parse_file_name(parsed, name, steps_per_epoch, wholes)
                numbered = numbered or of_file.iteration is not None
                if not names_companion(of_file.name):
                    start = math.inf if of_file.iteration is None else of_file.iteration
                    starts[series] = min(start, starts.get(series, start))
        side_files = Choices(_main_series(starts), steps_per_epoch).side_files
        layout.problems += missing.problems()
        kept = without_repeated_steps(parsed_folders, layout.problems)
        kept_files = {file: parsed for path in kept for file, parsed in epoch_files[path].items()}
        layout.problems += repeated_steps(kept_files)
        for path, parsed in kept.items():
            layout.folders.append(Folder(path, parsed.iteration if numbered else 0, parsed.rank, side_files=side_files))
        return layout

    def reads(self, name: str) -> bool:
        return is_tensor_file(name) or is_shard_index(name) or self.is_side_file(name)

    def parses_whole(self, name: str) -> bool:
        return False

    def is_side_file(self, name: str) -> bool:
        return name == METADATA or name.endswith(SHARDS)

    def read(self, files: Files, folder: Folder, entries: Sequence[Entry], opaque_dtype: str | None) -> FolderContents:
        found = FolderContents()
        wanted = [entry for entry in entries if may_be_tensor_file(entry.name)]
        if any(name.endswith(SHARDS) for name in folder.side_names):
            wanted += (entry for entry in entries if entry.name == METADATA)
        reader = FolderReader(files, folder, opaque_dtype, heads_of(files, folder.path, wanted))
        for tensors, problem in overlapped(reader.read, wanted):
            found.tensors += tensors
            if problem:
                found.problems.append(problem)
        for name in filter(is_shard_index, (entry.name for entry in entries)):
            try:
                ensure_indexed_shards(files, folder.path, name)
            except Unreadable as error:
                found.problems.append(Problem.from_error(join(folder.path, name), error, name))
        return found

    def structure(self, files: Files, paths: tuple[str, ...]) -> Structure:
        return Structure()


def _main_series(starts: dict[str, float]) -> tuple[str, ...]:
    """Chooses the series of files whose tensors are named by their keys alone, if there is one.

    It is the series that starts first, or else the first that is plainly the model, so a series that starts later
    renames nothing. `starts` has each series' first iteration.
    """
    earliest = min(starts.values(), default=None)
    first = tuple(name for name, start in starts.items() if start == earliest)
    if len(first) == 1:
        return first
    stems = {name: name.rpartition(".")[0] for name in starts}
    models = [(starts[name], MODEL_STEMS.index(stem), name) for name, stem in stems.items() if stem in MODEL_STEMS]
    return (min(models)[2],) if models else ()

"""The folders of a plain dump, and what must be decided for the whole of it."""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice

from dumpscope.errors import Unreadable
from dumpscope.formats.npy import expect_headers
from dumpscope.formats.plain.names import Reading, names_iteration, read_folder
from dumpscope.formats.plain.tensors import FolderReader, is_container, is_tensor_file, series_of
from dumpscope.formats.records import Findings, Folder, Layout, Problem, Wiring
from dumpscope.formats.walking import walk
from dumpscope.tensors.files import Entry, Files
from dumpscope.tensors.overlap import overlapped

DEEPEST_FOLDER = 16
_SAMPLED_FOLDERS = 1000
# In order of preference: the stems that say no more than "this is the model".
_MODEL_STEMS = ("model", "pytorch_model", "", "checkpoint", "ckpt", "weights", "state_dict", "adapter_model")


class Plain:
    name = "plain"
    looks_for = ".npy, .npz, .safetensors, .pt or .pth files, directly or in folders such as step_10/rank0"
    how_to_record_values = "save the tensor itself, as .npy, .npz, .safetensors or .pt"

    def recognises(self, files: Files, path: str) -> bool:
        visits = islice(walk(files, path, []), _SAMPLED_FOLDERS)
        return any(any(map(is_tensor_file, visit.names)) for visit in visits)

    def layout(self, files: Files) -> Layout:
        layout = Layout()
        readings: dict[str, Reading] = {}
        series: set[str] = set()
        numbered = False
        for path, depth, subfolders, names in walk(files, "", layout.problems):
            try:
                if depth > DEEPEST_FOLDER:
                    raise Unreadable(f"it lies more than {DEEPEST_FOLDER} folders deep; register a folder nearer to it")
                reading = read_folder(path)
            except Unreadable as error:
                layout.problems.append(Problem.from_error(path, error))
                subfolders.clear()
                continue
            tensor_files = list(filter(is_tensor_file, names))
            if tensor_files:
                readings[path] = reading
                numbered = numbered or reading.iteration is not None or any(map(names_iteration, tensor_files))
            for name in filter(is_container, tensor_files):
                with suppress(Unreadable):  # reading the file reports it
                    series.add(series_of(reading, name))
        # `read` sees a batch, not the dump, so it learns here which series keeps its bare keys. As a side file,
        # that name also has everything read again when a second series changes the choice.
        main = _main_series(series)
        for path, reading in _without_repeated_steps(readings, layout.problems).items():
            layout.folders.append(Folder(path, reading.iteration if numbered else 0, reading.rank, side_files=main))
        return layout

    def is_side_file(self, name: str) -> bool:
        return False

    def read(self, files: Files, folder: Folder, entries: Sequence[Entry], opaque_dtype: str | None) -> Findings:
        found = Findings()
        wanted = [entry for entry in entries if is_tensor_file(entry.name)]
        expect_headers(files, folder.path, wanted)
        for tensors, problem in overlapped(FolderReader(files, folder, opaque_dtype).read, wanted):
            found.tensors += tensors
            if problem:
                found.problems.append(problem)
        return found

    def wiring(self, files: Files, paths: tuple[str, ...]) -> Wiring:
        return Wiring()


def _main_series(series: set[str]) -> tuple[str, ...]:
    """The one whose tensors go by their keys alone: the only one, or else the one that is plainly the model."""
    if len(series) == 1:
        return tuple(series)
    models = [(_MODEL_STEMS.index(stem), name) for name in series if (stem := name.rpartition(".")[0]) in _MODEL_STEMS]
    return (min(models)[1],) if models else ()


def _without_repeated_steps(readings: dict[str, Reading], problems: list[Problem]) -> dict[str, Reading]:
    """Steps that start again in each epoch give no order across epochs, so only the first of each is kept."""
    first_epochs: dict[Reading, int | None] = {}
    kept = {}
    for path, reading in sorted(readings.items(), key=lambda pair: pair[1].epoch or 0):
        if first_epochs.setdefault(reading._replace(epoch=None), reading.epoch) == reading.epoch:
            kept[path] = reading
        else:
            reason = "an earlier epoch has this step too; register one epoch's folder, or number the steps globally"
            problems.append(Problem(path, reason))
    return kept

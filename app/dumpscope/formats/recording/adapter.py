"""A recording's `Format`. Each step is a folder, which is a real directory only while it has operations."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from dumpscope.errors import Gone, Unreadable
from dumpscope.formats import statistics_tables
from dumpscope.formats.containers.safetensors import read_safetensors
from dumpscope.formats.recording import ranks, structures
from dumpscope.formats.recording.step_files import OPERATIONS, VALUES, StepFile, as_unreadable
from dumpscope.formats.recording.steps import read_step
from dumpscope.formats.records import Folder, FolderContents, Layout, Problem, StatisticsTable, Structure, TensorRecord
from dumpscope.storage.files import Entry, Files, join

_SAMPLED_FOLDERS = 8


class Recording:
    """The `Format` of recordings."""

    name = "recording"
    looks_for = "rank{R}/process-0.json"
    how_to_record_values = "record that iteration again, with dumpscope record --values --steps N"

    def recognises(self, files: Files, path: str) -> bool:
        for rank in list(filter(ranks.RANK.fullmatch, files.names(path)[0]))[:_SAMPLED_FOLDERS]:
            with suppress(Unreadable):
                if any(map(ranks.PROCESS.fullmatch, files.names(join(path, rank))[1])):
                    return True
        return False

    def layout(self, files: Files) -> Layout:
        layout = Layout()
        found = ranks.list_ranks(files, layout.problems)
        layout.problems += ranks.gaps(files, found)
        for rank in found:
            for iteration, file in rank.light_files.items():
                path = f"{rank.path}/{iteration}"
                own = {"structure": (f"{path}/{OPERATIONS}",), "side_files": (file,)}
                layout.folders.append(Folder(path, iteration, rank.number, **own, may_be_empty=True))  # type: ignore[arg-type]
        return layout

    def reads(self, name: str) -> bool:
        return name in (OPERATIONS, VALUES)

    def is_side_file(self, name: str) -> bool:
        return self.reads(name)

    def parses_whole(self, name: str) -> bool:
        return False  # a structure is parsed once, for all ranks

    def read(self, files: Files, folder: Folder, entries: Sequence[Entry], opaque_dtype: str | None) -> FolderContents:
        file = StepFile(files, folder.path, folder.iteration or 0)
        file.start_at(None if entries else folder.side_files[0])
        try:
            step = read_step(file)
            with as_unreadable():
                arguments = structures.packed_arguments(step.structure, step.arguments) if step.arguments else None
        except Unreadable as error:
            return FolderContents(problems=[Problem.from_error(file.path, error, OPERATIONS)])
        table = StatisticsTable(
            OPERATIONS if file.path.endswith(OPERATIONS) else "",
            **step.structure.columns,
            encoding=step.encodings[step.encoding_of_row].tolist(),
            timestamp=None,
            overflowed=np.zeros(len(step.stats), bool),
            stats=step.stats,
            layout=step.structure.digest,
            in_place=step.digest,
        )
        found = FolderContents(table=table, structure=step.structure.packed, arguments=arguments)
        if table.source and (saved := next((entry for entry in entries if entry.name == VALUES), None)):
            try:
                found.tensors, found.table = _with_values(files, folder, table, saved), None
            except Gone:
                pass  # the recorder has just dropped them
            except Unreadable as error:
                found.problems.append(Problem.from_error(join(folder.path, VALUES), error, OPERATIONS))
        return found

    def structure(self, files: Files, paths: tuple[str, ...]) -> Structure:
        return Structure()  # each folder has its own


def _with_values(files: Files, folder: Folder, table: StatisticsTable, saved: Entry) -> list[TensorRecord]:
    members = {each.key: each for each in read_safetensors(files, join(folder.path, VALUES), saved.size).members}
    records = statistics_tables.to_records(table, folder)
    for row, record in enumerate(records):
        if (member := members.get(str(row))) and member.encoding == record.encoding:
            records[row] = record._replace(offset=member.offset, stamp=saved.stamp, file=VALUES, stats=None)
    return records

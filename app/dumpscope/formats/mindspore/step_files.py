"""Turns the files of one step's folder into tensor records: npy, raw and device files, and rows of statistics."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache

from dumpscope.errors import Gone, Incomplete, Unreadable
from dumpscope.formats.mindspore.csv_files import MAPPING, read_mapping
from dumpscope.formats.mindspore.device_files import read_device_file
from dumpscope.formats.mindspore.file_names import (
    PARAMETER,
    FileName,
    flattened,
    is_numbered,
    is_tensor_file_name,
    layout_named,
    parse_file_name,
)
from dumpscope.formats.mindspore.overflow_records import DEBUG_FILES, RECORD_PREFIX, Operators, Task, is_record
from dumpscope.formats.mindspore.raw_files import raw_encoding
from dumpscope.formats.mindspore.roles import role_by_name
from dumpscope.formats.mindspore.statistic_csv import STATISTICS, Row, read_statistics
from dumpscope.formats.mindspore.structure import read_structure
from dumpscope.formats.npy import heads_of, read_header
from dumpscope.formats.records import CONSTANT_ITERATION, Folder, FolderContents, Problem, Structure, TensorRecord
from dumpscope.model.tensors import HOST_LAYOUT
from dumpscope.model.tuples import from_values
from dumpscope.storage.files import Entry, Files, join
from dumpscope.storage.parallel_io import overlapped
from dumpscope.tensors.encoding import Encoding

# A row and a file of one tensor can be stamped a moment apart; those of another run lie further off.
_SAME_MOMENT_MICROSECONDS = 1_000_000
_layout_named = lru_cache(maxsize=64)(layout_named)


class StepFiles:
    """The part of `Format` that the `mindspore` and `ascend` layouts share: each folder holds one step's files."""

    how_to_record_values = 'set "saved_data" to "tensor" or "full" in the dump configuration, and run the job again'

    def reads(self, name: str) -> bool:
        return is_tensor_file_name(name) or self.is_side_file(name)

    def is_side_file(self, name: str) -> bool:
        return name in (MAPPING, STATISTICS) or name.startswith(RECORD_PREFIX)

    def parses_whole(self, name: str) -> bool:
        return name == STATISTICS

    def read(self, files: Files, folder: Folder, entries: Sequence[Entry], opaque_dtype: str | None) -> FolderContents:
        contents = FolderContents()
        step = _Step(files, folder, opaque_dtype, heads_of(files, folder.path, entries))
        for found in overlapped(step.read, entries):
            for item in found:
                if isinstance(item, Problem):
                    contents.problems.append(item)
                else:
                    contents.tensors.append(item)
        return contents

    def structure(self, files: Files, paths: tuple[str, ...]) -> Structure:
        return read_structure(files, paths)


class _Contents:
    """What a whole folder holds, for the few files whose meaning depends on the others."""

    def __init__(self, files: Files, path: str) -> None:
        self._files = files
        self._path = path

    @cached_property
    def mapping(self) -> dict[str, str]:
        try:
            return read_mapping(self._files, self._path)
        except Unreadable:  # reported when the mapping is read as an entry
            return {}

    @cached_property
    def tensor_files(self) -> list[FileName]:
        parsed = []
        for name in self._files.names(self._path)[1]:
            with suppress(Unreadable):
                if not name.startswith(RECORD_PREFIX) and (found := parse_file_name(self.mapping.get(name, name))):
                    parsed.append(found)
        return parsed

    @cached_property
    def statistics(self) -> tuple[list[Row], Unreadable | None]:
        return read_statistics(self._files, join(self._path, STATISTICS))

    def rows_without_file(self) -> Iterator[Row]:
        written: dict[tuple[str, str | None, str], list[int]] = defaultdict(list)
        for file in self.tensor_files:
            written[flattened(file.label), file.io, file.slot].append(file.timestamp)
        repeats: dict[tuple[str, str | None, str], list[Row]] = defaultdict(list)
        for row in self.statistics[0]:
            repeats[row.name.label, row.name.io, row.name.slot].append(row)
        for (label, io, slot), rows in repeats.items():
            spellings = flattened(label), flattened(label.rpartition("/")[2])
            keys = [key for spelt in spellings for key in ((spelt, io, slot), (spelt, None, "")) if key in written]
            yield from _unpaired(rows, written[keys[0]] if keys else [])


def _unpaired(rows: list[Row], file_times: list[int]) -> Iterator[Row]:
    spare = sorted(set(file_times) - {row.name.timestamp for row in rows}, reverse=True)
    exact = set(file_times)
    for row in sorted(rows, key=lambda row: row.name.timestamp):
        if row.name.timestamp in exact:
            continue
        while spare and spare[-1] < row.name.timestamp - _SAME_MOMENT_MICROSECONDS:
            spare.pop()
        if spare and spare[-1] <= row.name.timestamp + _SAME_MOMENT_MICROSECONDS:
            spare.pop()
        else:
            yield row


class _Step:
    def __init__(self, files: Files, folder: Folder, opaque_dtype: str | None, heads: dict[str, bytes | None]) -> None:
        self._files = files
        self._heads = heads
        self._folder = folder
        self._opaque_dtype = opaque_dtype
        self._prefix = join(folder.path, "")
        self._iteration, self._rank = folder.iteration or 0, folder.rank or 0
        self._contents = _Contents(files, folder.path)
        self._overflowed: set[Task] = set()
        self._unmatched: dict[str, Unreadable] = {}
        self._match_overflow_records()

    def read(self, entry: Entry) -> Sequence[TensorRecord | Problem]:
        name = entry.name
        try:
            if (first := name[0]).isdigit() and is_numbered(name):
                return self._read_numbered(entry)
            if first == ".":  # such as the `._` twin that macOS gives each file in an archive
                return ()
            if first == "O" and is_record(name):
                error = self._unmatched.get(self._prefix + name)
                return [self._problem(name, error)] if error else ()
            if parsed := parse_file_name(name):
                return self._read_tensors(entry, parsed, name)
            if name == STATISTICS:
                return self._of_rows(name, self._contents.rows_without_file(), self._contents.statistics[1])
            return self._check_mapping() if name == MAPPING else ()
        except Unreadable as error:
            return [self._problem(name, error)]

    def _read_tensors(self, entry: Entry, name: FileName, real_name: str) -> Sequence[TensorRecord | Problem]:
        source, size, stamp = entry
        if real_name.endswith(".csv"):
            rows, fault = read_statistics(self._files, self._prefix + source, name)
            # With their file's stamp, the rows are not read again whenever the folder gains a file.
            return self._of_rows(source, (row._replace(checksum=stamp) for row in rows), fault)
        if name.io is None:
            return self._read_device_file(entry, name)
        if not real_name.endswith(".npy"):
            raw = raw_encoding(name, size)
            return (self._record(source, "", name, raw, 0, stamp),) if raw else ()
        opaque_dtype = "bfloat16" if name.dtype == "BFloat16" else self._opaque_dtype
        encoding, offset = read_header(self._files, self._prefix + source, size, opaque_dtype, self._heads.get(source))
        if (layout := _layout_named(name.memory_format)) != HOST_LAYOUT:
            encoding = encoding._replace(layout=layout)
        return (self._record(source, "", name, encoding, offset, stamp),)

    def _read_numbered(self, entry: Entry) -> Sequence[TensorRecord | Problem]:
        if parsed := parse_file_name(real_name := self._contents.mapping.get(entry.name, "")):
            return self._read_tensors(entry, parsed, real_name)
        raise Unreadable(f"its name is a number, and no usable row of {MAPPING} gives its real one; restore that file")

    def _read_device_file(self, entry: Entry, name: FileName) -> Sequence[TensorRecord | Problem]:
        content = read_device_file(self._files, self._prefix + entry.name, entry.size)
        if flattened(content.op_name) == name.op_type != name.label:
            name = name._replace(op_type=name.label)
        name = name._replace(label=content.op_name or name.label)
        records = [
            self._record(entry.name, f"{io}.{slot}", name._replace(io=io, slot=slot), encoding, offset, entry.stamp)
            for io, slot, encoding, offset in content.tensors
        ]
        return [*records, self._problem(entry.name, content.fault)] if content.fault else records

    def _of_rows(self, source: str, rows: Iterable[Row], fault: Unreadable | None) -> Sequence[TensorRecord | Problem]:
        found: list[TensorRecord | Problem] = []
        seen: Counter[str] = Counter()
        for name, encoding, stats, checksum in rows:
            part = f"{name.label}.{name.timestamp}.{name.io}.{name.slot}"
            seen[part] += 1
            record = self._record(source, f"{part}.{seen[part]}", name, encoding, None, checksum)
            found.append(record._replace(stats=stats))
        if fault:
            found.append(self._problem(source, fault))
        return found

    def _check_mapping(self) -> list[Problem]:
        problems = []
        for short, real in read_mapping(self._files, self._folder.path).items():
            try:
                self._files.entry(self._prefix + short)
            except Gone:
                error = Incomplete(
                    f"{MAPPING} lists it for {real[:80]}..., but it is not there; MindSpore 2.0 does not write "
                    "a file whose name would pass 255 bytes, so shorten the name or use a later version"
                )
                problems.append(Problem.from_error(self._prefix + short, error, MAPPING))
            except Unreadable:  # the folder's listing reports it
                continue
        return problems

    def _record(
        self, source: str, part: str, name: FileName, encoding: Encoding, offset: int | None, stamp: int
    ) -> TensorRecord:
        op_type, label, task, stream, timestamp, io, slot, _, _ = name
        role = "constant" if self._iteration == CONSTANT_ITERATION else role_by_name(op_type, label)
        overflowed = (task, stream) in self._overflowed and op_type != PARAMETER
        return from_values(TensorRecord, (
            source, part, label, op_type, role, io or "output", slot, self._iteration, self._rank,
            timestamp, timestamp, encoding, offset, stamp, None, None, overflowed,
        ))  # fmt: skip

    def _problem(self, name: str, error: Unreadable) -> Problem:
        return Problem.from_error(self._prefix + name, error, name)

    def _match_overflow_records(self) -> None:
        """A folder's `side_files` are the step's other folders, when the step has records in `debug_files`."""
        records, names = [join(self._folder.path, name) for name in self._folder.side_names if is_record(name)], []
        for path in self._folder.side_files:
            with suppress(Unreadable):  # the folder's own listing reports it
                if path.split("/")[-2] == DEBUG_FILES:
                    records += [join(path, name) for name in self._files.names(path)[1] if is_record(name)]
        if not records:
            return
        for path in self._folder.path, *self._folder.side_files:
            with suppress(Unreadable):
                contents = self._contents if path == self._folder.path else _Contents(self._files, path)
                names += contents.tensor_files + [row.name for row in contents.rows_without_file()]
        operators = Operators(names)
        for path in records:
            try:
                self._overflowed.update(operators.blamed_by(self._files, path))
            except Unreadable as error:
                self._unmatched[path] = error

"""Joins the tensors that `dump.json` declares with the files that hold their values."""

import re
from collections.abc import Sequence
from typing import Any

from dumpscope.errors import Gone, Incomplete, Unreadable
from dumpscope.formats.containers.contents import quoted, refusals_in_brief
from dumpscope.formats.containers.pt import read_pt
from dumpscope.formats.msprobe.documents import DUMP, IS_NAN, VALUES
from dumpscope.formats.npy import read_header
from dumpscope.formats.records import Problem, StatisticsTable, TensorRecord
from dumpscope.storage.files import Files, join, printable
from dumpscope.storage.parallel_io import overlapped
from dumpscope.tensors.dtypes import EXTENDED
from dumpscope.tensors.encoding import Encoding

_NOT_SAVED = ("", "-1")
# The key, a running number, the section and the slot.
_SAVED_AT_NAN = re.compile(r"(.+\.(?:forward|backward)(?:\.[0-9]+)?)\.[0-9]+\.(input|kwargs|output)\.(.+)\.pt")


def data_names(files: Files, folder: str, table: StatisticsTable, items: Sequence[dict[str, Any]]) -> list[str | None]:
    """The name of each tensor's file of values, where msprobe saved one. Takes each tensor's item of `dump.json`."""
    names = [None if (name := item.get("data_name")) in _NOT_SAVED else name for item in items]
    if not any(names):
        return _saved_at_nan(files, folder, table) if items and IS_NAN in items[0] else names
    saved = set(_saved_names(files, folder))
    absent = [row for row, name in enumerate(names) if name and name not in saved]
    # With `bench_path` every tensor gets a name and a checksum, but only the calls that differ are saved.
    with_file = {label for label, name in zip(table.label, names, strict=True) if name in saved} if absent else set()
    saves_some_calls = any(table.label[row] not in with_file for row in absent)
    for row in absent:
        if not table.encoding[row].size or (saves_some_calls and "md5" in items[row]):
            names[row] = None
    return names


def _saved_at_nan(files: Files, folder: str, table: StatisticsTable) -> list[str | None]:
    """`nan_check` saves the tensors of each call that returned a NaN, and `dump.json` does not name those files."""
    by_tensor = {
        (found[1], "output" if found[2] == "output" else "input", found[3]): found[0]
        for name in _saved_names(files, folder)
        if (found := _SAVED_AT_NAN.fullmatch(name))
    }
    return [by_tensor.get(tensor) for tensor in zip(table.label, table.io, table.slot, strict=True)]


def _saved_names(files: Files, folder: str) -> list[str]:
    try:
        return files.names(join(folder, VALUES))[1]
    except Unreadable:
        return []


def with_values(
    files: Files, folder: str, records: Sequence[TensorRecord], data_names: Sequence[str | None]
) -> tuple[list[TensorRecord], list[Problem]]:
    """A tensor whose file cannot be used keeps its statistics."""
    found = overlapped(lambda pair: _with_values(files, folder, *pair), list(zip(records, data_names, strict=True)))
    problems = {problem.file: problem for _, problem in found if problem}
    return [record for record, _ in found], list(problems.values())


def _with_values(
    files: Files, folder: str, record: TensorRecord, data_name: str | None
) -> tuple[TensorRecord, Problem | None]:
    if data_name is None:
        return record, None
    file = f"{VALUES}/{printable(data_name[:1000])}"
    path = join(folder, file)
    try:
        if data_name.startswith("/") or ".." in data_name.split("/"):
            raise Unreadable(f"{DUMP} gives a name that points outside {VALUES}; correct its data_name")
        entry = files.entry(path)
        encoding, offset = read_header(files, path, entry.size) if path.endswith(".npy") else _only_tensor(files, path)
        _ensure_agreement(record.encoding, encoding)
    except Gone:
        missing = Incomplete(f"{DUMP} names it, but it is not there; copy it in, or record the step again")
        return record, Problem.from_error(path, missing, DUMP)
    except Unreadable as error:
        return record, Problem.from_error(path, error, DUMP)
    return record._replace(encoding=encoding, offset=offset, stamp=entry.stamp, file=file, stats=None), None


def _only_tensor(files: Files, path: str) -> tuple[Encoding, int]:
    contents = read_pt(files, path)
    if contents.refused:
        raise Unreadable(refusals_in_brief(contents.refused))
    if len(contents.members) != 1:
        raise Unreadable(f"it holds {len(contents.members)} tensors where msprobe writes one; record the step again")
    return contents.members[0].encoding, contents.members[0].offset


def _ensure_agreement(declared: Encoding, stored: Encoding) -> None:
    # msprobe widens the types that NumPy lacks before it saves them.
    widened = declared.dtype in EXTENDED and stored.dtype == "float32"
    if declared.shape != stored.shape or not (declared.dtype == stored.dtype or widened):
        raise Unreadable(
            f"it holds {stored.dtype} {list(stored.shape)}, but {DUMP} says {declared.dtype} {list(declared.shape)}; "
            "two runs may have shared this folder, so record into an empty one"
        )


def undeclared_values(files: Files, folder: str, declared: set[str | None]) -> list[Problem]:
    """msprobe saves values at once and `dump.json` now and then, so a job that dies leaves some unlisted."""
    names = _saved_names(files, folder)
    unlisted = [name for name in names if name not in declared and name.endswith((".pt", ".npy")) and name[0] != "."]
    if not unlisted:
        return []
    reason = (
        f"{DUMP} does not list {len(unlisted):,} of its files, such as {quoted(unlisted[0])}; the job was stopped "
        "within this step or an earlier run left them, so copy them to a plain folder to read them"
    )
    return [Problem(join(folder, VALUES), reason, DUMP, incomplete=True)]

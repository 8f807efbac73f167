"""Joins the tensors that `dump.json` declares with the files that hold their values."""

from collections.abc import Sequence

from dumpscope.errors import Gone, Incomplete, Unreadable
from dumpscope.formats.containers.contents import quoted, refusals_in_brief
from dumpscope.formats.containers.pt import read_pt
from dumpscope.formats.msprobe.documents import DUMP, VALUES
from dumpscope.formats.npy import read_header
from dumpscope.formats.records import Problem, TensorRecord
from dumpscope.storage.files import Files, join, printable
from dumpscope.storage.parallel_io import overlapped
from dumpscope.tensors.dtypes import EXTENDED
from dumpscope.tensors.encoding import Encoding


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
    path = join(folder, VALUES)
    try:
        names = files.names(path)[1]
    except Unreadable:
        return []
    unlisted = [name for name in names if name not in declared and name.endswith((".pt", ".npy")) and name[0] != "."]
    if not unlisted:
        return []
    reason = (
        f"{DUMP} does not list {len(unlisted):,} of its files, such as {quoted(unlisted[0])}; the job was stopped "
        "within this step or an earlier run left them, so copy them to a plain folder to read them"
    )
    return [Problem(path, reason, DUMP, incomplete=True)]

"""The tensors of one rank folder: what `dump.json` declares, joined with the files that hold their values."""

import hashlib
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from dumpscope.errors import Gone, Incomplete, Unreadable
from dumpscope.formats.containers.contents import checked_name, quoted, refusals_in_brief
from dumpscope.formats.containers.pt import read_pt
from dumpscope.formats.msprobe.documents import (
    CONSTRUCT,
    DUMP,
    STEP,
    VALUES,
    Item,
    items_of,
    load_entries,
    load_parents,
)
from dumpscope.formats.msprobe.keys import FORWARD, PARAMETERS_GRAD, Key, ancestors, in_execution_order
from dumpscope.formats.msprobe.statistics import recorded_stats
from dumpscope.formats.npy import read_header
from dumpscope.formats.records import Folder, FolderContents, Problem, TensorRecord
from dumpscope.formats.shapes import checked_shape
from dumpscope.model.tensors import Role
from dumpscope.storage.files import Files, join, printable
from dumpscope.storage.parallel_io import overlapped
from dumpscope.tensors.dtypes import DTYPES, EXTENDED
from dumpscope.tensors.encoding import Encoding

_ENTRIES_PER_FLUSH = 1000
_OPTIMIZER = "optimizer"
_NOT_SAVED = (None, "", "-1")


class _Declared(NamedTuple):
    record: TensorRecord
    """With statistics only."""
    data_name: str | None


def read_tensors(files: Files, folder: Folder) -> FolderContents:
    path = join(folder.path, DUMP)
    try:
        entries = load_entries(files, path)
    except Unreadable as error:
        return FolderContents(problems=[Problem.from_error(path, error, DUMP)])
    parents: dict[str, str] = {}
    with suppress(Unreadable):  # the structure reports it
        parents = load_parents(files, join(folder.path, CONSTRUCT))
    declared, refused = _declared(folder, entries, parents)
    found = FolderContents()
    for record, problem in overlapped(partial(_with_values, files, folder.path), declared):
        found.tensors.append(record)
        if problem:
            found.problems.append(problem)
    found.problems = list({problem.file: problem for problem in found.problems}.values())
    if refused:
        found.problems.append(Problem(path, refusals_in_brief(refused), DUMP))
    else:
        found.problems += _undeclared_values(files, folder.path, {tensor.data_name for tensor in declared})
    if not found.problems and _ends_at_flush(files, folder, len(entries)):
        reason = (
            f"it ends after {len(entries):,} entries, where the step before goes on, so the job was probably killed "
            "in this step and the rest was never written; record the step again"
        )
        found.problems.append(Problem(path, reason, DUMP, incomplete=True))
    return found


def _ends_at_flush(files: Files, folder: Folder, count: int) -> bool:
    """Within a step, msprobe writes a valid dump.json after every thousand entries."""
    if not count or count % _ENTRIES_PER_FLUSH:
        return False
    rank_folder = folder.path.partition("/")[2]
    with suppress(Unreadable):
        steps = [int(name[4:]) for name in files.names("")[0] if STEP.fullmatch(name)]
        if earlier := [step for step in steps if step < (folder.iteration or 0)]:
            return len(load_entries(files, f"step{max(earlier)}/{rank_folder}/{DUMP}")) > count
    return False


def _declared(
    folder: Folder, entries: dict[str, Any], parents: dict[str, str]
) -> tuple[list[_Declared], list[tuple[str, str]]]:
    declared: list[_Declared] = []
    refused = []
    parts: set[str] = set()
    for key in in_execution_order(entries, parents):
        try:
            items = list(items_of(entries[key.name], parameter_gradients=key.phase == PARAMETERS_GRAD))
        except Unreadable as error:
            refused.append((key.name, error.detail))
            continue
        in_optimizer = _OPTIMIZER in ancestors(key.name, parents)
        for item in items:
            if not item.is_tensor:
                continue
            part = f"{key.name}.{item.io}.{item.slot}"
            try:
                if part in parts:
                    raise Unreadable("it is listed twice; record the step again")
                parts.add(part)
                declared.append(_tensor(folder, key, item, part, _role(key, item, in_optimizer), len(declared)))
            except Unreadable as error:
                refused.append((part, error.detail))
    return declared, refused


def _role(key: Key, item: Item, in_optimizer: bool) -> Role:
    if item.io == "parameter":
        return "weight"
    if key.phase != FORWARD:
        return "gradient"
    return "optimizer_state" if in_optimizer else "activation"


def _tensor(folder: Folder, key: Key, item: Item, part: str, role: Role, position: int) -> _Declared:
    dtype, data_name = item.fields.get("dtype"), item.fields.get("data_name")
    if not isinstance(dtype, str) or not isinstance(data_name, str | None):
        raise Unreadable("its dtype or data_name is not a string; record the step again")
    encoding = Encoding(_dtype(dtype), checked_shape(item.fields.get("shape")))
    stats = recorded_stats(item.fields, encoding.dtype, encoding.size)
    digest = hashlib.blake2b(repr((encoding[:2], tuple(stats))).encode(), digest_size=8).digest()
    record = TensorRecord(
        source=DUMP,
        part=part,
        label=key.name,
        op_type=key.op_type,
        role=role,
        io=item.io,
        slot=item.slot,
        iteration=folder.iteration or 0,
        rank=folder.rank or 0,
        position=position,
        timestamp=None,
        encoding=encoding,
        offset=None,
        stamp=int.from_bytes(digest) >> 1,
        stats=stats,
    )
    return _Declared(record, None if data_name in _NOT_SAVED else data_name)


def _dtype(recorded: str) -> str:
    """`torch.bfloat16`, MindSpore's `BFloat16` and NumPy's `bfloat16` are one type."""
    name = checked_name(recorded).rpartition(".")[2].lower()
    respelt = name.replace("float8e", "float8_e")
    return respelt if respelt in DTYPES else name


def _with_values(files: Files, folder: str, declared: _Declared) -> tuple[TensorRecord, Problem | None]:
    record, data_name = declared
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


def _undeclared_values(files: Files, folder: str, declared: set[str | None]) -> list[Problem]:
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

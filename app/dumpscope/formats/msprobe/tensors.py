"""Reads one rank folder: the tensors and scalar arguments that `dump.json` declares."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

import numpy as np

from dumpscope.errors import Unreadable
from dumpscope.formats import statistics_tables
from dumpscope.formats.containers.contents import checked_name, refusals_in_brief
from dumpscope.formats.msprobe import value_files
from dumpscope.formats.msprobe.documents import DUMP, IS_NAN, STEP, Item, items_of, load_entries
from dumpscope.formats.msprobe.keys import PARAMETERS_GRAD, Key
from dumpscope.formats.msprobe.statistics import recorded_stats
from dumpscope.formats.msprobe.structure import read_structure
from dumpscope.formats.packed_structures import pack_arguments
from dumpscope.formats.records import Folder, FolderContents, Problem, StatisticsTable
from dumpscope.formats.shapes import checked_shape
from dumpscope.model.tensors import Role
from dumpscope.storage.files import Files, join, printable
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Encoding

_ENTRIES_PER_FLUSH = 1000
_LONGEST_ARGUMENT = 4_000
# It has no values. DTensor makes such tensors to work out shapes.
_FAKE_TENSOR = "torch._subclasses.fake_tensor.FakeTensor"
_TEXT_TYPE = re.compile(r"[<>|=]?[US][0-9]+")
_NO_FLAG = "msprobe could not read the device's overflow flag for it; see its log, and record the step again"


def read_folder(files: Files, folder: Folder) -> FolderContents:
    path = join(folder.path, DUMP)
    try:
        entries = load_entries(files, path)
    except Unreadable as error:
        return FolderContents(problems=[Problem.from_error(path, error, DUMP)])
    structure = read_structure(files, folder.path, entries)
    declared = _Declared()
    for key, role in zip(structure.keys, structure.roles, strict=True):
        declared.add(key, role, entries.pop(key.name))
    table, items = declared.table()
    data_names = value_files.data_names(files, folder.path, table, items)
    found = FolderContents(structure=structure.packed, arguments=pack_arguments(declared.arguments))
    if any(data_names):
        records = statistics_tables.to_records(table, folder)
        found.tensors, found.problems = value_files.with_values(files, folder.path, records, data_names)
    elif table.label:
        found.table = table
    if declared.refused:
        found.problems.append(Problem(path, refusals_in_brief(declared.refused), DUMP))
    else:
        found.problems += value_files.undeclared_values(files, folder.path, {*data_names, *declared.other_files})
    del declared, items  # before another step's file is loaded
    if not found.problems and _may_be_cut_at_flush(files, folder, len(structure.keys)):
        reason = (
            f"it ends after exactly {len(structure.keys):,} entries, as msprobe leaves it when the job is killed, and "
            "no other step shows that it is whole; record it again, with the step after it"
        )
        found.problems.append(Problem(path, reason, DUMP, incomplete=True))
    return found


def _may_be_cut_at_flush(files: Files, folder: Folder, count: int) -> bool:
    """Within a step, msprobe writes a valid dump.json after every thousand entries."""
    if not count or count % _ENTRIES_PER_FLUSH:
        return False
    rank_folder, own = folder.path.partition("/")[2], folder.iteration or 0
    steps: list[int] = []
    with suppress(Unreadable):
        steps = [int(name[4:]) for name in files.names("")[0] if STEP.fullmatch(name)]
        if earlier := [step for step in steps if step < own]:
            before = len(load_entries(files, f"step{max(earlier)}/{rank_folder}/{DUMP}"))
            if before >= count:
                return before > count
    with suppress(Unreadable):
        if later := [step for step in steps if step > own]:
            return rank_folder not in files.names(f"step{min(later)}")[0]
    return True


class _Declared:
    """Gathers the items of a step's entries."""

    def __init__(self) -> None:
        self.arguments: dict[str, list[tuple[str, str]]] = {}
        self.refused: list[tuple[str, str]] = []
        """The entries and tensors that cannot be used, each with the reason."""
        self.other_files: set[str] = set()
        """Those that msprobe saved for arrays of text."""
        self._overflowed: set[str] = set()
        self._rows: list[tuple[Any, ...]] = []
        self._encodings: dict[tuple[Any, ...], Encoding] = {}
        self._op_types: dict[str, str] = {}

    def add(self, key: Key, role: Role, entry: object) -> None:
        name = key.name
        try:
            items = items_of(entry, parameter_gradients=key.phase == PARAMETERS_GRAD)
        except Unreadable as error:
            self.refused.append((name, error.detail))
            return
        op_type = self._op_types.get(key.subject) or self._op_types.setdefault(key.subject, key.op_type)
        if isinstance(entry, dict) and IS_NAN in entry and key.phase != PARAMETERS_GRAD:
            if not isinstance(entry[IS_NAN], int):
                self.refused.append((name, _NO_FLAG))
            elif entry[IS_NAN]:
                self._overflowed.add(name)
        for io, slot, fields in _with_distinct_slots(items):
            if fields.get("type") == _FAKE_TENSOR:
                continue
            if fields.get("type") == "numpy.ndarray" and _TEXT_TYPE.fullmatch(str(fields.get("dtype"))):
                self.other_files.add(str(fields.get("data_name")))
            elif "shape" in fields or "data_name" in fields or "Max" in fields:
                try:
                    own_role = "weight" if io == "parameter" else role
                    self._rows.append((name, op_type, own_role, io, slot, self._encoding(fields), fields))
                except Unreadable as error:
                    self.refused.append((f"{name}.{io}.{slot}", error.detail))
            elif io == "input" and "value" in fields:
                with suppress(RecursionError):
                    self.arguments.setdefault(name, []).append((slot, _printed(fields)))

    def table(self) -> tuple[StatisticsTable, list[dict[str, Any]]]:
        """Also gives each tensor's item of `dump.json`."""
        columns: list[list[Any]] = [list(column) for column in zip(*self._rows, strict=True)] or [[]] * 7
        label, op_type, role, io, slot, encoding, items = columns
        stats, overflowed = recorded_stats(items, encoding), np.zeros(len(items), bool)
        if self._overflowed:
            overflowed[:] = [name in self._overflowed for name in label]
        return StatisticsTable(DUMP, label, op_type, role, io, slot, encoding, None, overflowed, stats), items

    def _encoding(self, fields: dict[str, Any]) -> Encoding:
        dtype, shape = fields.get("dtype"), fields.get("shape")
        if not isinstance(dtype, str) or ("data_name" in fields and not isinstance(fields["data_name"], str | None)):
            raise Unreadable("its dtype or data_name is not a string; record the step again")
        try:
            return self._encodings[dtype, type(shape), *shape]  # type: ignore[misc]
        except (KeyError, TypeError):
            encoding = Encoding(_dtype(dtype), checked_shape(shape))
            self._encodings[dtype, list, *encoding.shape] = encoding
            return encoding


def _with_distinct_slots(items: list[Item]) -> list[Item]:
    """`{"a.b": x}` and `{"a": {"b": y}}` give one slot, and one file, which holds the later tensor."""
    if len({item[:2] for item in items}) == len(items):
        return items
    taken: set[tuple[str, str]] = set()
    repeats: Counter[tuple[str, str]] = Counter()
    last_by_file = {str(fields.get("data_name")): fields for _, _, fields in items}
    found: list[Item] = []
    for io, slot, fields in items:
        distinct = slot
        while (io, distinct) in taken:
            repeats[io, slot] += 1
            distinct = f"{slot}#{repeats[io, slot] + 1}"
        taken.add((io, distinct))
        is_overwritten = "data_name" in fields and last_by_file[str(fields["data_name"])] is not fields
        found.append((io, distinct, fields | {"data_name": None} if is_overwritten else fields))
    return found


def _printed(scalar: dict[str, Any]) -> str:
    value = scalar["value"]
    text = f"slice{tuple(value)}" if scalar.get("type") == "slice" and isinstance(value, list) else str(value)
    return printable(text[:_LONGEST_ARGUMENT])


def _dtype(recorded: str) -> str:
    """`torch.bfloat16`, MindSpore's `BFloat16` and NumPy's `bfloat16` are one type."""
    name = checked_name(recorded).rpartition(".")[2].lower()
    respelt = name.replace("float8e", "float8_e")
    return respelt if respelt in DTYPES else name

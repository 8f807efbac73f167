"""A folder's tensors as columns, for the formats that record statistics and no values."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from dumpscope.formats.records import Folder, StatisticsTable, TensorRecord
from dumpscope.tensors import stats_columns

_LISTS = ("label", "op_type", "role", "io", "slot", "encoding")


def from_records(records: Sequence[TensorRecord]) -> StatisticsTable | None:
    """None unless all are statistics from one file, each with a timestamp."""
    if not records or not all(r.stats and r.timestamp is not None and r.source == records[0].source for r in records):
        return None
    ordered = sorted(records, key=lambda record: record.timestamp or 0)
    columns = dict(zip(TensorRecord._fields, zip(*ordered, strict=True), strict=True))
    return StatisticsTable(
        source=records[0].source,
        **{name: list(columns[name]) for name in _LISTS},
        layout=None,
        in_place=None,
        timestamp=np.array(columns["timestamp"], np.int64),
        overflowed=np.array(columns["overflowed"], bool),
        stats=stats_columns.from_tuples(columns["stats"]),
    )


def to_records(table: StatisticsTable, folder: Folder) -> list[TensorRecord]:
    """For a table without timestamps."""
    described = zip(table.label, table.op_type, table.role, table.io, table.slot, table.encoding, strict=True)
    records = []
    for position, (row, stats) in enumerate(zip(described, stats_columns.to_tuples(table.stats), strict=True)):
        label, op_type, role, io, slot, encoding = row
        # The stamp is the version of the tensor's hits, so this text must stay as it is.
        overflowed = bool(table.overflowed[position])
        spelling = repr((encoding[:2], tuple(stats or ()))) + " overflowed" * overflowed
        stamp = int.from_bytes(hashlib.blake2b(spelling.encode(), digest_size=8).digest()) >> 1
        step = folder.iteration or 0, folder.rank or 0
        what = table.source, f"{label}.{io}.{slot}", label, op_type, role, io, slot
        records.append(TensorRecord(*what, *step, position, None, encoding, None, stamp, None, stats, overflowed))
    return records


def take(table: StatisticsTable, kept: Sequence[bool]) -> StatisticsTable:
    lists = {name: list(compress(getattr(table, name), kept)) for name in _LISTS}
    mask = np.array(kept, bool)
    timestamp = None if table.timestamp is None else table.timestamp[mask]
    arrays = {"timestamp": timestamp, "overflowed": table.overflowed[mask], "stats": table.stats[mask]}
    return table._replace(**lists, **arrays, layout=None, in_place=None)  # type: ignore[arg-type]


def parts(labels: Iterable[str], ios: Iterable[str], slots: Iterable[str], times: Iterable[int | None]) -> list[str]:
    """Each tensor's `TensorRecord.part`, by which it keeps its id when its file is written again."""
    seen: Counter[str] = Counter()
    found = []
    for label, io, slot, timestamp in zip(labels, ios, slots, times, strict=False):
        if timestamp is None:
            found.append(f"{label}.{io}.{slot}")
        else:
            part = f"{label}.{timestamp}.{io}.{slot}"
            seen[part] += 1
            found.append(f"{part}.{seen[part]}")
    return found

"""A comparison's pairs as columns: the form in which a job builds them and the catalog keeps them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from dumpscope.catalog import packing
from dumpscope.comparison.differences import COMPARED, STATISTICS_DIFFERENCE, least_errors
from dumpscope.model.arrays import Array
from dumpscope.model.comparison import Metrics, Pair, PairAlignment, PairedBy, PairStatus
from dumpscope.model.tensors import Tensor
from dumpscope.tensors.indexed_tensor import public_iteration
from dumpscope.tensors.stats_columns import UNKNOWN
from dumpscope.tensors.tensor_columns import codes, objects

# A code is the place in these tuples, and catalogs hold it: only ever add at the end.
STATUSES: tuple[PairStatus, ...] = (
    *("identical", "close", "inherited", "diverged"),
    *("shape_mismatch", "undecided", "unreadable", "left_only", "right_only"),
)
PAIRED_BY: tuple[PairedBy | None, ...] = (None, "mapping", "name", "order", "value")
BASES = (None, "values", "statistics")

_ERRORS = ("max_abs_error", "max_rel_error", "l2_error", "rel_l2_error", "cosine", "within_tolerance")
#: `left` and `right` are tensor ids, and 0 for none. A float that is unknown is NaN, and a count or a flag -1.
PAIR = np.dtype(
    [(name, "<i8") for name in ("id", "left", "right", "iteration", "rank")]
    + [(name, "i1") for name in ("status", "paired_by", "basis", "bitwise_equal")]
    + [(name, "<f8") for name in ("carried_error", "tolerance", *_ERRORS)]
    + STATISTICS_DIFFERENCE.descr
)
_FIELDS = list(PAIR.names or ())
#: Columns of texts and of indices. An alignment is JSON.
_OBJECTS = ("node", "io", "slot", "note", "max_abs_error_at", "max_rel_error_at", "alignment")
_STORED = np.dtype(PAIR.descr + [(name, "<i4") for name in _OBJECTS])


class PairTable(NamedTuple):
    """Pairs as a record array of `PAIR`, and as columns of objects for their texts and indices."""

    rows: Array
    objects: dict[str, Array]

    @classmethod
    def blank(cls, count: int) -> "PairTable":
        rows = np.zeros(count, PAIR)
        rows[[name for name in _FIELDS if PAIR[name].kind == "f"]] = np.nan
        rows[["bitwise_equal", "non_finite_mismatches"]] = UNKNOWN
        return cls(rows, {name: np.full(count, None) for name in _OBJECTS})

    def set_values(self, places: Array, metrics: Sequence[Metrics]) -> None:
        self.rows["basis"][places] = BASES.index("values")
        for name in *_ERRORS, "bitwise_equal", "non_finite_mismatches":
            self.rows[name][places] = [getattr(each, name) for each in metrics]
        for name in "max_abs_error_at", "max_rel_error_at":
            found = (getattr(each, name) for each in metrics)
            self.objects[name][places] = objects(None if index is None else tuple(index) for index in found)

    def set_statistics(self, places: Array, differences: Array) -> None:
        """The errors follow from the differences, so they are not stored."""
        self.rows["basis"][places] = BASES.index("statistics")
        for name in STATISTICS_DIFFERENCE.names or ():
            self.rows[name][places] = differences[name]

    def having(self, status: PairStatus) -> Array:
        """For each pair, whether it has this status."""
        found: Array = self.rows["status"] == STATUSES.index(status)
        return found

    def take(self, places: Array | slice) -> "PairTable":
        return PairTable(self.rows[places], {name: column[places] for name, column in self.objects.items()})

    def pack(self) -> bytes:
        stored = np.zeros(len(self.rows), _STORED)
        header: dict[str, list[Any]] = {}
        stored[_FIELDS] = self.rows
        for name, column in self.objects.items():
            header[name], stored[name] = codes(column)
        return packing.pack(header, stored)

    @classmethod
    def unpack(cls, data: bytes) -> "PairTable":
        header, stored = packing.unpack(data)
        columns = {name: objects(values)[stored[name]] for name, values in header.items()}
        return cls(stored, {"alignment": np.full(len(stored), None)} | columns)  # a migrated block has none

    def with_errors(self) -> Array:
        """The rows, with the errors that their statistics prove."""
        rows = self.rows.copy()
        proven = ~np.isnan(rows["right_norm"]) & (rows["non_finite_mismatches"] <= 0)
        for name, column in least_errors(rows[proven])._asdict().items():
            rows[name][proven] = column
        return rows

    def errors(self) -> Array:
        """Relative L2, infinite where NaN or Inf disagree, and NaN for what was not compared."""
        return np.where(self.rows["non_finite_mismatches"] > 0, np.inf, self.with_errors()["rel_l2_error"])

    def records(self, tensors: Mapping[int, Tensor]) -> list[Pair]:
        rows = self.with_errors()
        found = []
        for place, values in enumerate(rows.tolist()):
            fields = {name: None if math.isnan(value) else value for name, value in zip(_FIELDS, values, strict=False)}
            found.append(_record(fields | {name: column[place] for name, column in self.objects.items()}, tensors))
        return found


def _record(fields: dict[str, Any], tensors: Mapping[int, Tensor]) -> Pair:
    metrics = None
    if basis := BASES[fields["basis"]]:
        differences = {name: fields[f"{name}_difference"] for name in COMPARED}
        metrics = Metrics(
            basis=basis,
            differences={name: value for name, value in differences.items() if value is not None},
            **{name: fields[name] for name in (*_ERRORS, "max_abs_error_at", "max_rel_error_at")},
            **{
                name: None if fields[name] == UNKNOWN else fields[name]
                for name in ("bitwise_equal", "non_finite_mismatches")
            },
        )
    return Pair(
        status=STATUSES[fields["status"]],
        iteration=public_iteration(fields["iteration"]),
        left=tensors.get(fields["left"]),
        right=tensors.get(fields["right"]),
        paired_by=PAIRED_BY[fields["paired_by"]],
        alignment=fields["alignment"] and PairAlignment.model_validate_json(fields["alignment"]),
        metrics=metrics,
        **{name: fields[name] for name in ("id", "node", "io", "slot", "rank", "carried_error", "tolerance", "note")},
    )

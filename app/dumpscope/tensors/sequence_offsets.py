"""Validates the sequence start offsets of a packed batch, and turns them into bounds that group its rows."""

import numpy as np

from dumpscope.errors import Invalid
from dumpscope.model.arrays import Array


def group_bounds(rows: int, sequences: Array, subsequences: Array | None) -> list[Array]:
    """The bounds of each level, ending with the total. The last level counts rows, and the one above counts its groups.

    Sequence starts are read as rows where that fits, and otherwise as indices of sub-sequences.
    """
    outer = _checked_starts(sequences, "sequence")
    if subsequences is None:
        return [_with_total(outer, rows, "sequence")]
    inner = _with_total(_checked_starts(subsequences, "sub-sequence"), rows, "sub-sequence")
    count = len(inner) - 1
    unaligned = outer[~np.isin(outer, inner)]
    # Offsets that close with the number of sub-sequences rather than of rows can fit both ways; rows win.
    if not len(unaligned):
        bounds = np.searchsorted(inner, _with_total(outer, rows, "sequence"))
        bounds[-1] = count
        return [bounds, inner]
    if outer[-1] <= count:
        return [_with_total(outer, count, "sequence"), inner]
    _with_total(outer, rows, "sequence")
    raise Invalid(
        f"a sequence starts at row {unaligned[0]}, where no sub-sequence does; "
        "check that both offsets belong to this tensor, and that they are not swapped"
    )


def _checked_starts(offsets: Array, kind: str) -> Array:
    if offsets.dtype.kind not in "iu":
        raise Invalid(f"the {kind} offsets are {offsets.dtype.name}; choose a tensor of integers")
    if not offsets.size or offsets.size != max(offsets.shape, default=1):
        raise Invalid(f"the {kind} offsets have shape {list(offsets.shape)}; choose a vector with at least one start")
    starts = offsets.reshape(-1)
    if starts[0] != 0:
        raise Invalid(f"the {kind} offsets begin with {starts[0]}, not 0; give start offsets, not lengths or ends")
    falls = np.flatnonzero(starts[1:] < starts[:-1])
    if len(falls):
        at = falls[0]
        raise Invalid(
            f"the {kind} offsets fall from {starts[at]} to {starts[at + 1]} at index {at + 1}; "
            "give start offsets in order, without padding"
        )
    return starts


def _with_total(starts: Array, total: int, kind: str) -> Array:
    if starts[-1] > total:
        raise Invalid(
            f"the {kind} offsets reach {starts[-1]}, but there are {total} rows; "
            "check that they belong to this tensor, and that its first axis is not sliced"
        )
    bounds = starts.astype(np.int64)
    return bounds if bounds[-1] == total else np.append(bounds, total)

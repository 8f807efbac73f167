"""Tells from statistics which tensors hold NaN or Inf, overflowed on the device, or are masks of 0 and -Inf."""

from itertools import product

from dumpscope.model.arrays import Array
from dumpscope.tensors import stats_columns
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.tensor_columns import TensorColumns

NAN, POS_INF, NEG_INF, OVERFLOW = "NaN", "+Inf", "-Inf", "overflow"
Flaws = frozenset[str]

SOUND: Flaws = frozenset()
_OVERFLOWED: Flaws = frozenset([OVERFLOW])
_BY_FLAGS = {
    flags: frozenset(name for name, held in zip((NAN, POS_INF, NEG_INF), flags, strict=True) if held)
    for flags in product((True, False, None), repeat=3)
}


def flaws(tensor: IndexedTensor | None) -> Flaws:
    """What is known to be wrong with a tensor."""
    if tensor is None:
        return SOUND
    stats = tensor.stats
    if stats and (found := _BY_FLAGS[stats.has_nan, stats.has_pos_inf, stats.has_neg_inf]):
        return found
    return _OVERFLOWED if tensor.overflowed and tensor.io == "output" else SOUND


def flawed(columns: TensorColumns) -> Array:
    """Which tensors have `flaws`."""
    found = stats_columns.non_finite(columns.stats)
    found[columns.overflowed] |= columns.io[columns.overflowed] == "output"
    return found


def holds_mask(tensor: IndexedTensor) -> bool:
    """A table of 0 and -Inf, which no training makes of a weight."""
    stats = tensor.stats
    is_table = len(tensor.encoding.shape) > 1 and flaws(tensor) == {NEG_INF}
    return is_table and stats is not None and stats.max == 0 and not stats.min

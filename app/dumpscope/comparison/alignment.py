"""Decides how two tensors are laid over each other: as they are, reshaped, transposed, sliced or dequantised."""

import math
from collections.abc import Iterator
from itertools import accumulate, islice, permutations
from operator import mul
from typing import NamedTuple

from dumpscope.errors import Invalid
from dumpscope.model.comparison import PairAlignment
from dumpscope.tensors import slices
from dumpscope.tensors.aligned_views import View
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Encoding
from dumpscope.tensors.indexed_tensor import IndexedTensor

Shape = tuple[int, ...]

_SCALES = ("{name}_scale", "{name}_scale_inv", "{module}.scale_weight", "{module}.scale")
_ZERO_POINTS = ("{name}_zero_point", "{module}.zero_point")
_MOST_ORDERED_AXES = 5
_MOST_ORDERS = 2


class Alignment(NamedTuple):
    """The views of a pair that are compared. The default is both tensors as they are."""

    left: View = View()
    right: View = View()

    @property
    def is_sliced(self) -> bool:
        return bool(self.left.box or self.right.box)

    @property
    def is_scaled(self) -> bool:
        return bool(self.left.scale or self.right.scale)

    @property
    def in_words(self) -> str:
        done = {"as a slice": self.is_sliced, "transposed": self.right.order, "times its scale": self.is_scaled}
        return " and ".join(words for words, applies in done.items() if applies)

    def record(self) -> PairAlignment:
        left, right = (slices.as_text(view.box) if view.box else None for view in self)
        axes = list(self.right.order) if self.right.order else None
        return PairAlignment(left_slice=left, right_slice=right, right_axes=axes, scaled=self.is_scaled)


AS_THEY_ARE = Alignment()


def is_reshape(one: Shape, other: Shape) -> bool:
    """Whether merging axes of one gives the other, with axes of length 1 left out."""
    if one == other or math.prod(one) != math.prod(other):
        return one == other
    cuts, other_cuts = ({*accumulate(shape, mul, initial=1)} for shape in (one, other))
    return cuts <= other_cuts or other_cuts <= cuts


def alignments(left: Encoding, right: Encoding) -> list[Alignment]:
    """Every way in which the right may hold the left's values, the plainest first."""
    if left.layout != right.layout or left.size != right.size:
        return []
    plain = [AS_THEY_ARE] if is_reshape(left.shape, right.shape) else []
    orders = islice(_orders(left.shape, right.shape), _MOST_ORDERS)
    return plain + [Alignment(right=View(order=order)) for order in orders]


def _orders(left: Shape, right: Shape) -> Iterator[Shape]:
    wanted = [length for length in left if length != 1]
    long = tuple(axis for axis, length in enumerate(right) if length != 1)
    if len(wanted) == len(long) <= _MOST_ORDERED_AXES:
        for order in permutations(long):
            if order != long and [right[axis] for axis in order] == wanted:
                yield (*(axis for axis in range(len(right)) if axis not in long), *order)


def sliced(left: IndexedTensor, right: IndexedTensor, texts: tuple[str | None, str | None]) -> Alignment | None:
    """None unless the sides' slices give the two one shape."""
    if not (any(texts) and left.has_values and right.has_values):
        return None
    try:
        ours, theirs = slices.select(texts[0], left.encoding.shape), slices.select(texts[1], right.encoding.shape)
    except Invalid:  # it has too few axes
        return None
    fits = math.prod(ours.shape) and is_reshape(ours.shape, theirs.shape)
    return Alignment(View(ours.box), View(theirs.box)) if fits else None


def quantisation(tensor: IndexedTensor, by_name: dict[str, IndexedTensor]) -> list[IndexedTensor]:
    """The scale that is stored beside a weight of one byte, and then its zero point."""
    dtype = DTYPES.get(tensor.encoding.dtype)
    if tensor.role != "weight" or not tensor.has_values or dtype is None or dtype.itemsize > 1:
        return []

    def beside(patterns: tuple[str, ...]) -> list[IndexedTensor]:
        names = (each.format(name=tensor.node, module=tensor.node.rpartition(".")[0]) for each in patterns)
        return [by_name[name] for name in names if name in by_name and _spreads(by_name[name], tensor)][:1]

    scale = beside(_SCALES)
    return scale and scale + beside(_ZERO_POINTS)


def _spreads(factors: IndexedTensor, tensor: IndexedTensor) -> bool:
    counts, shape = factors.encoding.shape, tensor.encoding.shape
    lengths = (*shape, *[1] * len(counts))
    fits = all(0 < count <= length for count, length in zip(counts, lengths, strict=False))
    return fits and factors.has_values and factors.id != tensor.id

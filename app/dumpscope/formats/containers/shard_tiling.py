"""Puts shards together as one tensor."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import product

from dumpscope.errors import Unreadable
from dumpscope.tensors.encoding import Encoding, Shard, c_axes

_MOST_SPLIT_AXES = 6

#: Where a box begins, and its shape.
_Box = tuple[tuple[int, ...], tuple[int, ...]]


def joined(shape: tuple[int, ...], shards: Sequence[Shard]) -> Encoding:
    """Takes one or more, with values. Raises unless they fill the shape, each place once."""
    dtype = shards[0].encoding.dtype
    boxes = [(each.starts, each.encoding.shape) for each in shards]
    fits = all(len(starts) == len(sizes) == len(shape) for starts, sizes in boxes)
    if not fits or any(each.encoding.dtype != dtype for each in shards) or not _tile(shape, boxes):
        raise Unreadable("its shards do not fill its shape; save the checkpoint again")
    return Encoding(dtype, shape, axes=c_axes(shape), shards=tuple(shards))


def _tile(shape: tuple[int, ...], boxes: Sequence[_Box]) -> bool:
    """Boxes fill a shape exactly if their corners cancel, counted with alternating signs, up to the shape's own."""
    split = [axis for axis, length in enumerate(shape) if any((s[axis], n[axis]) != (0, length) for s, n in boxes)]
    if len(split) > _MOST_SPLIT_AXES:
        return False
    corners: Counter[tuple[int, ...]] = Counter()
    for weight, (starts, sizes) in [(-1, ((0,) * len(shape), shape)), *((1, each) for each in boxes)]:
        for ends in product((0, 1), repeat=len(split)):
            corner = tuple(starts[axis] + end * sizes[axis] for axis, end in zip(split, ends, strict=True))
            corners[corner] += weight * (-1) ** sum(ends)
    return not any(corners.values())


def boxes_of_run(shape: tuple[int, ...], start: int, stop: int) -> Iterator[tuple[int, _Box]]:
    """The few boxes that make up a run of elements in C order, each with its first element."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    while start < stop:
        starts = tuple(start // stride % length for stride, length in zip(strides, shape, strict=True))
        axis = next(axis for axis, stride in enumerate(strides) if not start % stride and stride <= stop - start)
        count = min((stop - start) // strides[axis], shape[axis] - starts[axis])
        yield start, (starts, (*[1] * axis, count, *shape[axis + 1 :]))
        start += count * strides[axis]

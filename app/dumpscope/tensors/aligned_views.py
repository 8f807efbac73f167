"""A stored tensor as a comparison reads it: sliced, with its axes in another order, or times its quantisation scale."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.storage.files import Files
from dumpscope.tensors.dtypes import as_float64
from dumpscope.tensors.encoding import TensorLocation
from dumpscope.tensors.reader import Box, Reader, split, whole

_CHUNK = 1 << 20


class View(NamedTuple):
    """How to read a tensor for a comparison. The defaults read it as it is stored."""

    box: Box | None = None
    order: tuple[int, ...] | None = None
    """Of its axes."""
    scale: TensorLocation | None = None
    """One factor, one for each row, or one for each block."""
    zero_point: TensorLocation | None = None


def chunks(files: Files, reader: Reader, view: View) -> Iterator[Array]:
    """The view's values in C order, as flat arrays."""
    box = view.box or whole(reader.encoding.shape)
    order = view.order or tuple(range(len(box)))
    for piece in split(tuple(box[axis] for axis in order), _CHUNK):
        own = tuple(piece[order.index(axis)] for axis in range(len(box)))
        values = reader.read(own)
        if view.scale:
            shape = reader.encoding.shape
            zero = _spread(files, view.zero_point, shape, own) if view.zero_point else 0.0
            values = (as_float64(values) - zero) * _spread(files, view.scale, shape, own)
        yield values.transpose(order).reshape(-1)


def _spread(files: Files, factors: TensorLocation, shape: tuple[int, ...], box: Box) -> Array:
    """The factor of each element of the box."""
    counts = factors.encoding.shape
    blocks = [
        np.array(indices) // _block_length(length, count)
        for indices, length, count in zip(box, shape, counts, strict=False)
    ]
    blocks += [np.zeros(1, int)] * (len(counts) - len(blocks))
    with Reader(files, factors) as reader:
        needed = as_float64(reader.read(tuple(range(each.min(), each.max() + 1) for each in blocks)))
    found: Array = needed[np.ix_(*(each - each.min() for each in blocks))] if blocks else needed
    return found.reshape((*found.shape, *[1] * len(shape))[: len(shape)])


def _block_length(length: int, count: int) -> int:
    """Where the last block is short, the others are a power of two long."""
    return length // count if length % count == 0 else 1 << (length // count).bit_length()

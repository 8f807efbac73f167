"""Records that say where a tensor's values lie in a file, and how to decode them."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from dumpscope.model.tensors import HOST_LAYOUT
from dumpscope.tensors.dtypes import DTYPES


class Axis(NamedTuple):
    """The stride of one axis, in elements.

    Index `i` lies at `i * stride`, or on a blocked axis at `i // block * block_stride + i % block * stride`. Blocks
    describe padded device formats, so reading one restores and crops it with no code of its own.
    """

    stride: int
    block: int = 0
    block_stride: int = 0


class Shard(NamedTuple):
    """One box of a tensor that is stored in several places."""

    file: str
    """Relative to the folder of the tensor's own file."""
    offset: int
    stamp: int
    starts: tuple[int, ...]
    """Where the box begins, along each axis."""
    encoding: "Encoding"


class Encoding(NamedTuple):
    """How a tensor's values are stored: dtype, shape, byte order, strides and compression."""

    dtype: str
    shape: tuple[int, ...]
    layout: str = HOST_LAYOUT
    big_endian: bool = False
    axes: tuple[Axis, ...] | None = None
    """None for C order."""
    inflate_skip: int | None = None
    """Set when the bytes are a raw deflate stream: how many inflated bytes come before the values."""
    packing: str | None = None
    """Set when the bytes must be converted: see `unpacking`."""
    shards: tuple[Shard, ...] = ()
    """They fill the shape exactly. The tensor's own offset then means nothing."""

    @property
    def is_verbatim(self) -> bool:
        """Whether the values lie in one file as they are."""
        return self.inflate_skip is None and self.packing is None and not self.shards

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The size of the values in bytes. It is 0 for a dtype that only a statistics dump can name."""
        return self.size * DTYPES[self.dtype].itemsize if self.dtype in DTYPES else 0

    @property
    def dense(self) -> bool:
        """Whether the values fill one run of bytes, in whichever order."""
        return not self.shards and (self.axes is None or self.axes == fortran_axes(self.shape))


class TensorLocation(NamedTuple):
    """Everything needed to read a tensor: its file, offset and encoding."""

    file: str
    """Relative to the dump."""
    offset: int
    stamp: int
    """The identity that the file had when it was indexed."""
    encoding: Encoding


@lru_cache(maxsize=4096)
def bytes_of(encoding: Encoding) -> int:
    """A cached `Encoding.nbytes`, for loops over many tensors with few encodings."""
    return encoding.nbytes


def fortran_axes(shape: Sequence[int]) -> tuple[Axis, ...]:
    return tuple(Axis(math.prod(shape[:axis])) for axis in range(len(shape)))


def c_axes(shape: Sequence[int]) -> tuple[Axis, ...]:
    return fortran_axes(shape[::-1])[::-1]

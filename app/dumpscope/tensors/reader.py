"""Reads any part of a stored tensor in pieces of bounded size, touching only the bytes near those asked for."""

import math
import os
from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import product
from typing import Any, Self, TypeVar

import numpy as np

from dumpscope.errors import Changed, Incomplete
from dumpscope.model.arrays import Array
from dumpscope.storage.files import Files, join, refusal
from dumpscope.storage.stamps import stamp_of
from dumpscope.tensors.deflate import Inflater
from dumpscope.tensors.dtypes import DTYPES, aligned_empty
from dumpscope.tensors.encoding import Axis, TensorLocation, c_axes
from dumpscope.tensors.unpacking import Unpacker

Result = TypeVar("Result")

#: The indices to take along each axis of a tensor. A step may be negative.
Box = tuple[range, ...]

_Index = TypeVar("_Index", int, Array)

CHUNK_BYTES = 1 << 20
# Values that are stored in another order are gathered from all over the file, so larger pieces save passes.
_REORDERED_CHUNK_BYTES = 16 << 20
_CHEAP_GAP_BYTES = 32 << 10
_LONGEST_READ_BYTES = 4 << 20


def whole(shape: tuple[int, ...]) -> Box:
    """The box that covers every element of a shape."""
    return tuple(range(length) for length in shape)


def split(box: Box, max_elements: int) -> Iterator[Box]:
    """Splits `box` into boxes of at most `max_elements`, in C order."""
    lengths = [len(indices) for indices in box]
    if 0 in lengths:
        return
    if math.prod(lengths) <= max_elements:
        yield box
        return
    axis = next(axis for axis in range(len(box)) if math.prod(lengths[axis + 1 :]) <= max_elements)
    rows = max_elements // math.prod(lengths[axis + 1 :])
    for outer in product(*box[:axis]):
        for start in range(0, lengths[axis], rows):
            yield (*(range(i, i + 1) for i in outer), box[axis][start : start + rows], *box[axis + 1 :])


def ensure_unchanged(status: os.stat_result, location: TensorLocation) -> None:
    if stamp_of(status) != location.stamp:
        raise Changed("it changed while it was being read; try again once its writer has finished")


def ensure_filled(filled: int, wanted: int) -> None:
    if filled < wanted:
        raise Incomplete("it ends before its values do; its writer was probably stopped")


def decode_in_place(raw: Array, dtype: np.dtype[Any], big_endian: bool) -> None:
    """Turns stored bytes into native ones. Any non-zero byte is a true bool."""
    if big_endian:
        word = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
        raw.view(f"u{word}").byteswap(inplace=True)
    if dtype.kind == "b":
        np.minimum(raw, 1, out=raw)


class Reader:
    """One open tensor. Arrays come out in native byte order and host layout, in the tensor's own dtype."""

    def __init__(self, files: Files, location: TensorLocation) -> None:
        self.encoding = location.encoding
        self.dtype = DTYPES[self.encoding.dtype]
        self._location = location
        self._axes = self.encoding.axes or c_axes(self.encoding.shape)
        self._files = files
        self._descriptor = -1
        self._decoder: Inflater | Unpacker | None = None
        if self.encoding.shards:  # each is opened as it is read
            return
        self._descriptor, status = files.open(location.file)
        if self.encoding.packing:
            self._decoder = Unpacker(self._descriptor, location.offset, self.encoding)
        elif self.encoding.inflate_skip is not None:
            self._decoder = Inflater(self._descriptor, location.offset)
        try:
            ensure_unchanged(status, location)
        except Changed:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def chunks(self, box: Box | None = None, max_elements: int | None = None) -> Iterator[Array]:
        """The box's values in C order, as flat arrays of at most `max_elements`."""
        box = whole(self.encoding.shape) if box is None else box
        if max_elements is None:
            max_elements = (
                CHUNK_BYTES if self.encoding.axes is None else _REORDERED_CHUNK_BYTES
            ) // self.dtype.itemsize
        for piece in split(box, max_elements):
            yield self.read(piece).reshape(-1)

    def unordered(self, box: Box | None = None) -> Iterator[Array]:
        """The box's values in whichever order reads fastest. Each array lasts until the next is asked for."""
        if self.encoding.dense and box in (None, whole(self.encoding.shape)):
            return self.runs(0, self.encoding.size, CHUNK_BYTES // self.dtype.itemsize)
        return self.chunks(box)

    def pass_to(self, consume: Callable[[int, int], Result], start: int) -> Result:
        """Calls `consume` with the file's descriptor and the offset of element `start`, so it can read by itself."""
        result = consume(self._descriptor, self._location.offset + start * self.dtype.itemsize)
        try:
            ensure_unchanged(os.fstat(self._descriptor), self._location)
        except OSError as error:
            raise refusal(error) from None
        return result

    def runs(self, start: int, stop: int, max_elements: int) -> Iterator[Array]:
        """A dense tensor's elements in the file's order, in one buffer that each step overwrites."""
        buffer = aligned_empty(min(max_elements, stop - start), self.dtype)
        for position in range(start, stop, max_elements):
            yield self.read_run(position, buffer[: stop - position])

    def read(self, box: Box) -> Array:
        """The box as one C-ordered array with the tensor's number of axes. The caller bounds its size."""
        values = np.empty([len(indices) for indices in box], self.dtype)
        if values.size:
            flips = tuple(slice(None, None, -1 if indices.step < 0 else 1) for indices in box)
            ascending = tuple(indices[flip] for indices, flip in zip(box, flips, strict=True))
            (self._join_shards if self.encoding.shards else self._gather)(ascending, values[flips] if flips else values)
        return values

    def read_run(self, start: int, into: Array) -> Array:
        """Fills a contiguous array with the elements stored from `start` on, in the file's order."""
        raw = into.reshape(-1).view(np.uint8)
        position = start * self.dtype.itemsize
        try:
            if self._decoder:
                filled = self._decoder.read_into(raw, (self.encoding.inflate_skip or 0) + position)
            else:
                filled = os.preadv(self._descriptor, [raw.data], self._location.offset + position)
            ensure_unchanged(os.fstat(self._descriptor), self._location)
        except OSError as error:
            raise refusal(error) from None
        ensure_filled(filled, raw.size)
        decode_in_place(raw, self.dtype, self.encoding.big_endian)
        return into

    def _join_shards(self, box: Box, into: Array) -> None:
        folder = self._location.file.rpartition("/")[0]
        for shard in self.encoding.shards:
            bounds = zip(box, shard.starts, shard.encoding.shape, strict=True)
            inside = tuple(
                slice(bisect_left(own, start), bisect_left(own, start + size)) for own, start, size in bounds
            )
            taken = [indices[part] for indices, part in zip(box, inside, strict=True)]
            if all(taken):
                own = tuple(
                    range(each.start - at, each.stop - at, each.step)
                    for each, at in zip(taken, shard.starts, strict=True)
                )
                location = TensorLocation(join(folder, shard.file), shard.offset, shard.stamp, shard.encoding)
                with Reader(self._files, location) as reader:
                    reader._gather(own, into[inside] if inside else into)

    def _gather(self, box: Box, into: Array) -> None:
        pairs = list(zip(self._axes, box, strict=True))
        first = sum(_offset(axis, indices[0]) for axis, indices in pairs)
        extents = [_offset(axis, indices[-1]) - _offset(axis, indices[0]) for axis, indices in pairs]
        span = sum(extents) + 1
        if self.encoding.axes is None and span == into.size and into.flags.c_contiguous:
            self.read_run(first, into)
        elif span * self.dtype.itemsize <= min(max(_CHEAP_GAP_BYTES, 4 * into.nbytes), _LONGEST_READ_BYTES):
            into[...] = _pick(self.read_run(first, np.empty(span, self.dtype)), pairs)
        else:
            widest = extents.index(max(extents))
            middle = len(box[widest]) // 2
            for half in slice(middle), slice(middle, None):
                part = (*box[:widest], box[widest][half], *box[widest + 1 :])
                self._gather(part, into[(slice(None),) * widest + (half,)])


def _offset(axis: Axis, index: _Index) -> _Index:
    if axis.block:
        offset: _Index = index // axis.block * axis.block_stride + index % axis.block * axis.stride
        return offset
    return index * axis.stride


def _pick(run: Array, pairs: list[tuple[Axis, range]]) -> Array:
    """The elements of a box, out of the stored run that starts with its first one."""
    if not any(axis.block for axis, _ in pairs):
        strides = [axis.stride * indices.step * run.itemsize if len(indices) > 1 else 0 for axis, indices in pairs]
        return np.ndarray([len(indices) for _, indices in pairs], run.dtype, run.view(np.uint8), strides=strides)
    offsets = [_offset(axis, np.arange(indices.start, indices.stop, indices.step)) for axis, indices in pairs]
    picked: Array = np.take(run, sum(np.ix_(*(along - along[0] for along in offsets))))
    return picked

"""Reads a MindSpore `.ckpt`: a protobuf message for each tensor, or for each slice of a large one.

The fields are walked by hand, since a protobuf library would read all values into memory.
"""

from collections.abc import Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.containers.contents import MOST_TENSORS, Contents, checked_name, quoted
from dumpscope.formats.containers.shard_tiling import boxes_of_run, joined
from dumpscope.formats.shapes import checked_shape
from dumpscope.storage.files import Entry, Files
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Encoding, Shard
from dumpscope.tensors.unpacking import BITS_OF

# Each is a field's number with its wire type. A value's name has the same key as the value itself.
_VALUE, _TENSOR, _MAP_TENSOR, _LENGTH, _PACKED_LENGTHS, _TYPE, _CONTENT = 0x0A, 0x12, 0x1A, 0x08, 0x0A, 0x12, 0x1A
_HEAD_BYTES = 4096
_CHECKSUM, _CHECKSUM_BYTES = b"crc_num", 17
_TEXT, _MAP = "str", "a MapParameter"
_DAMAGED = "it is a damaged MindSpore checkpoint; save it again"
_CUT = "it ends within a tensor; its writer was probably stopped, so save it again"


class _Slice(NamedTuple):
    name: str
    shape: tuple[int, ...]
    type: str
    offset: int
    length: int


class _Cursor:
    """Reads the first bytes of a message."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self.position = 0

    def number(self) -> int:
        found = 0
        for shift in range(0, 70, 7):
            byte = self.take(1)[0]
            found |= (byte & 0x7F) << shift
            if byte < 0x80:
                return found
        raise Unreadable(_DAMAGED)

    def take(self, count: int) -> bytes:
        self.position += count
        if self.position > len(self._data):
            raise Incomplete(_CUT) if len(self._data) < _HEAD_BYTES else Unreadable(_DAMAGED)
        return self._data[self.position - count : self.position]

    def length_of(self, key: int) -> int:
        if self.number() != key:
            raise Unreadable(_DAMAGED)
        return self.number()


def starts_as_mindspore(files: Files, path: str) -> bool:
    return files.read_at(path, 0, 1) == bytes([_VALUE])


def read_mindspore_checkpoint(files: Files, path: str, entry: Entry) -> Contents:
    contents = Contents(is_ordered=True)
    for name, group in groupby(_slices(files, path, entry.size), attrgetter("name")):
        slices = list(group)
        try:
            encoding = None if slices[0].type == _TEXT else _encoding(slices, entry)
        except Unreadable as error:
            contents.refused.append((name, error.detail))
        else:
            if encoding:
                contents.add(name, encoding, slices[0].offset)
    return contents


def _slices(files: Files, path: str, size: int) -> Iterator[_Slice]:
    start = 0
    for _ in range(MOST_TENSORS):
        head = files.read_at(path, start, _HEAD_BYTES)
        if start == size or (head.startswith(_CHECKSUM) and size - start == _CHECKSUM_BYTES):
            return
        if _CHECKSUM.startswith(head[: len(_CHECKSUM)]):
            raise Incomplete(_CUT)
        cursor = _Cursor(head)
        length = cursor.length_of(_VALUE)
        end = start + cursor.position + length
        if end > size:
            raise Incomplete(_CUT)
        found = _slice(cursor, start)
        if found.type != _MAP and found.offset + found.length != end:
            raise Unreadable(_DAMAGED)
        yield found
        start = end
    raise Unreadable(f"it holds more than {MOST_TENSORS:,} tensors; split it")


def _slice(cursor: _Cursor, start: int) -> _Slice:
    name = checked_name(cursor.take(cursor.length_of(_VALUE)).decode(errors="replace"))
    key, shape = cursor.number(), []
    cursor.number()
    if key == _MAP_TENSOR:
        return _Slice(name, (), _MAP, 0, 0)
    while key == _TENSOR and (field := cursor.number()) != _TYPE:
        if field not in (_LENGTH, _PACKED_LENGTHS):
            raise Unreadable(_DAMAGED)
        stop = cursor.position + 1 if field == _LENGTH else cursor.number() + cursor.position
        while cursor.position < stop:
            shape.append(cursor.number())
    if key != _TENSOR:
        raise Unreadable(_DAMAGED)
    kind = checked_name(cursor.take(cursor.number()).decode(errors="replace"))
    length = cursor.length_of(_CONTENT)
    return _Slice(name, checked_shape(shape), kind, start + cursor.position, length)


def _encoding(slices: list[_Slice], entry: Entry) -> Encoding:
    first, total = slices[0], sum(each.length for each in slices)
    dtype = first.type.lower()
    if dtype not in DTYPES or dtype in BITS_OF:
        raise Unreadable(
            f"it is {first.type if first.type == _MAP else quoted(first.type)}, which is not read; save it as Float32"
        )
    itemsize = DTYPES[dtype].itemsize
    # A scalar is saved with the shape [0].
    encoding = Encoding(dtype, () if first.shape == (0,) and total else first.shape)
    if encoding.nbytes != total or any(each.length % itemsize for each in slices):
        raise Unreadable(f"its shape and type need {encoding.nbytes:,} bytes, but it has {total:,}; save it again")
    if first.length == total:
        return encoding
    if not encoding.shape:
        raise Unreadable(_DAMAGED)
    shards, start = [], 0
    for each in slices:
        for element, (starts, shape) in boxes_of_run(encoding.shape, start, start + each.length // itemsize):
            offset = each.offset + (element - start) * itemsize
            shards.append(Shard(entry.name, offset, entry.stamp, starts, Encoding(dtype, shape)))
        start += each.length // itemsize
    return joined(encoding.shape, shards)

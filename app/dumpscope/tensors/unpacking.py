"""Random access to values whose bytes must be converted first."""

import os

import numpy as np

from dumpscope.errors import Unreadable
from dumpscope.model.arrays import Array
from dumpscope.tensors.encoding import Encoding

#: Bytes that were taken for Latin-1 text and saved as UTF-8, which is how a pickle of protocol 2 holds them.
TEXT = "text"
#: The platform's `long double`, read as float64.
LONG_DOUBLE = "longdouble"
#: Items of under a byte, the lowest bits first.
BITS = "bits"
BITS_OF = {"float4_e2m1fn": 4, "float6_e2m3fn": 6, "float6_e3m2fn": 6}


class Unpacker:
    """Reads as if the values were stored plainly."""

    def __init__(self, descriptor: int, start: int, encoding: Encoding) -> None:
        self._descriptor = descriptor
        self._start = start
        self._encoding = encoding
        self._decoded: bytes | None = None

    def read_into(self, raw: Array, position: int) -> int:
        """Fills `raw` from `position` on. Returns the byte count, which is short if the file ends first."""
        convert = {TEXT: self._from_text, LONG_DOUBLE: self._from_long_double}.get(self._encoding.packing or "")
        values = (convert or self._from_bits)(position, raw.size)
        raw[: len(values)] = values
        return len(values)

    def _from_text(self, position: int, count: int) -> Array:
        """A pickle's size is limited, so all of it is decoded at once."""
        if self._decoded is None:
            size = self._encoding.nbytes
            try:
                text = os.pread(self._descriptor, 2 * size, self._start).decode(errors="replace")
                self._decoded = text[:size].encode("latin-1")
            except UnicodeEncodeError:
                raise Unreadable("its values are damaged; save it again") from None
        return np.frombuffer(self._decoded, np.uint8)[position : position + count]

    def _from_long_double(self, position: int, count: int) -> Array:
        size = np.dtype(np.longdouble).itemsize
        data = os.pread(self._descriptor, count // 8 * size, self._start + position // 8 * size)
        with np.errstate(all="ignore"):
            return np.frombuffer(data, np.longdouble, len(data) // size).astype(np.float64).view(np.uint8)

    def _from_bits(self, position: int, count: int) -> Array:
        width = BITS_OF[self._encoding.dtype]
        first, skipped = divmod(position * width, 8)
        data = os.pread(self._descriptor, (skipped + count * width + 7) // 8, self._start + first)
        bits = np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")[skipped:]
        whole = bits[: min(len(bits) // width, count) * width].reshape(-1, width)
        return np.packbits(whole, axis=1, bitorder="little").reshape(-1)

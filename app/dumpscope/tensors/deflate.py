"""Random access into a raw deflate stream, for the members of a compressed archive."""

import os
import zlib

import numpy as np

from dumpscope.errors import Unreadable
from dumpscope.model.arrays import Array

_STEP_BYTES = 1 << 20
_READ_BYTES = 32 << 10
_MOST_CHECKPOINTS = 128


class Inflater:
    """Decompresses a deflate stream from any position.

    It keeps a bounded number of checkpoints, so that a reversed or transposed read need not start over each time.
    """

    def __init__(self, descriptor: int, start: int) -> None:
        self._descriptor = descriptor
        self._stream = zlib.decompressobj(-zlib.MAX_WBITS)
        self._file_position = start
        self._position = 0
        self._spacing = _STEP_BYTES
        self._checkpoints = [(self._stream.copy(), start)]

    def read_into(self, raw: Array, position: int) -> int:
        """Fills `raw` from `position` on. Returns the byte count, which is short if the stream ends first."""
        nearest = min(position // self._spacing, len(self._checkpoints) - 1)
        if not nearest * self._spacing <= self._position <= position:
            stream, self._file_position = self._checkpoints[nearest]
            self._stream, self._position = stream.copy(), nearest * self._spacing
        while self._position < position:
            if not self._inflate(position - self._position):
                return 0
        filled = 0
        while filled < raw.size and (data := self._inflate(raw.size - filled)):
            raw[filled : filled + len(data)] = np.frombuffer(data, np.uint8)
            filled += len(data)
        return filled

    def _inflate(self, max_bytes: int) -> bytes:
        while not self._stream.eof:
            compressed = self._stream.unconsumed_tail
            if not compressed:
                compressed = os.pread(self._descriptor, _READ_BYTES, self._file_position)
                self._file_position += len(compressed)
            try:
                data = self._stream.decompress(compressed, min(max_bytes, _STEP_BYTES - self._position % _STEP_BYTES))
            except zlib.error as error:
                raise Unreadable(f"its compressed values are damaged ({error}); save it again") from None
            if data or not compressed:
                self._position += len(data)
                self._keep_checkpoint()
                return data
        return b""

    def _keep_checkpoint(self) -> None:
        if self._position == len(self._checkpoints) * self._spacing:
            self._checkpoints.append((self._stream.copy(), self._file_position))
            if len(self._checkpoints) > _MOST_CHECKPOINTS:
                self._checkpoints = self._checkpoints[::2]
                self._spacing *= 2

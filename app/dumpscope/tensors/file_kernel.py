"""The compiled loop that reads a long run of floats and summarises it, without ever taking the interpreter lock."""

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.storage.jit import compiled
from dumpscope.storage.system_calls import pread
from dumpscope.tensors.summary_kernels import tally_blocks, widen_bfloat16, widen_float16


@compiled
def tally_file(
    file: int, offset: int, count: int, exponent_bits: int, halves: Array, singles: Array, bounds: Array, tallies: Array
) -> None:
    """Tallies `count` floats, a chunk of `len(singles)` at a time. Stops at a short read, leaving later rows alone.

    They are float32 if `halves` is empty; else float16 or bfloat16, as `exponent_bits` is 5 or 8.
    """
    width = 2 if len(halves) else 4
    buffer = np.intp(halves.ctypes.data if len(halves) else singles.ctypes.data)
    bits, block = singles.view(np.int32), np.int64(bounds[1])
    for start in range(0, count, len(singles)):
        length = min(len(singles), count - start)
        if pread(file, buffer, length * width, offset + start * width) != length * width:
            return
        if len(halves) and exponent_bits == 5:
            widen_float16(halves, bits)
        elif len(halves):
            widen_bfloat16(halves, bits)
        blocks = (length + block - 1) // block
        bounds[blocks] = length
        rows = tallies[start // block :]
        tally_blocks(singles, bits, np.uint32(1 << 31), np.int32(0x7F80_0000), bounds[: blocks + 1], rows)

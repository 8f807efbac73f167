"""The Numba loop that reads a long run of floats from a file and summarises it, without taking the GIL."""

import numpy as np

from dumpscope.model.arrays import Array
from dumpscope.storage.jit import compiled
from dumpscope.storage.system_calls import pread
from dumpscope.tensors.summary_kernels import accumulate_blocks, widen_bfloat16, widen_float16


@compiled
def accumulate_file(
    file: int,
    offset: int,
    count: int,
    exponent_bits: int,
    halves: Array,
    singles: Array,
    bounds: Array,
    accumulators: Array,
) -> None:
    """Accumulates `count` floats, `len(singles)` at a time. Stops at a short read, leaving later rows alone.

    They are float32 if `halves` is empty. Otherwise they are float16 if `exponent_bits` is 5, and bfloat16 if it is 8.
    """
    width = 2 if len(halves) else 4
    buffer = np.intp(halves.ctypes.data if len(halves) else singles.ctypes.data)
    bits = singles.view(np.int32)
    block = np.int64(bounds[1])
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
        rows = accumulators[start // block :]
        accumulate_blocks(singles, bits, np.uint32(1 << 31), np.int32(0x7F80_0000), bounds[: blocks + 1], rows)

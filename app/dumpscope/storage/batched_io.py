"""Batched file I/O: stats or reads hundreds of files in one call that releases the GIL.

With files of a kilobyte, taking the GIL back after each system call costs more than the calls do. This handles only the
ordinary case: for a link or a failure it gives None or -1, and `Files` handles that file by itself.
"""

import ctypes
import os
import stat
import sys
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from dumpscope.model.arrays import Array
from dumpscope.storage.parallel_io import on_threads
from dumpscope.storage.stamps import stamps_of

# Numba is worth loading for this many files, in one call or in one task.
_MANY_IN_A_CALL = 200
_MANY_IN_A_TASK = 1000
# For fewer files, setting up the arrays costs more than it saves.
_SMALLEST_BATCH = 4
_UNTRIED = -2
_THREADS = 100
# `struct statx`, which unlike `struct stat` is the same on every processor.
_STATX_DTYPE = np.dtype(
    {
        "names": ["mode", "inode", "size", "changed", "changed_ns", "written", "written_ns"],
        "formats": ["u2", "u8", "i8", "i8", "u4", "i8", "u4"],
        "offsets": [28, 32, 40, 96, 104, 112, 120],
        "itemsize": 256,
    }
)


@cache
def supported() -> bool:
    return sys.platform == "linux" and sys.maxsize > 2**32 and hasattr(ctypes.CDLL(None), "statx")


def should_batch(file_count: int, files_in_task: int) -> bool:
    """True if there are enough files to make the compiled loops worth loading and calling."""
    return file_count >= (_SMALLEST_BATCH if files_in_task >= _MANY_IN_A_TASK else _MANY_IN_A_CALL) and supported()


def _pack_names(names: Sequence[str]) -> tuple[Array, Array]:
    """Returns a buffer of NUL-terminated names, which the caller must keep alive, and each name's address in it."""
    encoded = os.fsencode("\0".join(["", *names, ""]))
    if encoded.count(0) != len(names) + 1 or b"/" in encoded:
        raise ValueError("These are not names in one folder.")
    packed = np.frombuffer(encoded, np.uint8)
    addresses = np.flatnonzero(packed == 0)[:-1] + 1 + packed.ctypes.data
    return packed, addresses


def _stamps(statuses: Array) -> Array:
    """The stamp of each regular file, and -1 for anything else."""
    written, changed = (statuses[time] * 1_000_000_000 + statuses[f"{time}_ns"] for time in ("written", "changed"))
    # A time beyond the year 2200 would not fit in nanoseconds.
    unusual = (statuses["mode"] & 0o170000 != stat.S_IFREG) | (np.abs(statuses["written"]) > 7_000_000_000)
    return np.where(unusual, -1, stamps_of(statuses["size"], written, statuses["inode"], changed))


def sizes_and_stamps(folder: int, names: Sequence[str]) -> tuple[list[int], list[int]]:
    from dumpscope.storage.system_calls import stat_all

    _buffer, addresses = _pack_names(names)
    statuses = np.zeros(len(names), _STATX_DTYPE)
    stat_all(folder, addresses, statuses.ctypes.data)
    return statuses["size"].tolist(), _stamps(statuses).tolist()


def heads(folder: int, names: Sequence[str], length: int) -> list[bytes | None]:
    """Reads up to `length` bytes from the start of each file."""
    content = np.empty(len(names) * length, np.uint8)
    bounds = np.arange(len(names) + 1) * length
    filled = _read(content, bounds, [folder] * len(names), names, [0] * len(names), np.zeros(0, _STATX_DTYPE))
    whole = content.tobytes()
    spans = zip(bounds.tolist(), filled.tolist(), strict=False)
    return [None if count < 0 else whole[start : start + count] for start, count in spans]


def read_whole(content: Array, bounds: Array, folders: Array, names: Sequence[str], offsets: Sequence[int]) -> Array:
    """Reads file `i` from its offset into `content[bounds[i]:bounds[i + 1]]`.

    Returns each file's stamp from just after its read, or -1 if the read failed or was short.
    """
    statuses = np.zeros(len(names), _STATX_DTYPE)
    filled = _read(content, bounds, folders, names, offsets, statuses)
    return np.where(filled == np.diff(bounds), _stamps(statuses), -1)


def _read(
    content: Array, bounds: Array, folders: ArrayLike, names: Sequence[str], offsets: Sequence[int], statuses: Array
) -> Array:
    """Returns the number of bytes read from each file, or -1 where that failed."""
    from dumpscope.storage.system_calls import read_all

    _buffer, addresses = _pack_names(names)
    requests = np.column_stack([folders, addresses, bounds[:-1] + content.ctypes.data, np.diff(bounds), offsets])
    filled = np.full(len(names), _UNTRIED)

    def read(part: slice, continue_if_slow: bool = True) -> None:
        address = statuses[part].ctypes.data if len(statuses) else 0
        read_all(requests[part], address, filled[part], np.zeros(3, np.int64), continue_if_slow)

    read(slice(None), continue_if_slow=False)
    if untried := int(np.count_nonzero(filled == _UNTRIED)):
        per_thread = -(-untried // _THREADS)
        starts = range(len(names) - untried, len(names), per_thread)
        on_threads(read, [slice(start, start + per_thread) for start in starts], _THREADS)
    return filled


def warm_up() -> None:
    """Compiles both loops into Numba's cache."""
    if supported():
        sizes_and_stamps(-1, ["none"])
        heads(-1, ["none"], 1)

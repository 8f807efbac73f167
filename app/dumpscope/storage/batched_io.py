"""Stats or reads hundreds of files in one call that leaves the interpreter lock free.

With files of a kilobyte, winning the lock back after each system call costs more than the calls do. This handles
only the ordinary case: for a link or a failure it gives None or -1, and `Files` handles that file by itself.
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

# Loading Numba pays for this many files in one call, or for that many in one task.
_MANY_IN_A_CALL, _MANY_IN_A_TASK = 200, 1000
# Fewer than this do not repay setting up the arrays.
_FEW = 4
_UNTRIED = -2
_THREADS = 100
# `struct statx`, which unlike `struct stat` is the same on every processor.
_STATUS = np.dtype(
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
    return file_count >= (_FEW if files_in_task >= _MANY_IN_A_TASK else _MANY_IN_A_CALL) and supported()


def _packed(names: Sequence[str]) -> tuple[Array, Array]:
    """A buffer that the caller keeps alive, and each name's address in it."""
    encoded = os.fsencode("\0".join(["", *names, ""]))
    if encoded.count(0) != len(names) + 1 or b"/" in encoded:
        raise ValueError("These are not names in one folder.")
    packed = np.frombuffer(encoded, np.uint8)
    addresses = np.flatnonzero(packed == 0)[:-1] + 1 + packed.ctypes.data
    return packed, addresses


def _stamps(statuses: Array) -> Array:
    """-1 for all but a regular file."""
    written, changed = (statuses[time] * 1_000_000_000 + statuses[f"{time}_ns"] for time in ("written", "changed"))
    # A time beyond the year 2200 would not fit in nanoseconds.
    unusual = (statuses["mode"] & 0o170000 != stat.S_IFREG) | (np.abs(statuses["written"]) > 7_000_000_000)
    return np.where(unusual, -1, stamps_of(statuses["size"], written, statuses["inode"], changed))


def sizes_and_stamps(folder: int, names: Sequence[str]) -> tuple[list[int], list[int]]:
    from dumpscope.storage.system_calls import stat_all

    _buffer, addresses = _packed(names)
    statuses = np.zeros(len(names), _STATUS)
    stat_all(folder, addresses, statuses.ctypes.data)
    return statuses["size"].tolist(), _stamps(statuses).tolist()


def heads(folder: int, names: Sequence[str], length: int) -> list[bytes | None]:
    """Up to `length` bytes from the start of each file."""
    content, bounds = np.empty(len(names) * length, np.uint8), np.arange(len(names) + 1) * length
    filled = _read(content, bounds, [folder] * len(names), names, [0] * len(names), np.zeros(0, _STATUS))
    whole, spans = content.tobytes(), zip(bounds.tolist(), filled.tolist(), strict=False)
    return [None if count < 0 else whole[start : start + count] for start, count in spans]


def read_whole(content: Array, bounds: Array, folders: Array, names: Sequence[str], offsets: Sequence[int]) -> Array:
    """Fills `content` between each two `bounds` from a file's offset. Gives the stamps from just after the reads."""
    statuses = np.zeros(len(names), _STATUS)
    filled = _read(content, bounds, folders, names, offsets, statuses)
    return np.where(filled == np.diff(bounds), _stamps(statuses), -1)


def _read(
    content: Array, bounds: Array, folders: ArrayLike, names: Sequence[str], offsets: Sequence[int], statuses: Array
) -> Array:
    """How many bytes each file gave."""
    from dumpscope.storage.system_calls import read_all

    _buffer, addresses = _packed(names)
    requests = np.column_stack([folders, addresses, bounds[:-1] + content.ctypes.data, np.diff(bounds), offsets])
    filled = np.full(len(names), _UNTRIED)

    def read(part: slice, patient: bool = True) -> None:
        address = statuses[part].ctypes.data if len(statuses) else 0
        read_all(requests[part], address, filled[part], np.zeros(3, np.int64), patient)

    read(slice(None), patient=False)
    if untried := int(np.count_nonzero(filled == _UNTRIED)):
        share = -(-untried // _THREADS)
        on_threads(
            read, [slice(start, start + share) for start in range(len(names) - untried, len(names), share)], _THREADS
        )
    return filled


def warm_up() -> None:
    """Compiles both loops into Numba's cache."""
    if supported():
        sizes_and_stamps(-1, ["none"])
        heads(-1, ["none"], 1)

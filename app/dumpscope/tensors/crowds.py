"""Stats or reads hundreds of files of one folder in one call that leaves the interpreter lock free.

With files of a kilobyte, winning the lock back after each system call costs more than the calls do. This handles
only the ordinary case: for a link or a failure it gives None, and `Files` takes the long way.
"""

import ctypes
import os
import stat
import sys
from collections.abc import Sequence
from functools import cache

import numpy as np

from dumpscope.tensors.dtypes import Array
from dumpscope.tensors.overlap import on_threads

# Fewer files than this do not repay loading the compiler.
_CROWD = 200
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

#: Size, time of writing, inode and time of change.
Identity = tuple[int, int, int, int]


@cache
def supported() -> bool:
    return sys.platform == "linux" and sys.maxsize > 2**32 and hasattr(ctypes.CDLL(None), "statx")


def is_crowd(count: int) -> bool:
    return count >= _CROWD and supported()


def _packed(names: Sequence[str]) -> tuple[Array, Array]:
    """A buffer that the caller keeps alive, and each name's address in it."""
    packed = np.frombuffer(os.fsencode("\0".join(["", *names, ""])), np.uint8)
    addresses = np.flatnonzero(packed == 0)[:-1] + 1 + packed.ctypes.data
    if len(addresses) != len(names) or ord("/") in packed:
        raise ValueError("These are not names in one folder.")
    return packed, addresses


def _identities(statuses: Array) -> list[Identity | None]:
    """None for all but a regular file."""
    written, changed = (statuses[time] * 1_000_000_000 + statuses[f"{time}_ns"] for time in ("written", "changed"))
    found: list[Identity | None] = list(
        zip(statuses["size"].tolist(), written.tolist(), statuses["inode"].tolist(), changed.tolist(), strict=True)
    )
    # A time beyond the year 2200 would not fit in nanoseconds.
    unusual = (statuses["mode"] & 0o170000 != stat.S_IFREG) | (np.abs(statuses["written"]) > 7_000_000_000)
    for index in np.flatnonzero(unusual):
        found[index] = None
    return found


def identities(folder: int, names: Sequence[str]) -> list[Identity | None]:
    from dumpscope.tensors.system_calls import stat_all

    _buffer, addresses = _packed(names)
    statuses = np.zeros(len(names), _STATUS)
    stat_all(folder, addresses, statuses.ctypes.data)
    return _identities(statuses)


def contents(
    folder: int, names: Sequence[str], offsets: Sequence[int], lengths: Sequence[int], identify: bool
) -> tuple[list[bytes | None], list[Identity | None]]:
    """Up to each length in bytes and, if asked for, each file's identity just after it was read."""
    from dumpscope.tensors.system_calls import read_all

    _buffer, addresses = _packed(names)
    bounds = np.cumsum([0, *lengths])
    content = np.empty(bounds[-1], np.uint8)
    requests = np.column_stack([addresses, bounds[:-1] + content.ctypes.data, lengths, offsets])
    statuses, filled = np.zeros(len(names) * identify, _STATUS), np.full(len(names), _UNTRIED)

    def read(part: slice, patient: bool = True) -> None:
        read_all(
            folder, requests[part], statuses[part].ctypes.data * identify, filled[part], np.zeros(3, np.int64), patient
        )

    read(slice(None), patient=False)
    if untried := int(np.count_nonzero(filled == _UNTRIED)):
        share = -(-untried // _THREADS)
        on_threads(
            read, [slice(start, start + share) for start in range(len(names) - untried, len(names), share)], _THREADS
        )
    whole = content.tobytes()
    spans = zip(bounds.tolist(), filled.tolist(), strict=False)
    return [None if count < 0 else whole[start : start + count] for start, count in spans], _identities(statuses)


def warm_up() -> None:
    """Compiles both loops into Numba's cache."""
    if supported():
        identities(-1, ["none"])
        contents(-1, ["none"], [0], [0], identify=False)

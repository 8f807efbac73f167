"""Numba loops over Linux's file system calls. They never take the GIL, so threads run them in parallel."""

import os

import numpy as np
from numba import types

from dumpscope.model.arrays import Array
from dumpscope.storage.jit import compiled
from dumpscope.storage.parallel_io import SLOW_SECONDS

_INT, _POINTER = types.int32, types.intp
_openat = types.ExternalFunction("openat", _INT(_INT, _POINTER, _INT))
_statx = types.ExternalFunction("statx", _INT(_INT, _POINTER, _INT, _INT, _POINTER))
pread = types.ExternalFunction("pread", types.intp(_INT, _POINTER, types.intp, types.int64))
_close = types.ExternalFunction("close", _INT(_INT))
_clock_gettime = types.ExternalFunction("clock_gettime", _INT(_INT, _POINTER))

_OPEN_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_CLOEXEC
_AT_SYMLINK_NOFOLLOW = 0x100
_AT_EMPTY_PATH = 0x1000
_STATX_BASIC_STATS = 0x7FF
_CLOCK_MONOTONIC = 1
_STATX_BYTES = 256
_SLOW_NANOSECONDS = int(SLOW_SECONDS * 1e9)
_MOST_SLOW_IN_A_ROW = 4


@compiled
def stat_all(folder: int, names: Array, statuses: int) -> None:
    """Calls `statx` on each name. A failed call leaves its status as it was.

    `names` holds the addresses of NUL-terminated names, and `statuses` is the address of the results.
    """
    for i in range(len(names)):
        _statx(folder, names[i], _AT_SYMLINK_NOFOLLOW, _STATX_BASIC_STATS, statuses + i * _STATX_BYTES)


@compiled
def read_all(requests: Array, statuses: int, filled: Array, clock: Array, continue_if_slow: bool) -> None:
    """Opens, reads and closes one file for each request, and writes the byte counts to `filled`.

    A request is a folder's descriptor, the addresses of a name and a buffer, a length and an offset. If `statuses` is
    0, `statx` is not called. Unless `continue_if_slow`, it stops early on a filesystem that is slow per call, where
    many threads do better than one.
    """
    slow = before = 0
    for i in range(len(requests)):
        _clock_gettime(_CLOCK_MONOTONIC, np.intp(clock.ctypes.data))
        now = clock[0] * 1_000_000_000 + clock[1]
        slow = slow + 1 if i and now - before > _SLOW_NANOSECONDS else 0
        before = now
        if slow == _MOST_SLOW_IN_A_ROW and not continue_if_slow:
            return
        file = _openat(requests[i, 0], requests[i, 1], _OPEN_FLAGS)
        filled[i] = -1
        if file >= 0:
            filled[i] = pread(file, requests[i, 2], requests[i, 3], requests[i, 4])
            if statuses:
                # The clock's last word is 0, so it serves as the empty name.
                empty = np.intp(clock.ctypes.data) + 16
                _statx(file, empty, _AT_EMPTY_PATH, _STATX_BASIC_STATS, statuses + i * _STATX_BYTES)
            _close(file)

"""Compiled loops over Linux's file calls. They never take the interpreter lock, so threads run them side by side."""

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
_AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH, _STATX_BASIC_STATS, _CLOCK_MONOTONIC = 0x100, 0x1000, 0x7FF, 1
_STATX_BYTES = 256
_SLOW_NANOSECONDS, _MOST_SLOW_IN_A_ROW = int(SLOW_SECONDS * 1e9), 4


@compiled
def stat_all(folder: int, names: Array, statuses: int) -> None:
    """Takes the addresses of NUL-ended names, and of their statuses. A failed call leaves its status as it was."""
    for i in range(len(names)):
        _statx(folder, names[i], _AT_SYMLINK_NOFOLLOW, _STATX_BASIC_STATS, statuses + i * _STATX_BYTES)


@compiled
def read_all(requests: Array, statuses: int, filled: Array, clock: Array, patient: bool) -> None:
    """A request is an open folder, the addresses of a name and a buffer, a length and an offset.

    With `statuses` 0, none is taken. Unless `patient`, gives up on a filesystem that is slow per call, where
    many threads do better than one.
    """
    slow = before = 0
    for i in range(len(requests)):
        _clock_gettime(_CLOCK_MONOTONIC, np.intp(clock.ctypes.data))
        now = clock[0] * 1_000_000_000 + clock[1]
        slow = slow + 1 if i and now - before > _SLOW_NANOSECONDS else 0
        before = now
        if slow == _MOST_SLOW_IN_A_ROW and not patient:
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

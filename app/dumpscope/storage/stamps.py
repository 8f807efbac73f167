"""A file's identity in 63 bits. Any write or replacement changes it, even one that restores the time."""

import os

import numpy as np

from dumpscope.model.arrays import Array

_METADATA_BITS = 24
_METADATA_MASK = (1 << _METADATA_BITS) - 1
_WRITTEN_MASK = (1 << 63) - 1 - _METADATA_MASK


def stamp_of(status: os.stat_result) -> int:
    written = status.st_size, status.st_mtime_ns
    return hash(written) & _WRITTEN_MASK | hash((*written, status.st_ino, status.st_ctime_ns)) & _METADATA_MASK


def stamps_of(sizes: Array, written_ns: Array, inodes: Array, changed_ns: Array) -> Array:
    """As `stamp_of`, for many files at once."""
    columns = [column.tolist() for column in (sizes, written_ns, inodes, changed_ns)]
    written, whole = (np.fromiter(map(hash, zip(*some, strict=True)), np.int64) for some in (columns[:2], columns))
    return written & _WRITTEN_MASK | whole & _METADATA_MASK


def written_part(stamp: int) -> int:
    """The part of a stamp that `chmod` and a new hard link leave alone."""
    return stamp >> _METADATA_BITS

"""File stamps: a file's identity in 63 bits. Any write or replacement changes it, even one that restores the mtime."""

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
    """Computes `stamp_of` for many files at once."""
    columns = [column.tolist() for column in (sizes, written_ns, inodes, changed_ns)]
    written = np.fromiter(map(hash, zip(*columns[:2], strict=True)), np.int64)
    whole = np.fromiter(map(hash, zip(*columns, strict=True)), np.int64)
    return written & _WRITTEN_MASK | whole & _METADATA_MASK


def written_part(stamp: int) -> int:
    """The part of a stamp that `chmod` and a new hard link leave alone."""
    return stamp >> _METADATA_BITS

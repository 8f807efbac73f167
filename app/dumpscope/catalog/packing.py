"""Stores a NumPy record array and a JSON header as compressed bytes."""

import json
import zlib
from typing import Any

import numpy as np

from dumpscope.model.arrays import Array


def pack(header: Any, records: Array) -> bytes:
    """A line of JSON, then the records' first bytes, their second bytes and so on: alike bytes compress well."""
    head = json.dumps([records.dtype.descr, header], separators=(",", ":")).encode()
    planes = np.ascontiguousarray(records).view(np.uint8).reshape(len(records), records.itemsize).T
    return zlib.compress(head + b"\n" + planes.tobytes(), 1)


def unpack(data: bytes) -> tuple[Any, Array]:
    head, _, body = zlib.decompress(data).partition(b"\n")
    fields, header = json.loads(head)
    dtype = np.dtype(list(map(tuple, fields)))
    planes = np.frombuffer(body, np.uint8).reshape(dtype.itemsize, -1)
    return header, planes.T.copy().view(dtype).ravel()

"""Summarises stored tensors in one pass and flat memory: many small ones at once, a huge one piece by piece.

The way a tensor takes depends on its encoding alone, so its figures are the same in any batch and on any executor.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache, partial
from itertools import islice

import numpy as np

from dumpscope.errors import Unreadable
from dumpscope.model.arrays import Array
from dumpscope.storage import batched_io
from dumpscope.storage.files import Files, refusal
from dumpscope.storage.parallel_io import overlapped
from dumpscope.tensors.accumulators import (
    BLOCK,
    CHUNK,
    STORED_FLOATS,
    finish,
    merge,
    tally_chunks,
    tally_segments,
    tally_stored,
)
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Encoding, TensorLocation, bytes_of
from dumpscope.tensors.reader import Box, Reader, decode_in_place, ensure_filled, ensure_unchanged, split, whole
from dumpscope.tensors.stats import TensorStats

#: The tally of one piece of a tensor.
Partial = tuple[float, ...]

_PIECE_BYTES = 64 << 20
# Tensors whose bytes or tallies are held at once.
_WINDOW = 1024
# Above these sizes the wait for an open no longer matters, or many readers at once would take too much memory.
_OVERLAPPED_DENSE_BYTES = 8 << 20
_OVERLAPPED_GATHERED_BYTES = 256 << 10


def summarise(files: Files, locations: Sequence[TensorLocation]) -> list[TensorStats | Unreadable]:
    """Each tensor's figures, or why it could not be read. Complex values count by magnitude, bool as 0 and 1."""
    alike: defaultdict[tuple[str, bool] | bool, list[int]] = defaultdict(list)
    for index, location in enumerate(locations):
        alike[_way(location.encoding)].append(index)
    results: dict[int, TensorStats | Unreadable] = {}
    for way, indices in alike.items():
        for start in range(0, len(indices), _WINDOW):
            window = indices[start : start + _WINDOW]
            chosen = [locations[index] for index in window]
            found = _streamed(files, chosen, overlap=way) if isinstance(way, bool) else _joined(files, chosen)
            results.update(zip(window, found, strict=True))
    return [results[index] for index in range(len(locations))]


def pieces(encoding: Encoding) -> int:
    """Into how many parts a tensor divides that can be read independently."""
    if encoding.nbytes <= _PIECE_BYTES or encoding.inflate_skip is not None:
        return 1
    return -(-encoding.nbytes // _PIECE_BYTES) if encoding.dense else sum(1 for _ in _boxes(encoding))


def summarise_piece(files: Files, location: TensorLocation, index: int) -> Partial:
    with Reader(files, location) as reader:
        return tuple(merge([_tally_piece(reader, index)])[0].tolist())


def combine(partials: Sequence[Partial]) -> TensorStats:
    """The figures of a tensor from all its pieces, in whichever order they finished."""
    return finish(merge([np.array(sorted(partials))]))[0]


def warm_up() -> None:
    """Compiles every kernel into Numba's cache."""
    tally_chunks(np.zeros(CHUNK, DTYPES[dtype]) for dtype in ("bfloat16", "float16", "float32", "float64"))
    if batched_io.supported():
        tally_stored(-1, 0, 1, "float32")


@lru_cache(maxsize=4096)
def _way(encoding: Encoding) -> tuple[str, bool] | bool:
    """For a tensor of one block, what it must share with those it is joined to; else whether to overlap its read."""
    if encoding.dense and encoding.size <= BLOCK and encoding.inflate_skip is None:
        return encoding.dtype, encoding.big_endian
    return encoding.nbytes <= (_OVERLAPPED_DENSE_BYTES if encoding.dense else _OVERLAPPED_GATHERED_BYTES)


def _joined(files: Files, locations: Sequence[TensorLocation]) -> list[TensorStats | Unreadable]:
    """Small tensors of one type, in one call of the kernel."""
    paths, offsets, stamps, encodings = zip(*locations, strict=True)
    dtype = DTYPES[encodings[0].dtype]
    bounds = np.cumsum([0, *map(bytes_of, encodings)])
    raw = np.zeros(bounds[-1], np.uint8)
    left = files.fill(raw, bounds, paths, offsets, stamps)
    errors = overlapped(lambda i: _read_small(files, locations[i], raw[bounds[i] : bounds[i + 1]]), left)
    decode_in_place(raw, dtype, encodings[0].big_endian)
    found: list[TensorStats | Unreadable] = [
        *finish(tally_segments(raw.view(dtype), bounds.astype(np.uint64) // dtype.itemsize))
    ]
    for index, error in zip(left, errors, strict=True):
        found[index] = error or found[index]
    return found


def _read_small(files: Files, location: TensorLocation, into: Array) -> Unreadable | None:
    try:
        descriptor, status = files.open(location.file)
        try:
            ensure_unchanged(status, location)
            ensure_filled(os.preadv(descriptor, [into.data], location.offset), len(into))
        finally:
            os.close(descriptor)
    except OSError as error:
        return refusal(error)
    except Unreadable as error:
        return error.with_traceback(None)
    return None


def _streamed(files: Files, locations: Sequence[TensorLocation], overlap: bool) -> list[TensorStats | Unreadable]:
    tally = partial(_tally, files)
    outcomes = overlapped(tally, locations) if overlap else list(map(tally, locations))
    readable = [outcome for outcome in outcomes if not isinstance(outcome, Unreadable)]
    stats = iter(finish(merge(readable)) if readable else ())
    return [outcome if isinstance(outcome, Unreadable) else next(stats) for outcome in outcomes]


def _tally(files: Files, location: TensorLocation) -> Array | Unreadable:
    try:
        if (count := pieces(location.encoding)) > 1:
            return np.array(sorted(summarise_piece(files, location, index) for index in range(count)))
        with Reader(files, location) as reader:
            tallies = _tally_piece(reader, 0)
    except Unreadable as error:
        return error.with_traceback(None)  # its frames would keep the buffers alive
    # A merge costs as much as reading a chunk, so short tensors leave it to the one that their window shares.
    return tallies if len(tallies) <= 1024 else merge([tallies])


def _tally_piece(reader: Reader, index: int) -> Array:
    encoding = reader.encoding
    divided = pieces(encoding) > 1
    if not encoding.dense:
        return tally_chunks(reader.chunks(next(islice(_boxes(encoding), index, None)) if divided else None))
    length = _PIECE_BYTES // reader.dtype.itemsize if divided else encoding.size
    start, stop = index * length, min((index + 1) * length, encoding.size)
    plain = encoding.dtype in STORED_FLOATS and not encoding.big_endian and encoding.inflate_skip is None
    if plain and stop - start > CHUNK and batched_io.supported():
        tallies = reader.pass_to(partial(tally_stored, count=stop - start, dtype=encoding.dtype), start)
        if tallies is not None:  # else the slower way finds out what is wrong
            return tallies
    return tally_chunks(reader.runs(start, stop, CHUNK))


def _boxes(encoding: Encoding) -> Iterator[Box]:
    return split(whole(encoding.shape), _PIECE_BYTES // DTYPES[encoding.dtype].itemsize)

"""Summarises stored tensors in one pass and bounded memory: many small ones at once, a huge one piece by piece.

How a tensor is read depends on its encoding alone, so its statistics are the same in any batch and on any executor.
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
    accumulate_chunks,
    accumulate_segments,
    accumulate_stored,
    finish,
    merge,
)
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.encoding import Encoding, TensorLocation, bytes_of
from dumpscope.tensors.reader import Box, Reader, decode_in_place, ensure_filled, ensure_unchanged, split, whole
from dumpscope.tensors.stats import TensorStats

#: The accumulator of one piece of a tensor.
Partial = tuple[float, ...]

_PIECE_BYTES = 64 << 20
# Tensors whose bytes or accumulators are held at once.
_WINDOW = 1024
# Above these sizes the wait for an open no longer matters, or many readers at once would take too much memory.
_OVERLAPPED_DENSE_BYTES = 8 << 20
_OVERLAPPED_GATHERED_BYTES = 256 << 10


def summarise(files: Files, locations: Sequence[TensorLocation]) -> list[TensorStats | Unreadable]:
    """Each tensor's statistics, or why it could not be read. Complex values count by magnitude, bool as 0 and 1."""
    by_strategy: defaultdict[tuple[str, bool] | bool, list[int]] = defaultdict(list)
    for index, location in enumerate(locations):
        by_strategy[_read_strategy(location.encoding)].append(index)
    results: dict[int, TensorStats | Unreadable] = {}
    for strategy, indices in by_strategy.items():
        for start in range(0, len(indices), _WINDOW):
            window = indices[start : start + _WINDOW]
            chosen = [locations[index] for index in window]
            if isinstance(strategy, bool):
                found = _summarise_streamed(files, chosen, overlap=strategy)
            else:
                found = _summarise_small(files, chosen)
            results.update(zip(window, found, strict=True))
    return [results[index] for index in range(len(locations))]


def pieces(encoding: Encoding) -> int:
    """The number of pieces, each readable on its own, that a tensor is split into."""
    if encoding.nbytes <= _PIECE_BYTES or encoding.inflate_skip is not None:
        return 1
    return -(-encoding.nbytes // _PIECE_BYTES) if encoding.dense else sum(1 for _ in _boxes(encoding))


def summarise_piece(files: Files, location: TensorLocation, index: int) -> Partial:
    with Reader(files, location) as reader:
        return tuple(merge([_accumulate_piece(reader, index)])[0].tolist())


def combine(partials: Sequence[Partial]) -> TensorStats:
    """The statistics of a tensor from all its pieces, in whichever order they finished."""
    return finish(merge([np.array(sorted(partials))]))[0]


def warm_up() -> None:
    """Compiles every kernel into Numba's cache."""
    accumulate_chunks(np.zeros(CHUNK, DTYPES[dtype]) for dtype in ("bfloat16", "float16", "float32", "float64"))
    if batched_io.supported():
        accumulate_stored(-1, 0, 1, "float32")


@lru_cache(maxsize=4096)
def _read_strategy(encoding: Encoding) -> tuple[str, bool] | bool:
    """The key that groups tensors which are read the same way.

    Tensors of one block are summarised together, so their key is the dtype and byte order that they must share. Any
    other tensor is streamed, and its key says whether its read may overlap with others.
    """
    if encoding.dense and encoding.size <= BLOCK and encoding.is_verbatim:
        return encoding.dtype, encoding.big_endian
    return encoding.nbytes <= (_OVERLAPPED_DENSE_BYTES if encoding.dense else _OVERLAPPED_GATHERED_BYTES)


def _summarise_small(files: Files, locations: Sequence[TensorLocation]) -> list[TensorStats | Unreadable]:
    """Summarises small tensors of one type in one call of the kernel."""
    paths, offsets, stamps, encodings = zip(*locations, strict=True)
    dtype = DTYPES[encodings[0].dtype]
    bounds = np.cumsum([0, *map(bytes_of, encodings)])
    raw = np.zeros(bounds[-1], np.uint8)
    unread = files.fill(raw, bounds, paths, offsets, stamps)
    errors = overlapped(lambda i: _read_small(files, locations[i], raw[bounds[i] : bounds[i + 1]]), unread)
    decode_in_place(raw, dtype, encodings[0].big_endian)
    found: list[TensorStats | Unreadable] = [
        *finish(accumulate_segments(raw.view(dtype), bounds.astype(np.uint64) // dtype.itemsize))
    ]
    for index, error in zip(unread, errors, strict=True):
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


def _summarise_streamed(
    files: Files, locations: Sequence[TensorLocation], overlap: bool
) -> list[TensorStats | Unreadable]:
    accumulate = partial(_accumulate, files)
    outcomes = overlapped(accumulate, locations) if overlap else list(map(accumulate, locations))
    readable = [outcome for outcome in outcomes if not isinstance(outcome, Unreadable)]
    stats = iter(finish(merge(readable)) if readable else ())
    return [outcome if isinstance(outcome, Unreadable) else next(stats) for outcome in outcomes]


def _accumulate(files: Files, location: TensorLocation) -> Array | Unreadable:
    try:
        if (count := pieces(location.encoding)) > 1:
            return np.array(sorted(summarise_piece(files, location, index) for index in range(count)))
        with Reader(files, location) as reader:
            accumulators = _accumulate_piece(reader, 0)
    except Unreadable as error:
        return error.with_traceback(None)  # its frames would keep the buffers alive
    # A merge costs as much as reading a chunk, so short tensors wait for the single merge of their window.
    return accumulators if len(accumulators) <= 1024 else merge([accumulators])


def _accumulate_piece(reader: Reader, index: int) -> Array:
    encoding = reader.encoding
    divided = pieces(encoding) > 1
    if not encoding.dense:
        box = next(islice(_boxes(encoding), index, None)) if divided else None
        return accumulate_chunks(reader.chunks(box))
    length = _PIECE_BYTES // reader.dtype.itemsize if divided else encoding.size
    start, stop = index * length, min((index + 1) * length, encoding.size)
    plain = encoding.dtype in STORED_FLOATS and not encoding.big_endian and encoding.is_verbatim
    if plain and stop - start > CHUNK and batched_io.supported():
        accumulators = reader.pass_to(partial(accumulate_stored, count=stop - start, dtype=encoding.dtype), start)
        if accumulators is not None:  # otherwise the slower path below finds out what is wrong
            return accumulators
    return accumulate_chunks(reader.runs(start, stop, CHUNK))


def _boxes(encoding: Encoding) -> Iterator[Box]:
    return split(whole(encoding.shape), _PIECE_BYTES // DTYPES[encoding.dtype].itemsize)

"""Measures the errors of pairs that have values: from the catalog, or else on the workers, and then keeps them."""

import zlib
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from dumpscope.catalog.dumps import Registration
from dumpscope.comparison import error_cache
from dumpscope.comparison.alignment import AS_THEY_ARE, Alignment
from dumpscope.comparison.error_cache import LeftStep, Measurement
from dumpscope.comparison.tolerances import of_coarser
from dumpscope.errors import Unreadable
from dumpscope.indexing.summariser import Summariser
from dumpscope.jobs.batches import Assembler, by_size
from dumpscope.jobs.context import JobContext, place_of
from dumpscope.model.arrays import Array
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files
from dumpscope.storage.parallel_io import overlapped
from dumpscope.tensors import aligned_views, pair_errors, stats_columns
from dumpscope.tensors.encoding import TensorLocation
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.measurements import in_step
from dumpscope.tensors.pair_errors import PairErrors
from dumpscope.tensors.reader import Reader
from dumpscope.tensors.tensor_columns import TensorColumns

TensorPair = tuple[IndexedTensor, IndexedTensor, Alignment]
Outcome = PairErrors | Unreadable

_OVERLAPPED_BYTES = 1 << 20


class _Question(NamedTuple):
    left: TensorLocation
    right: TensorLocation
    rtol: float
    atol: float
    alignment: Alignment


def _measure_one(left: Files, right: Files, piece: int, question: _Question) -> PairErrors | Unreadable:
    try:
        with Reader(left, question.left) as ours, Reader(right, question.right) as theirs:
            if (aligned := question.alignment) == AS_THEY_ARE:
                return pair_errors.measure_piece(ours, theirs, piece, question.rtol, question.atol)
            chunks = in_step(
                aligned_views.chunks(left, ours, aligned.left), aligned_views.chunks(right, theirs, aligned.right)
            )
            same_dtype = ours.dtype == theirs.dtype and not aligned.is_scaled
            return pair_errors.measure(chunks, same_dtype, question.rtol, question.atol)
    except Unreadable as error:
        return error.with_traceback(None)


def _measure(files: Files, other: Place, questions: Sequence[_Question], piece: int) -> list[PairErrors | Unreadable]:
    with Files(other) as others:
        measure = partial(_measure_one, files, others, piece)
        if all(question.left.encoding.nbytes <= _OVERLAPPED_BYTES for question in questions):
            return overlapped(measure, questions)
        return list(map(measure, questions))


class PairMeasurer:
    """Reads the values of both sides for one comparison."""

    def __init__(
        self, context: JobContext, left: Registration, right: Registration, rtol: float | None, atol: float | None
    ) -> None:
        self._context, self._left, self._rtol, self._atol = context, left, rtol, atol
        self._other = place_of(context.settings, right)
        self._summarisers = Summariser(context, left), Summariser(context, right)

    def outcomes(self, pairs: Sequence[TensorPair], left_step: TensorColumns) -> Iterator[dict[int, Outcome]]:
        """Batch by batch, by the left tensor's id. `left_step` is the whole step of the left tensors."""
        failed = []
        for batch in self._read(pairs, left_step) if pairs else ():
            failed += [(pair, found) for pair, found in batch if isinstance(found, Unreadable)]
            yield {left.id: errors for (left, *_), errors in batch if isinstance(errors, PairErrors)}
        if failed:
            yield self._after_failure(failed)

    def statistics(self, side: int, columns: TensorColumns, rows: Array) -> Array:
        """Of the left (0) or the right (1) side, for pairs of which one tensor lacks values. The other one is read."""
        stats: Array = columns.stats[rows]
        if (unread := stats["size"] == stats_columns.UNKNOWN).any():
            read = self._summarisers[side].summarised(columns.tensors(rows[unread]))
            stats[unread] = stats_columns.from_tuples([tensor.stats for tensor in read])
        return stats

    def _question(self, pair: TensorPair) -> _Question:
        left, right, alignment = pair
        usual = of_coarser(left.encoding.dtype, right.encoding.dtype)
        rtol = usual.rtol if self._rtol is None else self._rtol
        atol = usual.atol if self._atol is None else self._atol
        return _Question(left.location, right.location, rtol, atol, alignment)

    def _key(self, pair: TensorPair) -> Measurement:
        left, right, rtol, atol, alignment = self._question(pair)
        stamp = right.stamp if alignment == AS_THEY_ARE else zlib.crc32(repr(alignment).encode()) ^ right.stamp
        return Measurement(pair[0].id, left.stamp, pair[1].id, stamp, rtol, atol)

    def _read(
        self, pairs: Sequence[TensorPair], left_step: TensorColumns
    ) -> Iterator[list[tuple[TensorPair, Outcome]]]:
        step = LeftStep(self._left.id, pairs[0][0].iteration, pairs[0][0].rank)
        current = set(zip(left_step.id.tolist(), left_step.stamp.tolist(), strict=True))
        with self._context.catalog.reading() as connection:
            known, outdated = error_cache.load(connection, step, current)
        if outdated:
            with self._context.catalog.writing() as connection:
                error_cache.drop(connection, outdated)
        keys = {pair[0].id: self._key(pair) for pair in pairs}
        yield [(pair, known[keys[pair[0].id]]) for pair in pairs if keys[pair[0].id] in known]
        assembler = Assembler(pair_errors.combine)
        tasks = self._tasks([pair for pair in pairs if keys[pair[0].id] not in known])
        for (batch, count), found in self._context.map(self._left, tasks):
            if count > 1 and not (found := assembler.add(found[0], count)):
                continue
            answered = list(zip(batch, found, strict=True))
            with self._context.catalog.writing() as connection:
                measured = {keys[left.id]: errors for (left, *_), errors in answered if isinstance(errors, PairErrors)}
                error_cache.add(connection, step, measured)
            yield answered

    def _tasks(
        self, pairs: Sequence[TensorPair]
    ) -> Iterator[tuple[tuple[list[TensorPair], int], Any, tuple[Any, ...]]]:
        for batch in by_size(pairs, lambda pair: pair[0].encoding.nbytes + pair[1].encoding.nbytes):
            counts = [pair_errors.pieces(a.encoding, b.encoding) if how == AS_THEY_ARE else 1 for a, b, how in batch]
            if whole := [pair for pair, count in zip(batch, counts, strict=True) if count == 1]:
                yield (whole, 1), _measure, (self._other, list(map(self._question, whole)), 0)
            for pair, count in zip(batch, counts, strict=True):
                for piece in range(count if count > 1 else 0):
                    yield ([pair], count), _measure, (self._other, [self._question(pair)], piece)

    def _after_failure(self, failed: Sequence[tuple[TensorPair, Unreadable]]) -> dict[int, Outcome]:
        """Reading each side alone lists the file at fault, and obeys `on_error`."""
        ours = self._summarisers[0].summarised([pair[0]._replace(stats=None) for pair, _ in failed])
        theirs = self._summarisers[1].summarised([pair[1]._replace(stats=None) for pair, _ in failed])
        return {
            left.id: Unreadable(f"{_culprit(left, right)} cannot be read: {error.detail}.")
            for left, right, (_, error) in zip(ours, theirs, failed, strict=True)
        }


def _culprit(left: IndexedTensor, right: IndexedTensor) -> str:
    if bool(left.stats) == bool(right.stats):
        return f"{left.file} on the left or {right.file} on the right"
    return f"{right.file} on the right" if left.stats else f"{left.file} on the left"

"""Gets pairs of tensors their differences: from the catalog, or else from the workers, and then keeps them."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from dumpscope.catalog import summaries
from dumpscope.catalog.dumps import Registration
from dumpscope.comparison.differences import Difference, from_statistics, from_values
from dumpscope.comparison.tolerances import of_coarser
from dumpscope.errors import Unreadable
from dumpscope.indexing.summariser import Summariser
from dumpscope.jobs.batches import Assembler, by_size
from dumpscope.jobs.context import Run, place_of
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files
from dumpscope.storage.parallel_io import overlapped
from dumpscope.tensors import pair_errors
from dumpscope.tensors.encoding import Storage
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.pair_errors import Gap
from dumpscope.tensors.reader import Reader

Couple = tuple[IndexedTensor, IndexedTensor]
#: None where statistics decide nothing.
Outcome = Difference | Unreadable | None

_OVERLAPPED_BYTES = 1 << 20


class _Question(NamedTuple):
    left: Storage
    right: Storage
    rtol: float
    atol: float


def _gap(left: Files, right: Files, piece: int, question: _Question) -> Gap | Unreadable:
    try:
        with Reader(left, question.left) as ours, Reader(right, question.right) as theirs:
            return pair_errors.measure_piece(ours, theirs, piece, question.rtol, question.atol)
    except Unreadable as error:
        return error.with_traceback(None)


def _gaps(files: Files, other: Place, questions: Sequence[_Question], piece: int) -> list[Gap | Unreadable]:
    with Files(other) as others:
        measure = partial(_gap, files, others, piece)
        if all(question.left.encoding.nbytes <= _OVERLAPPED_BYTES for question in questions):
            return overlapped(measure, questions)
        return list(map(measure, questions))


class Measurer:
    def __init__(
        self, run: Run, left: Registration, right: Registration, rtol: float | None, atol: float | None
    ) -> None:
        self._run, self._left, self._rtol, self._atol = run, left, rtol, atol
        self._other = place_of(run.settings, right)
        self._summarisers = Summariser(run, left), Summariser(run, right)

    def outcomes(self, couples: Sequence[Couple]) -> Iterator[dict[int, Outcome]]:
        """Batch by batch, by the left tensor's id."""
        with_values = [(left, right) for left, right in couples if left.has_values and right.has_values]
        failed = []
        for batch in self._read(with_values):
            failed += [(couple, found) for couple, found in batch if isinstance(found, Unreadable)]
            yield {left.id: from_values(gap, left.encoding.shape) for (left, _), gap in batch if isinstance(gap, Gap)}
        if failed:
            yield self._after_failure(failed)
        if without := [(left, right) for left, right in couples if not (left.has_values and right.has_values)]:
            yield {
                left.id: from_statistics(left.figures, right.figures)
                if left.figures and right.figures
                else Unreadable(f"{(right if left.figures else left).file} cannot be read; see its dump's problems.")
                for left, right in self._summarised(without)
            }

    def _question(self, couple: Couple) -> _Question:
        left, right = couple
        usual = of_coarser(left.encoding.dtype, right.encoding.dtype)
        rtol, atol = usual.rtol if self._rtol is None else self._rtol, usual.atol if self._atol is None else self._atol
        return _Question(left.storage, right.storage, rtol, atol)

    def _key(self, couple: Couple) -> tuple[int, str]:
        left, right, rtol, atol = self._question(couple)
        return couple[0].id, f"gap {left.stamp} {couple[1].id} {right.stamp} {rtol} {atol}"

    def _read(self, couples: Sequence[Couple]) -> Iterator[list[tuple[Couple, Gap | Unreadable]]]:
        with self._run.catalog.reading() as connection:
            known = summaries.answers(connection, (left.id for left, _ in couples))
        keys = {couple[0].id: self._key(couple) for couple in couples}
        yield [(couple, Gap(*known[key])) for couple in couples if (key := keys[couple[0].id]) in known]
        assembler = Assembler(pair_errors.combine)
        tasks = self._tasks([couple for couple in couples if keys[couple[0].id] not in known])
        for (batch, count), found in self._run.map(self._left, tasks):
            if count > 1 and not (found := assembler.add(found[0], count)):
                continue
            answered = list(zip(batch, found, strict=True))
            with self._run.catalog.writing() as connection:
                summaries.keep_answers(connection, {keys[c[0].id]: gap for c, gap in answered if isinstance(gap, Gap)})
            yield answered

    def _tasks(self, couples: Sequence[Couple]) -> Iterator[tuple[tuple[list[Couple], int], Any, tuple[Any, ...]]]:
        for batch in by_size(couples, lambda couple: couple[0].encoding.nbytes + couple[1].encoding.nbytes):
            counts = [pair_errors.pieces(left.encoding, right.encoding) for left, right in batch]
            if whole := [couple for couple, count in zip(batch, counts, strict=True) if count == 1]:
                yield (whole, 1), _gaps, (self._other, list(map(self._question, whole)), 0)
            for couple, count in zip(batch, counts, strict=True):
                for piece in range(count if count > 1 else 0):
                    yield ([couple], count), _gaps, (self._other, [self._question(couple)], piece)

    def _summarised(self, couples: Sequence[Couple]) -> list[Couple]:
        left, right = (
            each.summarised([couple[side] for couple in couples]) for side, each in enumerate(self._summarisers)
        )
        return list(zip(left, right, strict=True))

    def _after_failure(self, failed: Sequence[tuple[Couple, Unreadable]]) -> dict[int, Outcome]:
        """Reading each side alone lists the file at fault, and obeys `on_error`."""
        fresh = self._summarised([(a._replace(figures=None), b._replace(figures=None)) for (a, b), _ in failed])
        return {
            left.id: Unreadable(f"{_culprit(left, right)} cannot be read: {error.detail}.")
            for (left, right), (_, error) in zip(fresh, failed, strict=True)
        }


def _culprit(left: IndexedTensor, right: IndexedTensor) -> str:
    if bool(left.figures) == bool(right.figures):
        return f"{left.file} on the left or {right.file} on the right"
    return f"{right.file} on the right" if left.figures else f"{left.file} on the left"

"""Computes tensors' summaries and measurements on the workers, and keeps them in the catalog."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import compress
from operator import not_
from typing import Any, TypeVar

from dumpscope.catalog import problems, summaries, tensors
from dumpscope.catalog.dumps import Registration
from dumpscope.catalog.summaries import Unread
from dumpscope.catalog.tensor_filters import Span, TensorFilter
from dumpscope.errors import Changed, Gone, Unreadable
from dumpscope.formats.records import Problem
from dumpscope.jobs.batches import BATCH_TENSORS, Assembler, by_size
from dumpscope.jobs.context import TaskContext
from dumpscope.storage.files import Files
from dumpscope.tensors import measurements
from dumpscope.tensors.encoding import TensorLocation, bytes_of
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.measurements import Measure
from dumpscope.tensors.stats import TensorStats
from dumpscope.tensors.summaries import Partial, combine, pieces, summarise, summarise_piece

Tag = TypeVar("Tag")

# Committing and judging a batch takes about as long as reading 64 MiB, however few tensors it has.
_LINGER_SECONDS = 0.1


def _batches(unread: Unread) -> Iterator[Unread]:
    sizes = [bytes_of(location.encoding) for location in unread.locations]
    for places in by_size(range(len(sizes)), sizes.__getitem__):
        some = slice(places[0], places[-1] + 1)
        yield Unread(unread.keys[some], unread.locations[some])


def _piece(files: Files, location: TensorLocation, index: int) -> Partial | Unreadable:
    try:
        return summarise_piece(files, location, index)
    except Unreadable as error:
        return error


def _measure(files: Files, questions: Sequence[tuple[str, list[TensorLocation], tuple[float, ...]]]) -> list[Any]:
    answers = []
    for kind, locations, arguments in questions:
        try:
            answers.append(getattr(measurements, kind)(files, *locations, *arguments))
        except Unreadable as error:
            answers.append(error)
    return answers


class Summariser:
    """Reads the values of one dump, for a job or a request."""

    def __init__(self, context: TaskContext, dump: Registration) -> None:
        self._context = context
        self._catalog = context.catalog
        self._dump = dump

    def unread(self, wanted: TensorFilter, span: Span) -> Iterator[Unread]:
        """Batches for `read_ahead`, each looked up only when it is asked for."""
        while True:
            with self._catalog.reading() as connection:
                found = summaries.unread(connection, wanted, span, BATCH_TENSORS)
            yield from _batches(found)
            if len(found.keys) < BATCH_TENSORS:
                return
            span = Span(found.keys[-1], span.until)

    def read_ahead(self, batches: Iterable[tuple[Tag, Unread]]) -> Iterator[tuple[list[Tag], dict[int, Unreadable]]]:
        """Yields batches' tags once their summaries are in the catalog, with the tensors that could not be read."""

        def tasks() -> Iterator[tuple[Any, Any, Any]]:
            for tag, batch in batches:
                locations = batch.locations
                count = pieces(locations[0].encoding) if len(locations) == 1 else 1
                if count == 1:
                    yield (tag, batch, 1), summarise if locations else None, (locations,)
                else:
                    yield from (((tag, batch, count), _piece, (locations[0], index)) for index in range(count))

        assembler = Assembler(combine)
        for gathered in self._context.rounds(self._dump, tasks(), _LINGER_SECONDS):
            tags, ids, stamps, outcomes = [], [], [], list[Any]()
            for (tag, batch, count), result in gathered:
                if count > 1 and not (result := assembler.add(result, count)):
                    continue
                tags.append(tag)
                ids += [key[3] for key in batch.keys]
                stamps += [location.stamp for location in batch.locations]
                outcomes += result or ()
            read = [isinstance(outcome, TensorStats) for outcome in outcomes]
            if any(read):
                with self._catalog.writing() as connection:
                    summaries.keep(connection, *([*compress(column, read)] for column in (ids, stamps, outcomes)))
            if tags:
                yield tags, dict(compress(zip(ids, outcomes, strict=True), map(not_, read)))

    def summarised(self, wanted: Sequence[IndexedTensor]) -> list[IndexedTensor]:
        """The same tensors, with figures. One that is left without was unreadable, and is now a problem."""
        missing = [tensor for tensor in wanted if tensor.stats is None]
        if not missing:
            return list(wanted)
        fresh, failures = self._read(missing)
        self._report([(fresh[tensor], error) for tensor, error in failures.items()])
        return [fresh.get(tensor.id, tensor) for tensor in wanted]

    def answers(self, wanted: Iterable[Measure]) -> dict[tuple[int, str], Any]:
        """By each measure's key. The answer is an `Unreadable` where its files were."""
        by_key = {measure.key: measure for measure in wanted}
        with self._catalog.reading() as connection:
            known = summaries.answers(connection, {tensor for tensor, _ in by_key})
        missing = (measure for key, measure in by_key.items() if key not in known)
        tasks = (
            (batch, _measure, ([(m.kind, [tensor.location for tensor in m.tensors], m.arguments) for m in batch],))
            for batch in by_size(missing, lambda measure: sum(tensor.encoding.nbytes for tensor in measure.tensors))
        )
        for batch, found in self._context.map(self._dump, tasks):
            pairs = list(zip(batch, found, strict=True))
            with self._catalog.writing() as connection:
                summaries.keep_answers(connection, {m.key: a for m, a in pairs if not isinstance(a, Unreadable)})
            self._report(
                [(measure.tensors[0], _blame(measure, a)) for measure, a in pairs if isinstance(a, Unreadable)]
            )
            known |= {measure.key: answer for measure, answer in pairs}
        return known

    def _read(self, wanted: Sequence[IndexedTensor]) -> tuple[dict[int, IndexedTensor], dict[int, Unreadable]]:
        unread = {tensor.key: tensor.location for tensor in wanted}
        batches = ((None, batch) for batch in _batches(Unread([*unread], [*unread.values()])))
        failures = {tensor: error for _, failed in self.read_ahead(batches) for tensor, error in failed.items()}
        return {tensor.id: tensor for tensor in wanted} | self._reload(wanted), failures

    def _reload(self, wanted: Sequence[IndexedTensor]) -> dict[int, IndexedTensor]:
        with self._catalog.reading() as connection:
            return tensors.by_id(connection, (tensor.id for tensor in wanted))

    def _report(self, failures: Sequence[tuple[IndexedTensor, Unreadable]]) -> None:
        if not failures:
            return
        with self._catalog.writing() as connection:
            for tensor, error in failures:
                # In a followed dump, the next poll explains a file that changed or went.
                problem = Problem(tensor.file, error.detail, incomplete=isinstance(error, Changed | Gone))
                where = (tensor.folder, tensor.iteration, tensor.rank)
                problems.add(connection, self._dump.id, "values", [problem], self._context.problem_policy, where)
        if self._context.on_error == "fail":
            raise Unreadable(f"{failures[0][0].file} cannot be read, and on_error is fail: {failures[0][1].detail}.")


def _blame(measure: Measure, error: Unreadable) -> Unreadable:
    others = "".join(f"comparing it with {tensor.file} failed on one of the two: " for tensor in measure.tensors[1:])
    return type(error)(others + error.detail)

"""Gets tensors their summaries and measurements: from the catalog, or else from the workers, and then keeps them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from dumpscope.analysis.evidence import Measure
from dumpscope.catalog import problems, summaries, tensors
from dumpscope.catalog.dumps import Registration
from dumpscope.catalog.summaries import Unread
from dumpscope.errors import Changed, Gone, Unreadable
from dumpscope.formats.records import Problem
from dumpscope.jobs import indexing
from dumpscope.jobs.run import Reading
from dumpscope.tensors import measures
from dumpscope.tensors.figures import Figures
from dumpscope.tensors.files import Files
from dumpscope.tensors.indexed import IndexedTensor
from dumpscope.tensors.storage import Storage
from dumpscope.tensors.summaries import Partial, combine, pieces, summarise, summarise_piece

Item = TypeVar("Item")
Tag = TypeVar("Tag")

BATCH_TENSORS = 4096
BATCH_BYTES = 64 << 20
# Committing and judging a batch takes about as long as reading 64 MiB, however few tensors it has.
_LINGER_SECONDS = 0.1


def by_size(items: Iterable[Item], size: Callable[[Item], int]) -> Iterator[list[Item]]:
    """Consecutive batches of bounded count and bytes. An item that exceeds the bound is alone in its batch."""
    batch: list[Item] = []
    total = 0
    for item in items:
        weight = size(item)
        if batch and (len(batch) == BATCH_TENSORS or total + weight > BATCH_BYTES):
            yield batch
            batch, total = [], 0
        batch.append(item)
        total += weight
    if batch:
        yield batch


def _piece(files: Files, storage: Storage, index: int) -> Partial | Unreadable:
    try:
        return summarise_piece(files, storage, index)
    except Unreadable as error:
        return error


def _measure(files: Files, questions: Sequence[tuple[str, list[Storage], tuple[float, ...]]]) -> list[Any]:
    answers = []
    for kind, storages, arguments in questions:
        try:
            answers.append(getattr(measures, kind)(files, *storages, *arguments))
        except Unreadable as error:
            answers.append(error)
    return answers


class Summariser:
    def __init__(self, reading: Reading, dump: Registration) -> None:
        self._reading = reading
        self._catalog = reading.catalog
        self._dump = dump

    def read_ahead(
        self, batches: Iterable[tuple[Tag, Sequence[Unread]]]
    ) -> Iterator[tuple[list[Tag], dict[int, Unreadable]]]:
        """Yields batches' tags once their summaries are in the catalog, with the tensors that could not be read."""

        def tasks() -> Iterator[tuple[Any, Any, Any]]:
            for tag, batch in batches:
                count = pieces(batch[0].storage.encoding) if len(batch) == 1 else 1
                if count == 1:
                    yield (tag, batch, 1), summarise if batch else None, ([each.storage for each in batch],)
                else:
                    yield from (((tag, batch, count), _piece, (batch[0].storage, index)) for index in range(count))

        partials: list[Any] = []
        for gathered in self._reading.rounds(self._dump, tasks(), _LINGER_SECONDS):
            tags, read, failures = [], [], {}
            for (tag, batch, count), result in gathered:
                if count > 1:
                    partials.append(result)
                    if len(partials) < count:
                        continue
                    result = [next((p for p in partials if isinstance(p, Unreadable)), None) or combine(partials)]
                    partials = []
                tags.append(tag)
                for (key, storage), found in zip(batch, result or (), strict=True):
                    if isinstance(found, Figures):
                        read.append((key[3], storage.stamp, found))
                    else:
                        failures[key[3]] = found
            if read:
                with self._catalog.writing() as connection:
                    summaries.keep(connection, read)
            if tags:
                yield tags, failures

    def summarised(self, wanted: Sequence[IndexedTensor]) -> list[IndexedTensor]:
        """The same tensors, with figures. One that is left without was unreadable, and is now a problem."""
        missing = [tensor for tensor in wanted if tensor.figures is None]
        if not missing:
            return list(wanted)
        fresh, failures = self._read(missing)
        if changed := [fresh[tensor] for tensor, error in failures.items() if isinstance(error, Changed)]:
            indexing.refresh(self._reading, self._dump.id, (tensor.folder for tensor in changed))
            failures = {tensor: error for tensor, error in failures.items() if not isinstance(error, Changed)}
            again, more = self._read([t for t in self._reload(changed).values() if t.figures is None and not t.gone])
            fresh, failures = fresh | self._reload(changed) | again, failures | more
        self._report([(fresh[tensor], error) for tensor, error in failures.items()])
        return [fresh.get(tensor.id, tensor) for tensor in wanted]

    def answers(self, wanted: Iterable[Measure]) -> dict[tuple[int, str], Any]:
        """By each measure's key. The answer is an `Unreadable` where its files were."""
        by_key = {measure.key: measure for measure in wanted}
        with self._catalog.reading() as connection:
            known = summaries.answers(connection, {tensor for tensor, _ in by_key})
        missing = (measure for key, measure in by_key.items() if key not in known)
        tasks = (
            (batch, _measure, ([(m.kind, [tensor.storage for tensor in m.tensors], m.arguments) for m in batch],))
            for batch in by_size(missing, lambda measure: sum(tensor.encoding.nbytes for tensor in measure.tensors))
        )
        for batch, found in self._reading.map(self._dump, tasks):
            pairs = list(zip(batch, found, strict=True))
            with self._catalog.writing() as connection:
                summaries.keep_answers(connection, {m.key: a for m, a in pairs if not isinstance(a, Unreadable)})
            self._report(
                [(measure.tensors[0], _blame(measure, a)) for measure, a in pairs if isinstance(a, Unreadable)]
            )
            known |= {measure.key: answer for measure, answer in pairs}
        return known

    def _read(self, wanted: Sequence[IndexedTensor]) -> tuple[dict[int, IndexedTensor], dict[int, Unreadable]]:
        unread = {tensor.id: Unread(tensor.key, tensor.storage) for tensor in wanted}
        batches = ((None, batch) for batch in by_size(unread.values(), lambda each: each.storage.encoding.nbytes))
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
                problems.add(connection, self._dump.id, "values", [problem], self._reading.problem_policy, where)
        if self._reading.on_error == "fail":
            raise Unreadable(f"{failures[0][0].file} cannot be read, and on_error is fail: {failures[0][1].detail}.")


def _blame(measure: Measure, error: Unreadable) -> Unreadable:
    others = "".join(f"comparing it with {tensor.file} failed on one of the two: " for tensor in measure.tensors[1:])
    return type(error)(others + error.detail)

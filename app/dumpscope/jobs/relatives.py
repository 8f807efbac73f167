"""Finds the same tensor at earlier iterations and on other ranks."""

from collections import defaultdict
from collections.abc import Sequence

from dumpscope.catalog import steps, tensors
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.tensors import TensorFilter
from dumpscope.jobs.summarising import Summariser
from dumpscope.model.select import spans
from dumpscope.tensors.indexed import IndexedTensor

#: A tensor's occurrences, by rank and iteration.
_Family = dict[tuple[int, int], list[IndexedTensor]]


def _kind(tensor: IndexedTensor) -> tuple[int, int, str, str]:
    return tensor.node_id, tensor.graph, tensor.io, tensor.slot


def _counterpart(tensor: IndexedTensor, occurrences: Sequence[IndexedTensor]) -> IndexedTensor | None:
    """The last occurrence pairs with the last, and any other with the one of its number."""
    if not occurrences:
        return None
    return occurrences[min(tensor.occurrence, len(occurrences) - 1) if tensor.superseded else -1]


class Relatives:
    def __init__(self, catalog: Catalog, summariser: Summariser, dump: int) -> None:
        self._catalog = catalog
        self._summariser = summariser
        self._dump = dump

    def earlier(self, wanted: Sequence[IndexedTensor], lookback: int) -> dict[int, list[IndexedTensor | None]]:
        """By tensor id: its counterpart at each of the graph's preceding dumped iterations, latest first."""
        groups = defaultdict(list)
        for tensor in wanted:
            groups[tensor.net, tensor.rank, tensor.graph, tensor.iteration].append(tensor)
        found: dict[int, list[IndexedTensor | None]] = {}
        for (net, rank, graph, iteration), group in groups.items():
            with self._catalog.reading() as connection:
                before = steps.preceding(connection, self._dump, net, rank, graph, iteration, lookback)
            families = self._families(group, before, rank)
            for tensor in group:
                found[tensor.id] = [_counterpart(tensor, families[_kind(tensor)].get((rank, i), ())) for i in before]
        read = self._with_figures([each for row in found.values() for each in row if each])
        return {tensor: [each and read[each.id] for each in row] for tensor, row in found.items()}

    def peers(self, wanted: Sequence[IndexedTensor]) -> dict[int, list[IndexedTensor]]:
        """By tensor id: its counterpart on every rank that has one, itself included."""
        groups = defaultdict(list)
        for tensor in wanted:
            groups[tensor.iteration].append(tensor)
        found = {}
        for iteration, group in groups.items():
            families = self._families(group, [iteration], None)
            for tensor in group:
                copies = (_counterpart(tensor, each) for _, each in sorted(families[_kind(tensor)].items()))
                found[tensor.id] = [copy for copy in copies if copy]
        read = self._with_figures([each for row in found.values() for each in row])
        return {tensor: [read[each.id] for each in row] for tensor, row in found.items()}

    def _families(
        self, group: Sequence[IndexedTensor], iterations: list[int], rank: int | None
    ) -> dict[tuple[int, int, str, str], _Family]:
        wanted = TensorFilter(
            self._dump,
            nodes={tensor.node_id for tensor in group},
            iterations=tuple((iteration, iteration) for iteration in iterations),
            ranks=None if rank is None else spans(rank),
            ios={tensor.io for tensor in group},
        )
        families: dict[tuple[int, int, str, str], _Family] = defaultdict(dict)
        with self._catalog.reading() as connection:
            for tensor in tensors.of_nodes(connection, wanted):
                families[_kind(tensor)].setdefault((tensor.rank, tensor.iteration), []).append(tensor)
        return families

    def _with_figures(self, wanted: Sequence[IndexedTensor]) -> dict[int, IndexedTensor]:
        return {tensor.id: tensor for tensor in self._summariser.summarised(list({t.id: t for t in wanted}.values()))}

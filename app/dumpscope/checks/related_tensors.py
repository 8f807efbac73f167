"""Finds the same tensor at earlier iterations and on other ranks."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

from dumpscope.catalog import steps, tensors
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.checks.evidence import Peers
from dumpscope.indexing.summariser import Summariser
from dumpscope.model.select import spans
from dumpscope.tensors.indexed_tensor import IndexedTensor

_MOST_KEPT_PEERS = 250_000

#: Node id, graph, io and slot.
_SlotKey = tuple[int, int, str, str]
#: A slot, and the occurrence unless that is the last. Tensors with the same key have the same peers.
_PeerKey = tuple[_SlotKey, int | None]
#: A tensor's occurrences, by rank and iteration.
_Occurrences = dict[tuple[int, int], list[IndexedTensor]]


def _slot_key(tensor: IndexedTensor) -> _SlotKey:
    return tensor.node_id, tensor.graph, tensor.io, tensor.slot


def _peer_key(tensor: IndexedTensor) -> _PeerKey:
    return _slot_key(tensor), tensor.occurrence if tensor.superseded else None


def _is_among(tensor: IndexedTensor, peers: Sequence[IndexedTensor]) -> bool:
    """False for a tensor that was indexed or replaced after these were loaded."""
    at = bisect_left(peers, tensor.rank, key=lambda peer: peer.rank)
    return at < len(peers) and (peers[at].id, peers[at].stamp) == (tensor.id, tensor.stamp)


def _counterpart(tensor: IndexedTensor, occurrences: Sequence[IndexedTensor]) -> IndexedTensor | None:
    """The last occurrence pairs with the last, and any other with the one of its number."""
    if not occurrences:
        return None
    return occurrences[min(tensor.occurrence, len(occurrences) - 1) if tensor.superseded else -1]


class RelatedTensors:
    """Loads the other copies of tensors for one check, with their summaries."""

    def __init__(self, catalog: Catalog, summariser: Summariser, dump: int) -> None:
        self._catalog = catalog
        self._summariser = summariser
        self._dump = dump
        # A check meets an iteration's ranks one after another, and each asks for the same peers.
        self._kept: dict[_PeerKey, Peers] = {}
        self._kept_iteration: int | None = None
        self._room = 0

    def earlier(self, wanted: Sequence[IndexedTensor], lookback: int) -> dict[int, list[IndexedTensor | None]]:
        """By tensor id: its counterpart at each of the graph's preceding dumped iterations, latest first."""
        groups = defaultdict(list)
        for tensor in wanted:
            groups[tensor.net, tensor.rank, tensor.graph, tensor.iteration].append(tensor)
        found: dict[int, list[IndexedTensor | None]] = {}
        for (net, rank, graph, iteration), group in groups.items():
            with self._catalog.reading() as connection:
                before = steps.preceding(connection, self._dump, net, rank, graph, iteration, lookback)
            by_slot = self._occurrences(group, before, rank)
            for tensor in group:
                found[tensor.id] = [_counterpart(tensor, by_slot[_slot_key(tensor)].get((rank, i), ())) for i in before]
        read = self._with_stats([each for row in found.values() for each in row if each])
        return {tensor: [each and read[each.id] for each in row] for tensor, row in found.items()}

    def peers(self, wanted: Sequence[IndexedTensor]) -> dict[int, Peers]:
        """By tensor id: its counterpart on every rank that has one, itself included."""
        groups = defaultdict(list)
        for tensor in wanted:
            groups[tensor.iteration].append(tensor)
        found: dict[int, Peers] = {}
        for iteration, group in groups.items():
            if iteration != self._kept_iteration:
                self._kept, self._kept_iteration, self._room = {}, iteration, _MOST_KEPT_PEERS
            missing = {_peer_key(t): t for t in group if not _is_among(t, self._known(_peer_key(t)))}
            loaded = self._load_peers(list(missing.values()), iteration) if missing else {}
            for key, row in loaded.items():
                if key in self._kept or len(row.tensors) <= self._room:
                    self._room -= len(row.tensors) - len(self._known(key))
                    self._kept[key] = row
            found |= {t.id: (loaded if _peer_key(t) in loaded else self._kept)[_peer_key(t)] for t in group}
        return found

    def _known(self, key: _PeerKey) -> Sequence[IndexedTensor]:
        return self._kept[key].tensors if key in self._kept else ()

    def _load_peers(self, group: Sequence[IndexedTensor], iteration: int) -> dict[_PeerKey, Peers]:
        by_slot = self._occurrences(group, [iteration], None)
        rows = {
            _peer_key(t): [copy for _, each in sorted(by_slot[_slot_key(t)].items()) if (copy := _counterpart(t, each))]
            for t in group
        }
        read = self._with_stats([each for row in rows.values() for each in row])
        return {key: Peers([read[each.id] for each in row]) for key, row in rows.items()}

    def _occurrences(
        self, group: Sequence[IndexedTensor], iterations: list[int], rank: int | None
    ) -> dict[_SlotKey, _Occurrences]:
        wanted = TensorFilter(
            self._dump,
            nodes={tensor.node_id for tensor in group},
            iterations=tuple((iteration, iteration) for iteration in iterations),
            ranks=None if rank is None else spans(rank),
            ios={tensor.io for tensor in group},
        )
        by_slot: dict[_SlotKey, _Occurrences] = defaultdict(dict)
        with self._catalog.reading() as connection:
            for tensor in tensors.of_nodes(connection, wanted):
                by_slot[_slot_key(tensor)].setdefault((tensor.rank, tensor.iteration), []).append(tensor)
        return by_slot

    def _with_stats(self, wanted: Sequence[IndexedTensor]) -> dict[int, IndexedTensor]:
        return {tensor.id: tensor for tensor in self._summariser.summarised(list({t.id: t for t in wanted}.values()))}

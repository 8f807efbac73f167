"""Finds, within one step of each side, the tensors that belong together."""

import pickle
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache

from dumpscope.catalog.name_patterns import last_part
from dumpscope.comparison.name_mapping import NameMapping
from dumpscope.comparison.wrappers import unwrapped
from dumpscope.formats import framework_names
from dumpscope.formats.framework_names import forward_call, is_backward_call, is_compiled
from dumpscope.graph.step_graph import StepGraph
from dumpscope.model.arrays import Array
from dumpscope.model.comparison import PairedBy
from dumpscope.model.digests import digest
from dumpscope.tensors.indexed_tensor import IndexedTensor
from dumpscope.tensors.tensor_columns import objects

_KEPT_MATCHES = 8


@dataclass(eq=False)
class _Node:
    net: str
    name: str
    """After the mapping."""
    tensors: list[IndexedTensor] = field(default_factory=list)
    partner: "_Node | None" = None
    by: PairedBy | None = None

    @cached_property
    def stem(self) -> tuple[str, str]:
        return self.net, framework_names.stem(self.name)

    @cached_property
    def sizes(self) -> frozenset[int]:
        return frozenset(tensor.encoding.size for tensor in self.tensors if tensor.io == "output")


class Matches(NamedTuple):
    """Every tensor of both sides once, as columns: the left in execution order, then what is left of the right."""

    left: Array
    """Rows of the side's columns; -1 where it has no tensor."""
    right: Array
    by: Array

    @classmethod
    def of(cls, pairs: Mapping[int, tuple[int, PairedBy | None]], left_count: int, right_count: int) -> "Matches":
        """Takes for left rows their right ones."""
        found = [pairs.get(row, (-1, None)) for row in range(left_count)]
        free = sorted(set(range(right_count)) - {row for row, _ in found})
        return cls(
            np.array([*range(left_count), *[-1] * len(free)], np.int64),
            np.array([*(row for row, _ in found), *free], np.int64),
            objects([*(by for _, by in found), *[None] * len(free)]),
        )

    @property
    def is_in_step(self) -> bool:
        """Whether each tensor is paired with the one at its own place."""
        return np.array_equal(self.left, self.right)

    def among(self, left: Array, right: Array) -> Array:
        """Takes a truth value for each row of each side. For each match, whether all its tensors have it."""
        # The added item answers for the row -1 of a side that has no tensor.
        found: Array = np.append(left, True)[self.left] & np.append(right, True)[self.right]
        return found

    def take(self, places: Array) -> "Matches":
        return Matches(*(column[places] for column in self))


class Pairing:
    """Pairs step after step. Steps with the same names and shapes as earlier ones take their matches."""

    def __init__(self, mapping: NameMapping) -> None:
        self._mapping = mapping
        self.wrappers: dict[tuple[str, str], None] = {}
        """The parts of names that were left out to pair them, each after its side."""
        self._known: LRUCache[object, Matches] = LRUCache(_KEPT_MATCHES)

    def matches(self, left: StepGraph, right: StepGraph) -> Matches:
        ours, theirs = _described(left), _described(right)
        one_net = all(len(set(side.columns.net)) == 1 for side in (left, right))
        if ours[1:] == theirs[1:] and (one_net or ours == theirs) and not self._mapping.rows:
            rows = np.arange(len(left.columns))
            return Matches(rows, rows, np.full(len(rows), "name", object))
        key = digest(pickle.dumps((ours, theirs))), left.structure.nodes, right.structure.nodes
        if key not in self._known:
            self._known[key] = self._pair_up(left, right)
        return self._known[key]

    def _pair_up(self, left: StepGraph, right: StepGraph) -> Matches:
        by_net = {tensor.net for tensor in left.tensors} == {tensor.net for tensor in right.tensors}
        ours, theirs = _nodes(left.tensors, by_net), _nodes(right.tensors, by_net)
        _pair_mapped(ours, theirs, self._mapping)
        self._unwrap({"left": ours, "right": theirs})
        if _same_numbering(left, right):
            _zip_groups(ours, theirs, lambda node: (node.net, node.name))
        else:
            _pair_renumbered(ours, theirs)
        return _pair_tensors(left.tensors, right.tensors, ours)

    def _unwrap(self, sides: dict[str, list[_Node]]) -> None:
        found = unwrapped(*({node.name: None for node in nodes if not node.partner} for nodes in sides.values()))
        for (side, nodes), (names, removed) in zip(sides.items(), found, strict=True):
            self.wrappers |= dict.fromkeys((side, part) for part in removed)
            for node in nodes:
                node.name = names.get(node.name, node.name)


def _described(graph: StepGraph) -> list[list[Any]]:
    """All that pairing looks at, besides the structure. The nets come first."""
    columns = graph.columns
    shapes = [encoding.shape for encoding in columns.encoding]
    return [*(each.tolist() for each in (columns.net, columns.node, columns.op_type, columns.io, columns.slot)), shapes]


def _nodes(tensors: Iterable[IndexedTensor], by_net: bool) -> list[_Node]:
    found: dict[tuple[str, str], _Node] = {}
    for tensor in tensors:
        key = (tensor.net if by_net else "", tensor.node)
        if key not in found:
            found[key] = _Node(*key)
        found[key].tensors.append(tensor)
    return list(found.values())


def _same_numbering(left: StepGraph, right: StepGraph) -> bool:
    """The same names in the same order, each with the same shapes; or the same graphs, whatever was dumped of them."""
    if left.has_edges:
        edges = [{name: each.inputs for name, each in side.structure.nodes.by_name.items()} for side in (left, right)]
        if edges[0] == edges[1]:
            return True
    ours, theirs = ([(t.node, t.encoding.shape) for t in side.tensors] for side in (left, right))
    return ours == theirs


def _link(ours: _Node, theirs: _Node, by: PairedBy | None = None) -> None:
    ours.partner, theirs.partner = theirs, ours
    ours.by = by or ours.by or ("name" if ours.name == theirs.name else "order")


def _pair_mapped(ours: Sequence[_Node], theirs: Sequence[_Node], mapping: NameMapping) -> None:
    if not mapping.rows:
        return
    named: defaultdict[str, list[_Node]] = defaultdict(list)
    for node in theirs:
        for spelling in {node.name, last_part(node.name)}:
            named[spelling].append(node)
    for node in ours:
        if (target := mapping.of_node(node.name)) is not None:
            free = [other for other in named[target] if not other.partner and other.net == node.net]
            # Without its partner, the node must not fall back on a namesake that the user has ruled out.
            node.name, node.by = target, "mapping"
            if len(free) == 1:
                _link(node, free[0])
        elif (renamed := mapping.of_scope(node.name)) is not None:
            node.name, node.by = renamed, "mapping"


def _zip_groups(
    ours: Sequence[_Node], theirs: Sequence[_Node], key: Callable[[_Node], Hashable], uneven: bool = False
) -> None:
    """Pairs in order the free nodes that share a key, where both sides have as many. None is no key."""
    groups: defaultdict[Hashable, tuple[list[_Node], list[_Node]]] = defaultdict(lambda: ([], []))
    for side, nodes in enumerate((ours, theirs)):
        for node in nodes:
            if not node.partner and (shared := key(node)) is not None:
                groups[shared][side].append(node)
    for some, others in groups.values():
        if uneven or len(some) == len(others):
            for node, other in zip(some, others, strict=False):
                _link(node, other)


def _pair_renumbered(ours: Sequence[_Node], theirs: Sequence[_Node]) -> None:
    """From the surest rule to the least sure. Each takes only what the earlier ones left."""
    sampled = _sampled_calls(ours) | _sampled_calls(theirs)

    def trusted_name(node: _Node) -> Hashable:
        return (node.net, node.name) if framework_names.NUMBER not in node.stem[1] or node.stem in sampled else None

    _zip_groups(ours, theirs, trusted_name)
    leading = [
        [node for node in side if node.stem not in sampled and not is_backward_call(node.name)]
        for side in (ours, theirs)
    ]
    _zip_groups(leading[0], leading[1], lambda node: (node.stem, node.sizes))
    _zip_groups(leading[0], leading[1], lambda node: node.stem)
    _pair_by_neighbour(leading[0], leading[1])
    _pair_backward(ours, theirs)
    if any(not any("/" in node.name for node in side) for side in (ours, theirs)):
        _pair_by_type(ours, theirs)


def _sampled_calls(nodes: Iterable[_Node]) -> set[tuple[str, str]]:
    """The APIs of which only some calls were dumped. There the number says which, and the order does not."""
    numbers = defaultdict(set)
    for node in nodes:
        if (number := framework_names.call_number(node.name)) is not None and not is_backward_call(node.name):
            numbers[node.stem].add(number)
    return {stem for stem, seen in numbers.items() if max(seen) >= len(seen)}


def _pair_by_neighbour(ours: Sequence[_Node], theirs: Sequence[_Node]) -> None:
    """Where one side has more of a kind: pairs those that follow the same paired node."""
    after: dict[_Node, _Node | None] = {}
    for nodes in (ours, theirs):
        anchor = None
        for node in nodes:
            after[node] = anchor
            if node.partner:
                anchor = node if nodes is ours else node.partner
    _zip_groups(ours, theirs, lambda node: (after[node], node.stem, node.sizes))
    # Calls run in the program's order, so a step that was cut short or has an extra layer agrees from its start.
    _zip_groups(ours, theirs, lambda node: None if is_compiled(node.name) else (after[node], node.stem), uneven=True)


def _pair_backward(ours: Sequence[_Node], theirs: Sequence[_Node]) -> None:
    """A backward call follows its forward one."""
    forward_partner = {node.name: node.partner.name for node in ours if node.partner}
    free = {(node.net, forward_call(node.name)): node for node in theirs if is_backward_call(node.name)}
    known = {node.name for node in ours}
    for node in ours:
        if not node.partner and is_backward_call(node.name):
            forward = forward_call(node.name)
            other = free.get((node.net, forward_partner.get(forward, "") if forward in known else forward))
            if other and not other.partner:
                _link(node, other)


def _pair_by_type(ours: Sequence[_Node], theirs: Sequence[_Node]) -> None:
    """A dump without graph files may know no scopes."""

    def key(node: _Node) -> Hashable:
        return (node.net, node.tensors[0].op_type, node.sizes) if is_compiled(node.name) else None

    _zip_groups(ours, theirs, key)


def _pair_tensors(left: Sequence[IndexedTensor], right: Sequence[IndexedTensor], nodes: Sequence[_Node]) -> Matches:
    series: list[tuple[list[IndexedTensor], list[IndexedTensor], PairedBy | None]] = []
    for node in nodes:
        if node.partner:
            slots: defaultdict[Hashable, tuple[list[IndexedTensor], list[IndexedTensor]]]
            slots = defaultdict(lambda: ([], []))
            for side, each in enumerate((node, node.partner)):
                for tensor in each.tensors:
                    slots[tensor.io, tensor.slot][side].append(tensor)
            series += [(ours, theirs, node.by) for ours, theirs in slots.values() if ours and theirs]
    # When everything repeats on one side only, it was run again into the same path, and the last run counts.
    rerun = all(len(ours) != len(theirs) for ours, theirs, _ in series)
    partners = {
        one.id: (other, by)
        for ours, theirs, by in series
        for one, other in zip(*((ours[::-1], theirs[::-1]) if rerun else (ours, theirs)), strict=False)
    }
    row_of = {tensor.id: row for row, tensor in enumerate(right)}
    found = {row: (row_of[met[0].id], met[1]) for row, one in enumerate(left) if (met := partners.get(one.id))}
    return Matches.of(found, len(left), len(right))

"""Resolves a watchpoint's targets to the tensors that it watches."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, get_args

import numpy as np

from dumpscope.catalog.name_patterns import NameIndex
from dumpscope.catalog.nodes import NodeName
from dumpscope.checks.rules import Rule
from dumpscope.model.arrays import Array
from dumpscope.model.select import LARGEST, Spans, as_spans, listed, within
from dumpscope.model.tensors import INIT_ITERATION, Io, Role
from dumpscope.model.watchpoints import Target
from dumpscope.tensors.tensor_columns import TensorColumns, among

_ALL_IOS = frozenset(get_args(Io))


class Limits(NamedTuple):
    """What a target asks of a tensor, besides its node."""

    ios: frozenset[str]
    iterations: Spans | None = None
    ranks: Spans | None = None
    graphs: Spans | None = None
    slots: frozenset[str] | None = None
    roles: frozenset[str] | None = None
    last_only: bool = False
    min_elements: int = 0

    def admit(
        self, iteration: int, rank: int, graph: int, io: Io, slot: str, role: Role, superseded: bool, size: int
    ) -> bool:
        return (
            io in self.ios
            and (self.roles is None or role in self.roles)
            and (self.slots is None or slot in self.slots)
            and not (self.last_only and superseded)
            and size >= self.min_elements
            and within(iteration, self.iterations)
            and within(rank, self.ranks)
            and within(graph, self.graphs)
        )

    def passing(self, columns: TensorColumns, rows: Array) -> Array:
        """Those of the rows that it admits."""
        for column, allowed in (columns.role, self.roles), (columns.slot, self.slots), (columns.io, self.ios):
            if allowed is not None:
                rows = rows[among(column[rows], allowed)]
        for column, spans in (
            (columns.iteration, self.iterations),
            (columns.rank, self.ranks),
            (columns.graph, self.graphs),
        ):
            if spans is not None:
                rows = rows[among(column[rows], [each for each in set(column[rows].tolist()) if within(each, spans)])]
        if self.last_only:
            rows = rows[~columns.superseded[rows]]
        return rows[columns.size[rows] >= self.min_elements] if self.min_elements else rows

    def cover(self, other: "Limits") -> bool:
        """Whether these limits plainly admit whatever the other does."""
        return self == other or (self == Limits(self.ios) and self.ios >= other.ios)


class Scope:
    """Some tensors of a dump: limits that apply on every node, and limits by node id."""

    def __init__(self) -> None:
        self.everywhere: set[Limits] = set()
        self.by_node: dict[int, set[Limits]] = {}

    def add(self, nodes: set[int] | None, limits: Limits) -> None:
        if nodes is None:
            self.everywhere.add(limits)
        for node in nodes or ():
            self.by_node.setdefault(node, set()).add(limits)

    def include(self, other: "Scope") -> None:
        self.everywhere |= other.everywhere
        for node, limits in other.by_node.items():
            self.by_node.setdefault(node, set()).update(limits)

    def admits(
        self,
        node: int,
        iteration: int,
        rank: int,
        graph: int,
        io: Io,
        slot: str,
        role: Role,
        superseded: bool,
        size: int,
    ) -> bool:
        for group in self.everywhere, self.by_node.get(node, ()):
            for limits in group:
                if limits.admit(iteration, rank, graph, io, slot, role, superseded, size):
                    return True
        return False

    def mask(self, columns: TensorColumns) -> Array:
        found = np.zeros(len(columns), bool)
        for limits in self.everywhere:
            found[limits.passing(columns, np.flatnonzero(~found))] = True
        for limits, nodes in self._nodes_by_limits.items():
            found[limits.passing(columns, np.flatnonzero(np.isin(columns.node_id, nodes)))] = True
        return found

    @cached_property
    def _nodes_by_limits(self) -> dict[Limits, Array]:
        found = defaultdict(list)
        for node, group in self.by_node.items():
            for limits in group:
                found[limits].append(node)
        return {limits: np.array(nodes) for limits, nodes in found.items()}

    @property
    def nodes(self) -> set[int] | None:
        return None if self.everywhere else set(self.by_node)

    @property
    def uniform(self) -> Limits | None:
        """Limits that, with `nodes`, say exactly the same as the whole scope, if there are any."""
        every = self.everywhere.union(*self.by_node.values())
        candidates = self.everywhere or (every if len(every) == 1 else ())
        return next((limits for limits in candidates if all(map(limits.cover, every))), None)


def _limits(target: Target, rule: Rule) -> Limits:
    roles, first = listed(target.role), rule.first_iteration
    default_ios = _ALL_IOS if roles and "input" in roles else _ALL_IOS - {"input"}
    return Limits(
        ios=default_ios if target.io is None else frozenset(listed(target.io) or ()),
        iterations=None if first is None else ((first, first if first == INIT_ITERATION else LARGEST),),
        ranks=as_spans(target.ranks),
        graphs=as_spans(target.graphs),
        slots=None if target.slots is None else frozenset(map(str, target.slots)),
        roles=None if roles is None else frozenset(roles),
        last_only=target.occurrence == "last",
        min_elements=target.min_elements,
    )


def names_nodes(target: Target) -> bool:
    return target.node not in (None, "*") or (target.net, target.op_type, target.file, target.line) != (None,) * 4


def resolve(
    targets: Sequence[Target] | None,
    rule: Rule,
    by_name: Mapping[str, Sequence[NodeName]],
    at_source: Callable[[str | None, int | None], set[int]],
) -> Scope:
    """`by_name` holds all of the dump's nodes, and may be left empty if no target names any."""
    if targets is None:
        targets = [Target(role=rule.condition.default_role)]
    index = NameIndex(by_name, (selector for target in targets for selector in listed(target.node) or ()))

    def find(target: Target) -> set[int]:
        selectors, op_types = listed(target.node), listed(target.op_type)
        names = by_name.keys() if selectors is None else set().union(*map(index.find, selectors))
        found = (node for name in names for node in by_name[name] if target.net in (None, node.net))
        ids = {node.id for node in found if op_types is None or node.op_type in op_types}
        return ids if target.file is None and target.line is None else ids & at_source(target.file, target.line)

    scope = Scope()
    for target in targets:
        scope.add(find(target) if names_nodes(target) else None, _limits(target, rule))
    return scope

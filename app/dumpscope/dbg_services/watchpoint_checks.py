"""Implements `check_watchpoints`: runs one check job, and converts its hits to MindSpore's `WatchpointHit`."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from dumpscope.client.progress import Observer
from dumpscope.dbg_services.dump_net import DumpNet
from dumpscope.dbg_services.names import TENSOR_FILE, NodeNames, by_spelling, last_part, spellings
from dumpscope.dbg_services.node_filters import EVERY, NodeFilter
from dumpscope.dbg_services.records import WatchpointHit
from dumpscope.dbg_services.thresholds import PLAIN_CONDITION, Thresholds
from dumpscope.model.dumps import Problem
from dumpscope.model.watchpoints import Hit
from dumpscope.model.wording import numbered

_MANY_NODES = 100
_NO_VALUE = 32
_ERROR_BITS = {"nan": 1, "inf": 2, "no_previous": 4, "no_values": _NO_VALUE}


class ScriptWatchpoint(NamedTuple):
    """A watchpoint as a script added it."""

    id: int
    condition: int
    nodes: dict[str, NodeFilter]
    thresholds: Thresholds


class _SortableHit(NamedTuple):
    timestamp: int
    file: str
    hit: WatchpointHit


class _WatchedNodes:
    """The nodes of a dump that one watchpoint names, each with the script's spellings of it."""

    def __init__(self, watch: ScriptWatchpoint, find: Callable[[str], list[str]]) -> None:
        self.watch = watch
        self._find = find

    @cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        return by_spelling(self.watch.nodes.keys() - {EVERY})

    def _keys(self, node: str) -> list[str]:
        alike = {key for spelling in spellings(node) for key in self._by_spelling.get(spelling, ())}
        return sorted(key for key in alike if key == node or node in self._find(key))

    def targets(self, net: DumpNet) -> list[dict[str, Any]]:
        keys: dict[NodeFilter, list[str]] = {}
        for key, node_filter in self.watch.nodes.items():
            keys.setdefault(node_filter, []).append(key)
        # Checking every node and dropping the others' hits is quicker than looking up most of them.
        most = max(_MANY_NODES, net.dump.counts.nodes // 2)
        targets = []
        for node_filter, names in keys.items():
            every_node = EVERY in names or len(names) > most
            target = {
                "node": EVERY if every_node else [node for name in names for node in self._find(name)],
                "ranks": node_filter.ranks,
                "graphs": node_filter.graphs if net.has_graphs else None,
                "net": net.net,
                "io": "input" if node_filter.inputs else ["output", "parameter"],
                "occurrence": "last",
            }
            targets.append(target)
        return targets

    def key(self, node: str, rank: int, graph: int | None, io: str) -> str | None:
        """The name in `check_node_list` that selects this tensor, or None.

        A check can cover more than the script asked for, because the API also takes a name as a scope.
        """
        filters = self.watch.nodes
        keys = (*self._keys(node), EVERY)
        return next((key for key in keys if key in filters and filters[key].matches(rank, graph, io)), None)


def check(
    net: DumpNet, watches: Sequence[ScriptWatchpoint], iteration: int, error_on_no_value: bool, observe: Observer
) -> list[WatchpointHit]:
    watched = [_WatchedNodes(watch, net.nodes_named) for watch in watches]
    asked = []
    for each in watched:
        thresholds = each.watch.thresholds
        targets = each.targets(net)
        definition = {"condition": thresholds.condition.name, "parameters": thresholds.parameters, "targets": targets}
        asked.append((each, definition, False))
        if error_on_no_value:
            # Some conditions call an empty tensor clean. This one always reports it.
            asked.append((each, {"condition": PLAIN_CONDITION, "targets": targets}, True))
    job = net.dump.check([definition for _, definition, _ in asked], iterations=iteration, on_error="report")
    job.wait(progress=observe)
    purposes = dict(zip(job.request["watchpoints"], asked, strict=True))
    found = []
    for hit in job.hits(outcome="all"):
        each, _, for_empty = purposes[hit.watchpoint]
        if ("empty" in hit.errors) != for_empty:
            continue
        if script_hit := _as_script_hit(net, each, hit):
            found.append(_SortableHit(hit.tensor.timestamp or 0, hit.tensor.file, script_hit))
    if job.coverage.unreadable:
        problems = [problem for problem in net.dump.problems() if problem.iteration in (iteration, None)]
        found += _unreadable_hits(net, watches, problems)
    elif not found and not job.coverage.checked and iteration in net.dump.iterations:
        _warn_of_empty_selection(net, iteration)
    if any(each.timestamp for each in found):
        found.sort(key=lambda each: last_part(each.file), reverse=True)
        found.sort(key=lambda each: each.timestamp)
    return [each.hit for each in found]


def _warn_of_empty_selection(net: DumpNet, iteration: int) -> None:
    graphs = f" and {numbered('graph', net.dump.graphs)}" if net.has_graphs else ""
    warnings.warn(
        f"Nothing was checked: no watchpoint selects a tensor of iteration {iteration}. The dump has "
        f"{numbered('rank', net.dump.ranks)}{graphs}. Check each node's name, rank_id, root_graph_id and is_output.",
        stacklevel=4,
    )


def _as_script_hit(net: DumpNet, watched: _WatchedNodes, hit: Hit) -> WatchpointHit | None:
    tensor, watch = hit.tensor, watched.watch
    key = watched.key(tensor.node, tensor.rank, tensor.graph if net.has_graphs else None, tensor.io)
    if key is None:
        return None
    in_file = last_part(tensor.node) if f".{last_part(tensor.node)}." in tensor.file else tensor.node
    empty = "empty" in hit.errors
    return WatchpointHit(
        name=in_file if key == EVERY else key,
        slot=int(tensor.slot) if tensor.slot.isdecimal() else 0,
        condition=watch.condition,
        watchpoint_id=watch.id,
        parameters=[] if empty else watch.thresholds.as_script_parameters(hit.parameters),
        error_code=_NO_VALUE if empty else sum(_ERROR_BITS[error] for error in hit.errors),
        rank_id=tensor.rank,
        root_graph_id=tensor.graph if net.has_graphs else min(watch.nodes[key].graphs or [0]),
    )


def _unreadable_hits(
    net: DumpNet, watches: Sequence[ScriptWatchpoint], problems: Sequence[Problem]
) -> Iterator[_SortableHit]:
    """Each file that cannot be read is a warning and, if its name shows that it is watched, a hit with an error."""
    files = {problem.file: TENSOR_FILE.fullmatch(problem.file) for problem in problems}
    labels = NodeNames(file["label"] for file in files.values() if file)
    for watch in watches:
        watched = _WatchedNodes(watch, labels.find)
        for path, file in files.items():
            if file and net.net in (None, file["net"]):
                rank, graph, slot = int(file["rank"]), int(file["graph"]), int(file["slot"])
                if key := watched.key(file["label"], rank, graph, file["io"]):
                    name = file["label"] if key == EVERY else key
                    hit = WatchpointHit(name, slot, watch.condition, watch.id, [], _NO_VALUE, rank, graph)
                    yield _SortableHit(int(file["timestamp"]), path, hit)
    for problem in problems:
        warnings.warn(f"{problem.file} was not checked: {problem.reason}", stacklevel=4)

"""Guesses the mapping that would pair the tensors which found no partner."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import partial
from itertools import takewhile

import numpy as np

from dumpscope.catalog.name_patterns import natural_order
from dumpscope.comparison.compared_step import ComparedStep
from dumpscope.comparison.pair_measurement import PairMeasurer
from dumpscope.model.comparison import MAX_PATTERNS
from dumpscope.model.tensors import NO_OPERATION
from dumpscope.tensors.indexed_tensor import IndexedTensor

_NUMBER = re.compile(r"(?<![^./_])\d+(?![^./_])")
_PARTS = re.compile(r"(?<=[./])")


def suggested_mapping(step: ComparedStep, measurer: PairMeasurer) -> dict[str, str]:
    """For plain files. It goes by the names' ends, then by equal extremes, then by size and order."""
    matches, sides = step.matches, []
    extremes: dict[int, Hashable] = {}
    lone = matches.left[matches.right < 0], matches.right[matches.left < 0]
    # Every guess needs equal sizes, so no other tensor is read.
    sizes = np.intersect1d(step.left.columns.size[lone[0]], step.right.columns.size[lone[1]])
    if not len(sizes):
        return {}
    for side, (graph, rows) in enumerate(zip((step.left, step.right), lone, strict=True)):
        rows = rows[(graph.columns.op_type[rows] == NO_OPERATION) & np.isin(graph.columns.size[rows], sizes)]
        rows = rows[np.argsort(graph.table.call_of_row[rows])]
        stats = measurer.statistics(side, graph.columns, rows)
        extremes |= dict(zip(graph.columns.id[rows].tolist(), stats[["size", "min", "max"]].tolist(), strict=True))
        sides.append(graph.columns.tensors(rows))
    found: dict[str, str] = {}
    for depth in range(max((len(_PARTS.split(each.node)) for each in sides[0]), default=0), 1, -1):
        _pair(sides, found, partial(_ending, depth), alone=True)
    _pair(sides, found, lambda each: extremes[each.id], alone=False)
    _pair(sides, found, lambda each: each.encoding.size, alone=False)
    return _as_patterns(found)


def _ending(depth: int, tensor: IndexedTensor) -> Hashable:
    return tensor.encoding.size, *_PARTS.split(tensor.node)[-depth:]


def _pair(
    sides: list[list[IndexedTensor]], found: dict[str, str], key: Callable[[IndexedTensor], Hashable], alone: bool
) -> None:
    """Pairs in order the free tensors that share a key, where both sides have as many, or with `alone` one each."""
    groups: defaultdict[Hashable, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for side, (tensors, taken) in enumerate(zip(sides, (set(found), set(found.values())), strict=True)):
        for tensor in (tensor for tensor in tensors if tensor.node not in taken):
            groups[key(tensor)][side].append(tensor.node)
    for ours, theirs in groups.values():
        if len(ours) == len(theirs) and not (alone and len(ours) > 1):
            found.update(zip(ours, theirs, strict=True))


def _as_patterns(found: dict[str, str]) -> dict[str, str]:
    """One row if all names differ by one prefix. Otherwise one for all the layers that are renamed alike."""
    prefixes = set()
    for left, right in found.items():
        ends = zip(*(_PARTS.split(name)[::-1] for name in (left, right)), strict=False)
        shared = sum(len(part) for part, _ in takewhile(lambda parts: parts[0] == parts[1], ends))
        prefixes.add(
            (f"{left[: len(left) - shared]}*", f"{right[: len(right) - shared]}*") if shared else (left, right)
        )
    if len(prefixes) == 1 < len(found):
        return dict(prefixes)
    alike: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for left in sorted(found, key=natural_order):
        alike[_NUMBER.sub("*", left)][left] = found[left]
    rows: dict[str, str] = {}
    for pattern, names in alike.items():
        targets = {_NUMBER.sub("*", right) for right in names.values()}
        fits = all(_NUMBER.findall(left) == _NUMBER.findall(right) for left, right in names.items())
        rows |= {pattern: targets.pop()} if fits and len(targets) == 1 < len(names) else names
    return dict(list(rows.items())[:MAX_PATTERNS])

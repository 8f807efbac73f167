"""Turns a recording's structure into nodes, and into the columns that say which tensor each row is."""

from functools import cache
from threading import Condition
from typing import Any, NamedTuple

from cachetools import LRUCache, cached

from dumpscope.formats.containers.contents import checked_name
from dumpscope.formats.framework_names import module_node
from dumpscope.formats.packed_structures import drained, pack, pack_arguments
from dumpscope.formats.recording.step_files import inflated
from dumpscope.formats.records import Edge, Frame, NodeRecord, PackedStructure, Stack, Structure
from dumpscope.formats.shapes import is_count
from dumpscope.model.digests import digest
from dumpscope.model.tensors import GRAPH_PARAMETER, Io, Role

_OPERATIONS: dict[str, Role] = {"forward": "activation", "backward": "gradient", "update": "optimizer_state"}
_MODULES: dict[str, Role] = {"module": "activation", "calls": "activation"}
_VALUES: dict[str, Role] = {
    "batch": "input",
    "loss": "activation",
    "gradient": "gradient",
    "weight": "weight",
    "buffer": "weight",
    "change": "optimizer_state",
    "learning_rate": "optimizer_state",
    "loss_scale": "optimizer_state",
}
_ROLES = _OPERATIONS | _MODULES | _VALUES
_CACHED_ROWS = 600_000


class RecordedStructure(NamedTuple):
    """One structure of a recording."""

    digest: str
    packed: PackedStructure
    names: list[str]
    """Of its nodes."""
    columns: dict[str, list[Any]]
    """The fields of a `StatisticsTable` that are the same in each step."""
    stacks: list[Stack]


@cached(
    LRUCache(_CACHED_ROWS, lambda found: min(len(found.names) + 100, _CACHED_ROWS // 2)), digest, condition=Condition()
)
def parse(data: bytes) -> RecordedStructure:
    """The readers of other ranks wait for the first."""
    document = inflated(data)
    frames = [_frame(*each) for each in document["frames"]]
    stacks = [tuple(frames[number] for number in stack) for stack in document["stacks"]]
    names = [checked_name(node[0]) for node in document["nodes"]]
    text, parent_of = cache(checked_name), cache(module_node)
    nodes: list[NodeRecord] = []
    rows: list[tuple[str, str, Role, Io, str]] = []
    for name, (_, kind, own_type, module, stack, forward, facts, outputs, inputs) in zip(
        names, drained(document["nodes"]), strict=True
    ):
        op_type, role = GRAPH_PARAMETER if kind in _VALUES else text(own_type), _ROLES[kind]
        rows += [(name, op_type, role, "output", text(slot)) for slot in outputs]
        rows += [(name, op_type, role, "input", text(slot)) for slot, _, _, has_row in inputs if has_row]
        told = [(text(key), text(value)) for key, value in facts]
        nodes.append(
            NodeRecord(
                name,
                op_type,
                order=len(nodes),
                parent=parent_of(text(module)) if module else None,
                inputs=tuple(Edge(text(slot), names[node], text(its)) for slot, node, its, _ in inputs if node >= 0),
                stack=stacks[stack],
                forward=(names[forward],) if forward >= 0 else (),
                forward_stacks=(nodes[forward].stack,) if forward >= 0 else (),
                facts=tuple(told if kind in _OPERATIONS else [("kind", kind), *told]),
            )
        )
    marks = ["recorded", *(mark for mark in ("operations", "unfinished") if document[mark])]
    transposed = [list(column) for column in zip(*rows, strict=True)] or [[]] * 5
    columns = dict(zip(("label", "op_type", "role", "io", "slot"), transposed, strict=True))
    return RecordedStructure(digest(data), pack(Structure(nodes, marks=marks)), names, columns, stacks)


def _frame(file: str, line: int, function: str, code: str) -> Frame:
    return Frame(checked_name(file), line if is_count(line) else 0, checked_name(code), checked_name(function))


@cached(LRUCache(4), key=lambda structure, data: (structure.digest, digest(data)), condition=Condition())
def packed_arguments(structure: RecordedStructure, data: bytes) -> bytes:
    """The ranks of an iteration mostly have the same."""
    text = cache(checked_name)
    named = {structure.names[node]: [(text(key), text(value)) for key, value in own] for node, own in inflated(data)}
    return pack_arguments(named)

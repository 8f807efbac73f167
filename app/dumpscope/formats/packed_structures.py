"""A structure as compressed bytes: the form in which workers send it and the catalog keeps it."""

import json
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from dumpscope.formats.records import Arguments, Edge, Frame, NodeRecord, PackedStructure, Stack, Structure
from dumpscope.model.digests import digest
from dumpscope.model.tuples import from_values


def pack(structure: Structure) -> PackedStructure:
    """Each frame and each stack is written once, and referred to by its number."""
    stacks: dict[Stack, int] = {}
    frames: dict[Frame, int] = {}

    def number(stack: Stack) -> int:
        return stacks.setdefault(stack, len(stacks))

    nodes = [
        (
            node.name, node.op_type, node.graph, node.labels, node.role, node.order, node.parent, node.inputs,
            node.arguments, number(node.stack), node.forward, [*map(number, node.forward_stacks)], node.subgraph,
            *([node.facts] if node.facts else ()),
        )
        for node in structure.nodes
    ]  # fmt: skip
    numbered = [[frames.setdefault(frame, len(frames)) for frame in stack] for stack in stacks]
    marks = {"marks": structure.marks} if structure.marks else {}
    text = _as_json({"frames": list(frames), "stacks": numbered, "nodes": nodes, **marks})
    return PackedStructure(digest(text), zlib.compress(text), structure.problems)


def unpack(data: bytes) -> Structure:
    document = json.loads(zlib.decompress(data))
    frames = [Frame(*frame) for frame in document["frames"]]
    stacks = [tuple(frames[number] for number in stack) for stack in document["stacks"]]

    def record(fields: Sequence[Any]) -> NodeRecord:
        name, op_type, graph, labels, role, order, parent, edges, arguments, stack, forward, earlier, *rest = fields
        return from_values(NodeRecord, (
            name, op_type, graph, tuple(labels), role, order, parent, tuple(map(Edge._make, edges)),
            tuple(map(tuple, arguments)), stacks[stack], tuple(forward), tuple(map(stacks.__getitem__, earlier)),
            rest[0], tuple(map(tuple, rest[1])) if len(rest) > 1 else (),
        ))  # fmt: skip

    return Structure(list(map(record, document["nodes"])), marks=document.get("marks", []))


def pack_arguments(by_node: Mapping[str, Arguments]) -> bytes:
    return zlib.compress(_as_json(by_node), 3)


def unpack_arguments(data: bytes) -> dict[str, Arguments]:
    return json.loads(zlib.decompress(data))  # type: ignore[no-any-return]


def _as_json(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), check_circular=False).encode()

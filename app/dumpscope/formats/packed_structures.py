"""A structure as compressed bytes: the form in which workers send it and the catalog keeps it."""

import json
import zlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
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

    # A large structure repeats a few types, facts and names many times over.
    seen: dict[Any, Any] = {}

    def once(value: Any) -> Any:
        return seen.setdefault(value, value)

    def record(fields: Sequence[Any]) -> NodeRecord:
        name, op_type, graph, labels, role, order, parent, edges, arguments, stack, forward, earlier, *rest = fields
        inputs = tuple([from_values(Edge, (slot, once(producer), its)) for slot, producer, its in edges])
        return from_values(NodeRecord, (
            once(name), once(op_type), graph, tuple(labels), role, order, once(parent), inputs,
            tuple(map(tuple, arguments)), stacks[stack], once(tuple(forward)), tuple(map(stacks.__getitem__, earlier)),
            rest[0], once(tuple(map(tuple, rest[1]))) if len(rest) > 1 else (),
        ))  # fmt: skip

    return Structure(list(map(record, drained(document["nodes"]))), marks=document.get("marks", []))


def drained(items: list[Any]) -> Iterator[Any]:
    """Empties a list as it is read, so that a parsed document and what is made of it do not both take memory."""
    items.reverse()
    while items:
        yield items.pop()


def pack_arguments(by_node: Mapping[str, Arguments]) -> bytes:
    return zlib.compress(_as_json(by_node), 3)


def unpack_arguments(data: bytes) -> dict[str, Arguments]:
    """Most nodes have the same as many others, and share them."""
    once = cache(lambda arguments: arguments)
    return {name: once(tuple(map(tuple, own))) for name, own in json.loads(zlib.decompress(data)).items()}


def _as_json(document: object) -> bytes:
    return json.dumps(document, separators=(",", ":"), check_circular=False).encode()

"""Encodes an iteration in the recording's format, which docs/formats/recording.md describes."""

from __future__ import annotations

import hashlib
import json
import linecache
import math
import os
import time
import zlib
from array import array
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import accumulate
from typing import Any, NamedTuple

from .records import OPERATIONS, UNWRITTEN, Iteration, Measured, Node
from .stacks import Frame, Stacks

VERSION = 1

_UNKNOWN = [math.inf, -math.inf, math.nan, math.nan, math.nan]
_KEPT_STRUCTURES = 4
_MOST_BAD_ROWS = 100
_LONGEST_LINE = 500
_MASK_LEVEL = -9_000
_SAFETENSORS_TYPES = {"bool": "BOOL", "bfloat16": "BF16", "complex64": "C64"}
_SAFETENSORS_TYPES.update(float8_e4m3fn="F8_E4M3", float8_e5m2="F8_E5M2")
_SAFETENSORS_TYPES.update({f"float{bits}": f"F{bits}" for bits in (16, 32, 64)})
_SAFETENSORS_TYPES.update(
    {f"{u}int{bits}": f"{(u or 'i').upper()}{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)}
)


class Entry(NamedTuple):
    """One tensor of a safetensors file."""

    dtype: str
    shape: tuple[int, ...]
    length: int
    pieces: Iterable[bytes]


def safetensors(entries: Mapping[str, Entry]) -> Iterator[bytes]:
    header: dict[str, Any] = {"__metadata__": {"dumpscope_recording": str(VERSION)}}
    ends = list(accumulate((each.length for each in entries.values()), initial=0))
    for place, (name, each) in enumerate(entries.items()):
        header[name] = {"dtype": each.dtype, "shape": each.shape, "data_offsets": ends[place : place + 2]}
    text = _json(header)
    text += b" " * (-len(text) % 8)
    yield len(text).to_bytes(8, "little") + text
    for each in entries.values():
        yield from each.pieces


def _json(document: object, default: Callable[[Any], Any] | None = None) -> bytes:
    return json.dumps(document, separators=(",", ":"), check_circular=False, default=default).encode()


def _packed(document: object) -> Entry:
    data = zlib.compress(_json(document, lambda measured: measured.figures), 1)
    return Entry("U8", (len(data),), len(data), [data])


def _numbers(dtype: str, numbers: array[Any], *shape: int) -> Entry:
    return Entry(dtype, shape, len(numbers) * numbers.itemsize, [numbers.tobytes()])


def _spelt(dtype: object) -> str:
    return str(dtype).rpartition(".")[2]


class Block(NamedTuple):
    """An iteration's entries, and the tensors that its rows stand for."""

    entries: dict[str, Entry]
    rows: list[Measured]

    def values(self) -> dict[str, Entry]:
        """By row."""
        return {
            str(row): Entry(
                _SAFETENSORS_TYPES[_spelt(each.dtype)], each.shape, each.saved[2], _saved_bytes(*each.saved)
            )
            for row, each in enumerate(self.rows)
            if each.saved and _spelt(each.dtype) in _SAFETENSORS_TYPES
        }


def _saved_bytes(file: Any, offset: int, length: int) -> Iterator[bytes]:
    for start in range(0, length, 1 << 24):
        yield os.pread(file.fileno(), min(length - start, 1 << 24), offset + start)


class Encoder:
    """Most iterations have the structure of an earlier one, which is then not encoded again."""

    def __init__(self, stacks: Stacks, initial_flaw: Callable[[str], str]) -> None:
        self.frames: set[Frame] = set()
        """All that a structure has named."""
        self._stacks = stacks
        self._initial_flaw = initial_flaw
        self._structures: dict[Any, tuple[str, Entry, dict[int, int]]] = {}

    def encode(self, number: int, iteration: Iteration, with_operations: bool) -> Block:
        shown = [_is_shown(node, with_operations) for node in iteration.nodes]
        nodes = [node for node, is_shown in zip(iteration.nodes, shown) if is_shown]
        described, rows, arguments = _describe(nodes, with_operations)
        key = with_operations, iteration.unfinished, described, frozenset(each.stack for each in iteration.events)
        structure = self._structures.pop(key, None) or self._structure(*key)
        self._structures[key] = digest, packed, stack_places = structure
        if len(self._structures) > _KEPT_STRUCTURES:
            del self._structures[next(iter(self._structures))]

        figures, places = array("d"), array("i")
        encodings: dict[tuple[Any, tuple[int, ...]], int] = {}
        for each in rows:
            figures.extend(each.figures or _UNKNOWN)
            places.append(encodings.setdefault((each.dtype, each.shape), len(encodings)))
        before = list(accumulate(shown, initial=0))
        facts = {
            "structure": digest,
            "time": time.time(),
            "encodings": [[_spelt(dtype), shape] for dtype, shape in encodings],
            "events": [
                {"kind": kind, "subject": subject, "stack": stack_places[stack], "position": before[position]}
                | {"micro_batch": micro_batch, **details}
                for kind, subject, stack, position, micro_batch, details in iteration.events
            ],
        }
        entries = {
            f"{number}/figures": _numbers("F64", figures, len(rows), len(_UNKNOWN)),
            f"{number}/encodings": _numbers("I32", places, len(rows)),
            f"{number}/facts": _packed(facts),
            **({f"{number}/arguments": _packed(arguments)} if arguments else {}),
            f"structure/{digest}": packed,
        }
        return Block(entries, rows)

    def _structure(
        self, with_operations: bool, unfinished: bool, described: tuple[Any, ...], event_stacks: frozenset[int]
    ) -> tuple[str, Entry, dict[int, int]]:
        places: dict[int, int] = {}
        counts: Counter[str] = Counter()
        nodes: list[list[Any]] = []
        for kind, name, op_type, scope, stack, forward, facts, outputs, inputs in described:
            if kind in OPERATIONS:
                name = f"{nodes[forward][0]}/{name}" if forward >= 0 else name
                name = f"{name}/{op_type}" if name else op_type
            numbered = f"{name}.{counts[name]}" if counts[name] or kind in OPERATIONS else name
            counts[name] += 1
            if kind in ("weight", "buffer") and (flaw := self._initial_flaw(name)):
                facts += (("initial", flaw),)
            stack = places.setdefault(stack, len(places))
            nodes.append([numbered, kind, op_type, scope or "", stack, forward, facts, outputs, inputs])
        for stack in sorted(event_stacks):
            places.setdefault(stack, len(places))
        frames: dict[Frame, int] = {}
        stacks = [[frames.setdefault(each, len(frames)) for each in self._stacks.frames[stack]] for stack in places]
        self.frames.update(frames)
        lines = [[*each, linecache.getline(*each[:2]).strip()[:_LONGEST_LINE]] for each in frames]
        document = {"operations": with_operations, "unfinished": unfinished, "frames": lines, "stacks": stacks}
        packed = _packed(document | {"nodes": nodes})
        return hashlib.blake2b(b"".join(packed.pieces), digest_size=12).hexdigest(), packed, places


def _is_shown(node: Node, with_operations: bool) -> bool:
    if node.kind in OPERATIONS:
        # What unwritten memory holds differs from run to run, and matters only if it is NaN or Inf.
        return with_operations and (node.type != UNWRITTEN or bool(node.outputs[0][1].flaw))
    # Where operations answer for a module's further calls, their extremes would only repeat a NaN with no edge.
    return bool(node.outputs) and not (with_operations and node.kind == "calls" and node.among_operations)


def _describe(nodes: list[Node], with_edges: bool) -> tuple[tuple[Any, ...], list[Measured], list[Any]]:
    """What goes into the structure, the rows, and the nodes' arguments."""
    places = {id(node): place for place, node in enumerate(nodes)}
    stored = {node.name: place for place, node in enumerate(nodes) if node.kind in ("weight", "buffer")}
    described, rows, arguments = [], [], []
    for place, node in enumerate(nodes):
        own, facts, inputs = node.arguments, node.facts, []
        for _, measured in node.outputs:
            rows.append(measured)
            if node.kind == "batch":
                own = _bad_rows("rows", measured)
        for slot, value in node.inputs if with_edges else ():
            producer = places.get(id(value.node), -1)
            if value.node and value.node.type == UNWRITTEN:
                facts += (("unwritten", slot),)
                if producer < 0:
                    continue
            if node.kind in OPERATIONS and (producer < 0 or not node.outputs):
                # It has a row of its own, and perhaps an edge to the parameter, whose row is from the iteration's end.
                rows.append(value.measured)
                own = own + _bad_rows(f"rows.{slot}", value.measured)
                producer = stored.get(value.stored or "", -1) if producer < 0 else producer
                inputs.append((slot, producer, value.slot or "0", True))
            elif producer >= 0:
                inputs.append((slot, producer, value.slot, False))
        if node.row_maxima and -math.inf < node.row_maxima.figures[0] <= _MASK_LEVEL:
            own = [*own, ("masked_row", str(node.row_maxima.figures[0]))]
        if own:
            arguments.append((place, own))
        forward, outputs = places.get(id(node.forward), -1), tuple([slot for slot, _ in node.outputs])
        described.append(
            (node.kind, node.name, node.type, node.scope, node.stack, forward, facts, outputs, tuple(inputs))
        )
    return tuple(described), rows, arguments


def _bad_rows(name: str, measured: Measured) -> list[tuple[str, str]]:
    if not measured.row_marks or not measured.flaw:
        return []
    return [(name, str([row for row, mark in enumerate(measured.row_marks) if mark][:_MOST_BAD_ROWS]))]

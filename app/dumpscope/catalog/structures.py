"""Edges, nesting and source stacks, kept once for all the ranks and iterations that share them."""

import json
from collections.abc import Callable, Sequence
from typing import Any, cast

from sqlalchemy import Connection, exists, func, insert, select

from dumpscope.catalog import nodes, schema
from dumpscope.catalog.bulk import among, insert_one, insert_rows, json_rows, last_id
from dumpscope.formats.records import Edge, Frame, NodeRecord, Stack

_placements = schema.placements.c
_DETAIL = ("op_type", "labels", "role", "order", "parent", "inputs", "arguments", "forward", "subgraph")


def read_from(connection: Connection, dump: int, net: str, stamps: str) -> int | None:
    """The structure that files with these stamps gave before."""
    files = schema.structure_files.c
    query = select(files.structure).where(files.dump == dump, files.net == net, files.stamps == stamps)
    return cast(int | None, connection.scalar(query))


def remember_files(connection: Connection, dump: int, net: str, stamps: str, structure: int) -> None:
    row = {"dump": dump, "net": net, "stamps": stamps, "structure": structure}
    connection.execute(insert(schema.structure_files).prefix_with("OR REPLACE"), row)


def intern(connection: Connection, dump: int, net: str, digest: str, records: Sequence[NodeRecord]) -> int:
    identity = {"dump": dump, "net": net, "digest": digest}
    if known := connection.scalar(select(schema.structures.c.id).filter_by(**identity)):
        return int(known)
    structure = insert_one(connection, schema.structures, identity)
    node_ids = nodes.intern(connection, dump, net, {record.name: record.op_type for record in records})
    stack_ids = _intern_stacks(connection, dump, {s for r in records for s in (r.stack, *r.forward_stacks) if s})
    rows = [
        (
            dump,
            structure,
            node_ids[record.name],
            record.graph,
            stack_ids.get(record.stack),
            json.dumps([stack_ids[stack] for stack in record.forward_stacks if stack]),
            json.dumps({name: value for name in _DETAIL if (value := getattr(record, name)) not in (None, (), "")}),
        )
        for record in records
    ]
    columns = ("dump", "structure", "node", "graph", "stack", "forward_stacks", "detail")
    insert_rows(connection, schema.placements, columns, rows)
    return structure


def _intern_stacks(connection: Connection, dump: int, stacks: set[Stack]) -> dict[Stack, int]:
    texts = {json.dumps(stack): stack for stack in stacks}
    c = schema.stacks.c
    known = json_rows(select(c.frames, c.id).where(c.dump == dump, among(c.frames, texts)))(connection)
    ids = {texts.pop(text): stack for text, stack in known}
    rows = [(stack, dump, text) for stack, text in enumerate(texts, last_id(connection, schema.stacks) + 1)]
    insert_rows(connection, schema.stacks, ("id", "dump", "frames"), rows)
    return ids | {texts[text]: stack for stack, _, text in rows}


def _stack(frames: str) -> Stack:
    return tuple(Frame(*frame) for frame in json.loads(frames))


def load(connection: Connection, dump: int, structure: int, *narrowing: Any) -> list[NodeRecord]:
    """A structure's nodes as the format gave them. `narrowing` takes conditions on `placements` and `nodes`."""
    p = _placements
    query = select(p.id, schema.nodes.c.name, p.graph, p.stack, p.forward_stacks, p.detail)
    query = query.join(schema.nodes, schema.nodes.c.id == p.node).where(
        p.dump == dump, p.structure == structure, *narrowing
    )
    rows = [(*row[:4], json.loads(row[4]), json.loads(row[5])) for row in sorted(json_rows(query)(connection))]
    needed = {stack for row in rows for stack in (row[3], *row[4]) if stack}
    c = schema.stacks.c
    found = json_rows(select(c.id, c.frames).where(among(c.id, needed)))(connection)
    stacks = {stack: _stack(frames) for stack, frames in found}
    return [
        NodeRecord(
            name,
            detail.get("op_type", ""),
            graph,
            labels=tuple(detail.get("labels", ())),
            role=detail.get("role"),
            order=detail.get("order"),
            parent=detail.get("parent"),
            inputs=tuple(Edge(*edge) for edge in detail.get("inputs", ())),
            arguments=tuple((slot, value) for slot, value in detail.get("arguments", ())),
            stack=stacks.get(stack, ()),
            forward=tuple(detail.get("forward", ())),
            forward_stacks=tuple(stacks[each] for each in forward_stacks),
            subgraph=detail.get("subgraph", ""),
        )
        for _, name, graph, stack, forward_stacks, detail in rows
    ]


def of_folder(connection: Connection, folder: int) -> int | None:
    return cast(int | None, connection.scalar(select(schema.folders.c.structure).where(schema.folders.c.id == folder)))


def nodes_with_frame(connection: Connection, dump: int, wanted: Callable[[Frame], bool]) -> set[int]:
    """The nodes whose own stack, or whose forward operation's, has such a frame."""
    c = schema.stacks.c
    every = json_rows(select(c.id, c.frames).where(c.dump == dump))(connection)
    stacks = [stack for stack, frames in every if any(map(wanted, _stack(frames)))]
    forward = func.json_each(_placements.forward_stacks).table_valued("value")
    matches = among(_placements.stack, stacks) | exists().where(among(forward.c.value, stacks)).correlate_except(
        forward
    )
    return set(connection.scalars(select(_placements.node).where(_placements.dump == dump, matches).distinct()))

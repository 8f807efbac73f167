"""Stores graph structures (nodes, edges, nesting and stack traces), once for all steps that share one."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property
from threading import Lock
from typing import Any, cast

from cachetools import LRUCache, cached
from sqlalchemy import Connection, bindparam, delete, insert, select

from dumpscope.catalog import nodes, schema
from dumpscope.catalog.bulk import among, insert_one
from dumpscope.formats import packed_structures
from dumpscope.formats.records import Frame, NodeRecord, PackedStructure

_s, _f, _a = schema.structures.c, schema.folders.c, schema.arguments.c
_CACHED_NODES = 300_000
_KNOWN = select(_s.id).filter_by(dump=bindparam("dump"), net=bindparam("net"), digest=bindparam("digest"))
_ARGUMENTS = select(_a.data).where(_a.folder == bindparam("folder"))


class NodeIndex:
    """The nodes of one or more structures, with the ways to find them."""

    def __init__(self, packed: Mapping[str, bytes]) -> None:
        """Takes each structure by its digest."""
        self._packed = packed
        unpacked = list(map(packed_structures.unpack, packed.values()))
        self.records = [record for each in unpacked for record in each.nodes]
        self.marks = {mark for each in unpacked for mark in each.marks}
        self.has_edges = any(record.inputs for record in self.records)

    def __reduce__(self) -> tuple[Any, ...]:
        """It goes to a worker packed, and is unpacked there once."""
        return _unpacked, (self._packed,)

    @cached_property
    def by_name(self) -> dict[str, NodeRecord]:
        """Of a node that is in several graphs, the last."""
        return {record.name: record for record in self.records}

    def in_graph(self, graph: int, name: str) -> NodeRecord | None:
        found = self.by_name.get(name)
        return found if found is None or found.graph == graph else self._by_graph.get((graph, name))

    def ancestors(self, record: NodeRecord | None) -> list[str]:
        """The modules that the node ran inside, innermost first."""
        found: dict[str, None] = {}
        while record and record.parent and record.parent not in found:  # a damaged file can hold a loop
            found[record.parent] = None
            record = self.by_name.get(record.parent)
        return list(found)

    @cached_property
    def consumers(self) -> dict[str, list[NodeRecord]]:
        """By the producer's name: the nodes with an edge from it."""
        found = defaultdict(list)
        for record in self.records:
            for producer in dict.fromkeys(edge.producer for edge in record.inputs):
                found[producer].append(record)
        return dict(found)

    @cached_property
    def by_kind(self) -> dict[str, list[str]]:
        """The names of a recording's nodes that are no operations."""
        found = defaultdict(list)
        for record in self.records:
            if record.facts and record.facts[0][0] == "kind":
                found[record.facts[0][1]].append(record.name)
        return dict(found)

    @cached_property
    def differentiated(self) -> set[str]:
        """The forward nodes that a backward one came from."""
        return {name for record in self.records for name in record.forward}

    @cached_property
    def parents(self) -> set[str | None]:
        """The modules inside which some node ran."""
        return {record.parent for record in self.records}

    @cached_property
    def _by_graph(self) -> dict[tuple[int, str], NodeRecord]:
        return {(record.graph, record.name): record for record in self.records}


def read_from(connection: Connection, dump: int, net: str, files_digest: str) -> int | None:
    """The structure that files with these stamps, or these contents, gave before."""
    files = schema.structure_files.c
    query = select(files.structure).where(files.dump == dump, files.net == net, files.stamps == files_digest)
    return cast(int | None, connection.scalar(query))


def remember_files(connection: Connection, dump: int, net: str, files_digest: str, structure: int) -> None:
    row = {"dump": dump, "net": net, "stamps": files_digest, "structure": structure}
    connection.execute(insert(schema.structure_files).prefix_with("OR REPLACE"), row)


def intern(connection: Connection, dump: int, net: str, packed: PackedStructure) -> int:
    """The structure's id. One that is new is added, with its nodes."""
    identity = {"dump": dump, "net": net, "digest": packed.digest}
    if known := connection.scalar(_KNOWN, identity):
        return int(known)
    structure = insert_one(connection, schema.structures, identity | {"data": packed.data})
    records = load(connection, [structure]).records
    nodes.intern(connection, dump, net, {record.name: record.op_type for record in records}, structure)
    return structure


def load(connection: Connection, ids: Iterable[int | None]) -> NodeIndex:
    query = select(_s.digest, _s.data).where(among(_s.id, filter(None, ids))).order_by(_s.id)
    return _unpacked(dict(connection.execute(query).all()))


@cached(LRUCache(_CACHED_NODES, lambda index: min(len(index.records) + 100, _CACHED_NODES // 2)), tuple, Lock())
def _unpacked(packed: Mapping[str, bytes]) -> NodeIndex:
    return NodeIndex(packed)


def of_folders(connection: Connection, folders: Collection[int]) -> NodeIndex:
    return load(connection, connection.scalars(select(_f.structure).where(among(_f.id, folders))).all())


def by_folder(connection: Connection, folders: Collection[int]) -> dict[int, NodeIndex]:
    """For those of the folders that have a structure."""
    query = select(_f.id, _f.structure).where(among(_f.id, folders), _f.structure.is_not(None))
    rows = connection.execute(query).all()
    loaded = {structure: load(connection, [structure]) for structure in {structure for _, structure in rows}}
    return {folder: loaded[structure] for folder, structure in rows}


def set_arguments(connection: Connection, dump: int, folder: int, packed: bytes | None) -> bool:
    """Says whether they differ from the folder's earlier ones."""
    if packed == connection.scalar(_ARGUMENTS, {"folder": folder}):
        return False
    connection.execute(delete(schema.arguments).where(_a.folder == folder))
    if packed:
        connection.execute(insert(schema.arguments), {"folder": folder, "dump": dump, "data": packed})
    return True


def packed_arguments(connection: Connection, folders: Collection[int]) -> Sequence[bytes]:
    return connection.scalars(select(_a.data).where(among(_a.folder, folders))).all()


def nodes_with_frame(connection: Connection, dump: int, wanted: Callable[[Frame], bool]) -> set[int]:
    """The nodes whose own stack, or whose forward operation's, has such a frame."""
    names = set()
    for structure, net in connection.execute(select(_s.id, _s.net).where(_s.dump == dump)).all():
        records = load(connection, [structure]).records
        # Equal stacks are one object, and its id is far quicker to look up than its frames.
        stacks = {id(stack): stack for record in records for stack in (record.stack, *record.forward_stacks)}
        found = {key for key, stack in stacks.items() if any(map(wanted, stack))}
        names |= {(net, r.name) for r in records if not found.isdisjoint(map(id, (r.stack, *r.forward_stacks)))}
    return {node.id for node in nodes.of_dump(connection, dump) if (node.net, node.name) in names}

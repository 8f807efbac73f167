"""Builds the API's records of nodes: the listing, and one node's source, stack, producers and consumers."""

from collections.abc import Sequence

from sqlalchemy import Connection

from dumpscope.catalog import dumps, events, nodes, steps, tensors
from dumpscope.catalog.cursors import Paging
from dumpscope.catalog.nodes import NodeName
from dumpscope.catalog.structures import NodeIndex
from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.errors import NotFound
from dumpscope.formats.mindspore.trace_markers import trace_of
from dumpscope.formats.records import NodeRecord
from dumpscope.graph.step_loader import load_step, load_structure
from dumpscope.jobs.context import place_of
from dumpscope.model.base import Page
from dumpscope.model.nodes import Link, Node, NodeEntry
from dumpscope.model.tensors import INIT_ITERATION, is_operation
from dumpscope.nodes import node_queries
from dumpscope.nodes.node_queries import Site
from dumpscope.nodes.source_lines import Sources
from dumpscope.nodes.stacks import frame_of, frames, source_frame
from dumpscope.settings import Settings
from dumpscope.tensors.indexed_tensor import public_iteration

#: The other node, the producer's slot and the consumer's.
_End = tuple[str, str, str]

_MOST_CANDIDATE_ITERATIONS = 200


def listing(connection: Connection, found: Sequence[NodeName], scope: str | None, paging: Paging) -> Page[NodeEntry]:
    """By id, which a scope takes from its first node, so that nodes indexed meanwhile do not shift a page."""
    if scope and not scope.endswith(("/", ".")):
        scope += "/" if any(node.name.startswith(scope + "/") for node in found) else "."
    children: dict[tuple[str, str], list[NodeName]] = {}
    for node in found:
        if child := node.name if scope is None else _child_of(node.name, scope):
            children.setdefault((node.net, child), []).append(node)
    (after,) = paging.after(1) or (-1,)
    rest = [(name, members) for (_, name), members in children.items() if members[0].id > after]
    shown = rest[: paging.limit]
    records = node_queries.first_records(connection, [each[0].id for name, each in shown if each[0].name == name])

    def entry(name: str, members: list[NodeName]) -> NodeEntry:
        node, is_node = members[0], members[0].name == name
        return NodeEntry(
            id=node.id if is_node else None,
            net=node.net,
            name=name,
            label=name if scope is None else _label(name, scope, is_node),
            op_type=node.op_type if is_node else "",
            source=frame_of(records.get(name)),
            scope=None if is_node else name,
            descendants=0 if is_node else len(members),
        )

    cursor = str(shown[-1][1][0].id) if len(rest) > len(shown) else None
    return Page(items=[entry(*each) for each in shown], next=cursor, seq=events.newest(connection))


def _label(name: str, scope: str, is_node: bool) -> str:
    """A name within its scope. That of an inner scope ends with a separator, which is left out."""
    return name[len(scope) :] if is_node else name[len(scope) : -1]


def describe(
    connection: Connection,
    settings: Settings,
    node_id: int,
    rank: int | None,
    graph: int | None,
    iteration: int | None,
    prefer_non_finite: bool,
) -> Node:
    node = nodes.get(connection, node_id)
    sites = node_queries.sites(connection, node, None)
    if iteration is not None and all(each.iteration != iteration for each in sites):
        sites = node_queries.sites(connection, node, iteration)
    allowed = [each for each in sites if rank in (None, each.rank) and graph in (None, each.graph)]
    site = next((each for each in allowed if iteration in (None, each.iteration)), None)
    if site is None and (rank, graph, iteration) != (None, None, None):
        raise NotFound(f"{node.name} is not at that rank, graph and iteration. Leave them out to see where it is.")
    structure = load_structure(connection, [site.folder] if site else [])
    record = structure.nodes.in_graph(site.graph, node.name) if site else None
    record = record or node_queries.first_records(connection, [node.id]).get(node.name)
    own = tensors.find(connection, TensorFilter(node.dump, [node.id]), limit=1)
    producers, consumers = _recorded_ends(structure.nodes, record) if site and record else ([], [])
    inferred = not (producers or consumers) and is_operation(node.op_type)
    own_sites = [each for each in allowed if site and (each.rank, each.graph) == (site.rank, site.graph)]
    unread = False
    if site and inferred:
        site = (
            _first_non_finite_or_read(connection, node, own_sites) if iteration is None and prefer_non_finite else site
        )
        structure = load_structure(connection, [site.folder])
        record = structure.nodes.in_graph(site.graph, node.name) or record
        step = steps.of_dump(connection, node.dump, ((site.iteration,) * 2,), ((site.rank,) * 2,))
        unread = any(each.summarised < each.tensors for each in step)
        producers, consumers = _inferred_ends(connection, node, site)
    known = nodes.named(connection, node.dump, node.net, {name for name, _, _ in producers + consumers})

    def links(ends: list[_End]) -> list[Link]:
        return [
            Link(node=name, node_id=known[name][0], op_type=known[name][1], output_slot=out, input_slot=into)
            for name, out, into in dict.fromkeys(ends)
            if name in known
        ]

    sources = Sources(place_of(settings, dumps.get(connection, node.dump)), settings.source_map)
    return Node(
        **node._asdict(),
        role=own[0].role if own else (record and record.role),
        rank=site.rank if site else None,
        graph=site.graph if site else None,
        iteration=public_iteration(site.iteration) if site else None,
        ranks=sorted({each.rank for each in sites if iteration in (None, each.iteration)}),
        graphs=sorted({each.graph for each in sites if site and each.rank == site.rank}),
        iterations=sorted({each.iteration for each in own_sites if each.iteration >= INIT_ITERATION}),
        parent=record.parent if record else None,
        source=sources.of(source_frame(record)),
        stack=frames(record.stack) if record else [],
        forward=sources.forward(connection, node.dump, node.net, structure.nodes, record),
        trace=trace_of(node.name, record.subgraph if record else ""),
        arguments=dict(structure.arguments(record)),
        producers=links(producers),
        consumers=links(consumers),
        edges_inferred=inferred,
        edges_unread=unread,
    )


def _first_non_finite_or_read(connection: Connection, node: NodeName, sites: Sequence[Site]) -> Site:
    """Edges are inferred from the values that were read, and a NaN or Inf can be followed furthest."""
    first, last = sites[0], sites[:_MOST_CANDIDATE_ITERATIONS][-1]
    later = steps.with_non_finite(connection, node.dump, first.rank, _MOST_CANDIDATE_ITERATIONS)
    candidates = (first.iteration, last.iteration), *((each, each) for each in later if each > last.iteration)
    own = tensors.of_nodes(connection, TensorFilter(node.dump, [node.id], candidates, ((first.rank,) * 2,)))
    read = {each.iteration for each in own if each.stats}
    flawed = {each.iteration for each in own if each.stats and each.stats.non_finite}
    return min(sites, key=lambda each: (each.iteration not in flawed, each.iteration not in read))


def _recorded_ends(structure: NodeIndex, record: NodeRecord) -> tuple[list[_End], list[_End]]:
    readers = [each for each in structure.consumers.get(record.name, ()) if each.graph == record.graph]
    return (
        [(edge.producer, edge.producer_slot, edge.slot) for edge in record.inputs],
        [(r.name, edge.producer_slot, edge.slot) for r in readers for edge in r.inputs if edge.producer == record.name],
    )


def _inferred_ends(connection: Connection, node: NodeName, site: Site) -> tuple[list[_End], list[_End]]:
    graph = load_step(connection, node.dump, site.iteration, site.rank)
    own = graph.calls(graph.table.of_nodes([node.name]))
    edges = [
        (each.producer.node, call.node, each.source.slot, each.slot)
        for call in (*own, *graph.edges.consumers(own))
        for each in call.inputs
        if each.producer and each.source and each.slot
    ]
    return (
        [(producer, out, into) for producer, consumer, out, into in edges if consumer == node.name],
        [(consumer, out, into) for producer, consumer, out, into in edges if producer == node.name],
    )


def _child_of(name: str, scope: str) -> str | None:
    """The entry of a scope that holds this name: the name itself, or a scope that ends with its separator."""
    if not name.startswith(scope) or name == scope:
        return None
    end = name.find("/" if "/" in name else ".", len(scope))
    return name if end < 0 else name[: end + 1]

"""Builds the nodes of one rank from all of its graphs, since numbering, roles and forward links cross them."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache

from dumpscope.errors import Unreadable
from dumpscope.formats.mindspore.edges import STRUCTURAL, EdgeResolver
from dumpscope.formats.mindspore.file_labels import Labels
from dumpscope.formats.mindspore.file_names import PARAMETER, flattened
from dumpscope.formats.mindspore.graph import Graph, Operation
from dumpscope.formats.mindspore.graph_files import read_graphs
from dumpscope.formats.mindspore.roles import operation_role, parameter_roles
from dumpscope.formats.mindspore.stacks import parse_stacks
from dumpscope.formats.records import NodeRecord, Problem, Structure
from dumpscope.storage.files import Files

_MOST_FORWARD_NODES = 32


def read_structure(files: Files, paths: tuple[str, ...]) -> Structure:
    problems: list[Problem] = []
    graphs = read_graphs(files, paths, problems)
    labels = Labels(graphs.values())
    rank = _Rank()
    for number, graph in graphs.items():
        graph_labels = labels.of(graph)
        if graph:
            try:
                rank.add(number, graph, graph_labels)
            except Unreadable as error:
                problems.append(Problem.from_error(graph.file, error))
    return Structure(rank.nodes(), problems)


class _Rank:
    def __init__(self) -> None:
        self._operations: list[tuple[Operation, NodeRecord]] = []
        self._parameters: list[NodeRecord] = []
        self._constants: list[NodeRecord] = []
        self._persistent: dict[str, bool | None] = {}
        self._next_order = 0
        self._stacks = cache(parse_stacks)

    def add(self, number: int, graph: Graph, labels: list[tuple[str, ...]]) -> None:
        names = list(_distinct_names(graph))
        edges = EdgeResolver(graph, names)
        order = {name: self._next_order + place for place, name in enumerate(graph.planned or names)}
        self._next_order += len(graph.planned or names)
        self._operations += [
            (operation, self._node(operation, edges, NodeRecord(name, "", number, spelt, order=order.get(name))))
            for operation, name, spelt in zip(graph.operations, names, labels, strict=True)
            if operation.op_type not in STRUCTURAL
        ]
        spellings = Counter(map(flattened, graph.parameters))
        for name, persistent in graph.parameters.items():
            if not edges.is_state(name):
                known = self._persistent.get(name)
                self._persistent[name] = True if known or name in edges.loaded else persistent
                # `a.b` and `a_b` flatten alike, and then the label cannot tell which one a file holds.
                spelt = (flattened(name),) if spellings[flattened(name)] == 1 else ()
                self._parameters.append(NodeRecord(name, PARAMETER, number, spelt))
        # The versions that spell a constant `Default--data-1` write files for scalars too.
        constants = {
            name
            for key, (name, _, is_tensor) in graph.constants.items()
            if name and (is_tensor or "--" in name) and not edges.is_state(key)
        }
        self._constants += [
            NodeRecord(name, PARAMETER, number, (name[max(name.rfind("data-"), 0) :],), "constant")
            for name in sorted(constants)
        ]

    def nodes(self) -> list[NodeRecord]:
        operations = list(self._linked_operations())
        roles = parameter_roles(self._persistent, operations)
        return operations + [node._replace(role=roles[node.name]) for node in self._parameters] + self._constants

    def _node(self, operation: Operation, edges: EdgeResolver, node: NodeRecord) -> NodeRecord:
        stack, forward_stacks = self._stacks(operation.pb_source, operation.ir_source)
        # A forward operation can carry a forward stack too. Only an expansion has no scope to tell by.
        has_forward = bool(operation.forward_id or (forward_stacks and operation.name.startswith("Expand/")))
        role = operation_role(operation.op_type, operation.name, has_forward)
        if role != "gradient" and forward_stacks:
            stack, forward_stacks = stack or forward_stacks[0], ()
        inputs, arguments = edges.inputs(operation)
        return node._replace(
            op_type=operation.op_type,
            role=role,
            inputs=inputs,
            arguments=arguments,
            stack=stack,
            forward_stacks=forward_stacks,
            subgraph=operation.subgraph,
        )

    def _linked_operations(self) -> Iterator[NodeRecord]:
        by_id: dict[str, list[NodeRecord]] = defaultdict(list)
        for operation, node in self._operations:
            if operation.unique_id and len(by_id[operation.unique_id]) < _MOST_FORWARD_NODES:
                by_id[operation.unique_id].append(node)
        for operation, node in self._operations:
            forward = [other for other in by_id.get(operation.forward_id, ()) if other is not node]
            if forward and node.role == "gradient":
                stacks = node.forward_stacks or tuple(dict.fromkeys(other.stack for other in forward if other.stack))
                node = node._replace(forward=tuple(dict.fromkeys(o.name for o in forward)), forward_stacks=stacks)
            yield node


def _distinct_names(graph: Graph) -> Iterator[str]:
    """A cloned operation can keep its original's name; the second one in a graph becomes `NAME#2`."""
    seen: Counter[str] = Counter()
    for operation in graph.operations:
        seen[operation.name] += 1
        yield operation.name if seen[operation.name] == 1 else f"{operation.name}#{seen[operation.name]}"

"""Finds a rank's graph files, and joins the `.pb`, `.ir` and order csv of each graph into one."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from dumpscope.errors import Gone, Unreadable
from dumpscope.formats.mindspore.csv_files import read_text, rows_of
from dumpscope.formats.mindspore.file_names import op_type_of
from dumpscope.formats.mindspore.folder_walk import FolderWalker
from dumpscope.formats.mindspore.graph import Graph, Operation
from dumpscope.formats.mindspore.graph_ir import parse_ir
from dumpscope.formats.mindspore.graph_pb import parse_pb
from dumpscope.formats.records import Problem
from dumpscope.storage.files import Files, join

GRAPH_FOLDERS = ("graphs", "execution_order")

_GRAPH_FILE = re.compile(
    r"ms_(?:output_trace_code_graph_([0-9]{1,18})\.(?:pb|ir)|execution_order_graph_([0-9]{1,18})\.csv)"
)
_MOST_BYTES = 1 << 30

Parsed = TypeVar("Parsed")


def graph_paths(walker: FolderWalker, folder: str) -> tuple[str, ...]:
    """The graph files below a rank's or a device's folder."""
    holders = [join(folder, name) for name in GRAPH_FOLDERS if name in walker.subfolders(folder)]
    return tuple(
        join(path, name) for path in holders for name in walker.file_names(path) if _GRAPH_FILE.fullmatch(name)
    )


def read_graphs(files: Files, paths: tuple[str, ...], problems: list[Problem]) -> dict[int, Graph | None]:
    """By ascending id. None stands for a graph none of whose files can be used."""
    by_graph: dict[int, dict[str, str]] = defaultdict(dict)
    for path in paths:
        match = _GRAPH_FILE.fullmatch(path.rpartition("/")[2])
        by_graph[int(match[1] or match[2]) if match else 0][path.rpartition(".")[2]] = path

    def attempt(path: str | None, parse: Callable[[str], Parsed]) -> Parsed | None:
        try:
            return parse(path) if path else None
        except Gone:
            return None
        except Unreadable as error:
            problems.append(Problem.from_error(path or "", error))
            return None

    return {
        number: _joined(
            attempt(found.get("pb"), lambda path: replace(parse_pb(files.read(path, _MOST_BYTES)), file=path)),
            attempt(found.get("ir"), lambda path: replace(parse_ir(files.read(path, _MOST_BYTES)), file=path)),
            attempt(found.get("csv"), lambda path: _planned_order(read_text(files, path))),
        )
        for number, found in sorted(by_graph.items())
    }


def _planned_order(text: str) -> list[str]:
    names = [cells[0] for _, cells in rows_of(text)]
    if not names or not names[0].startswith("NodeExecutionOrder"):
        raise Unreadable("it does not start with the header NodeExecutionOrder; copy it again from the run")
    return names[1:]


def _joined(binary: Graph | None, text: Graph | None, planned: list[str] | None) -> Graph | None:
    if binary and text:
        _annotate(binary, text)
    graph = binary or text
    if graph is None and planned is not None:
        graph = Graph([Operation(name, op_type_of(name) or "", name) for name in planned], names_only=True)
    if graph:
        graph.planned = planned or []
    return graph


def _annotate(binary: Graph, text: Graph) -> None:
    """Adds from the text: stacks, forward links, which parameters persist, and the values of scalar tensors."""
    binary.parameters = {name: text.parameters.get(name) for name in binary.parameters}
    twins: dict[str, list[Operation]] = defaultdict(list)
    for operation in reversed(text.operations):
        twins[operation.name].append(operation)
    for operation in binary.operations:
        if not twins[operation.name]:
            continue
        twin = twins[operation.name].pop()
        operation.unique_id, operation.forward_id = twin.unique_id, twin.forward_id
        operation.ir_source, operation.subgraph = twin.ir_source, twin.subgraph
        for key, twin_key in zip(operation.inputs, twin.inputs, strict=False):
            constant, spelt = binary.constants.get(key), text.constants.get(twin_key)
            if constant and spelt and constant.value is None:
                binary.constants[key] = spelt._replace(name=constant.name)

"""Loads a step's graph from the catalog. Diagnoses, checks, comparisons and the node pages all use it."""

from collections.abc import Collection

import numpy as np
from sqlalchemy import Connection

from dumpscope.catalog import structures, tensors
from dumpscope.graph.step_graph import StepGraph
from dumpscope.graph.step_structure import StepStructure
from dumpscope.tensors.tensor_columns import TensorColumns


def load_step(
    connection: Connection, dump: int, iteration: int, rank: int, constants: StepGraph | None = None
) -> StepGraph:
    """With the statistics that the catalog has so far."""
    columns = tensors.columns(connection, dump, iteration, rank)
    return StepGraph(columns, load_structure(connection, np.unique(columns.folder).tolist()), constants)


def load_structure(connection: Connection, folders: Collection[int]) -> StepStructure:
    return StepStructure(structures.of_folders(connection, folders), structures.packed_arguments(connection, folders))


def empty_step() -> StepGraph:
    return StepGraph(TensorColumns.of([]), StepStructure(structures.NodeIndex({})))

"""Finds the module, parameter and source lines that a hit names."""

from collections.abc import Collection
from functools import lru_cache
from typing import Any

from dumpscope.catalog import structures
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.structures import NodeIndex
from dumpscope.nodes.locations import library_source, listed_parameter, module_of
from dumpscope.nodes.stacks import frame_of
from dumpscope.tensors.indexed_tensor import IndexedTensor

_NONE: dict[str, Any] = dict.fromkeys(("module", "parameter", "library_source", "source"))


class HitLocations:
    """Gives those fields of a `Hit`. A check can make millions, so nodes are looked up once."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._by_folder: dict[int, NodeIndex] = {}
        self._of_node = lru_cache(4096)(_of_node)

    def load(self, folders: Collection[int]) -> None:
        """Takes the folders of the tensors that will be asked about next."""
        with self._catalog.reading() as connection:
            self._by_folder = structures.by_folder(connection, folders)

    def of(self, tensor: IndexedTensor) -> dict[str, Any]:
        found = (
            self._of_node(self._by_folder[tensor.folder], tensor.node) if tensor.folder in self._by_folder else _NONE
        )
        parameter = listed_parameter(tensor) if tensor.role in ("weight", "gradient") else None
        return found | {"parameter": parameter} if parameter else found


def _of_node(nodes: NodeIndex, name: str) -> dict[str, Any]:
    record = nodes.by_name.get(name)
    frames = {"source": frame_of(record), "library_source": library_source(record)}
    return _NONE | {"module": module_of(nodes, name)} | {key: each.model_dump() for key, each in frames.items() if each}

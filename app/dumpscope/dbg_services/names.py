"""Matches the node names in a script to a dump's nodes. Unlike the API's, these names are never scopes or patterns."""

import re
from collections.abc import Iterable
from functools import cached_property

from dumpscope.formats.mindspore.file_names import flattened

#: A file that could not be indexed is known by its path alone.
TENSOR_FILE = re.compile(
    r"rank_(?P<rank>\d+)/(?P<net>[^/]+)/(?P<graph>\d+)/[^/]+/"
    r"[^.]+\.(?P<label>.+)\.\d+\.\d+\.(?P<timestamp>\d+)\.(?P<io>input|output)\.(?P<slot>\d+)\.[\w.]+\.npy"
)
# MindInsight puts the name of its graph before that of a node.
_GRAPH_PREFIX = re.compile(r"(?:kernel_graph_?\d+/)+")


def last_part(name: str) -> str:
    return name.rpartition("/")[2]


def spellings(name: str) -> set[str]:
    """How file names spell a node: up to MindSpore 2.0, and later."""
    return {last_part(name), flattened(name)} if "/" in name else {name}


def by_spelling(names: Iterable[str]) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in sorted(names):
        for spelling in spellings(name):
            found.setdefault(spelling, []).append(name)
    return found


class NodeNames:
    """A set of node names, searchable by any way in which a script may write one."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = set(names)

    @cached_property
    def _by_spelling(self) -> dict[str, list[str]]:
        return by_spelling(self._names)

    def find(self, written: str) -> list[str]:
        """The nodes that a script's name refers to.

        MindSpore ignores the name's scope. Here the scope decides, if several scopes hold the same last part.
        """
        if written in self._names:
            return [written]
        if graph := _GRAPH_PREFIX.match(written):
            return self.find(written[graph.end() :])
        if "/" in written and flattened(written) in self._names:
            return [flattened(written)]
        found = self._by_spelling.get(last_part(written), [])
        return found if len(found) == 1 or "/" not in written else []

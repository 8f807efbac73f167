"""Turns the names and ranges that users write into filters on the catalog."""

from sqlalchemy import Connection

from dumpscope.catalog import name_patterns, nodes
from dumpscope.catalog.tensor_filters import TensorFilter
from dumpscope.errors import Invalid
from dumpscope.model.documents import suggestion
from dumpscope.model.select import Numbers, Select, as_spans, listed
from dumpscope.settings import Settings


def ensure_few_patterns(selectors: list[str], settings: Settings) -> None:
    patterns = sum(map(name_patterns.is_pattern, selectors))
    if patterns > settings.max_patterns:
        raise Invalid(
            f"{patterns:,} node patterns are more than max_patterns ({settings.max_patterns:,}). "
            "Use broader patterns, scopes or plain names."
        )


def ensure_ranks(ranks: Numbers | None) -> None:
    """The records let -1 pass, since it is an iteration, and since older catalogs may hold it as a rank."""
    if any(low < 0 for low, _ in as_spans(ranks) or ()):
        raise Invalid("There is no rank -1. Ranks count from 0; leave the ranks out to select them all.")


def ensure_usable(select: Select | None, settings: Settings) -> None:
    if select:
        ensure_ranks(select.ranks)
        ensure_few_patterns(listed(select.node) or [], settings)


def node_ids(
    connection: Connection,
    dump: int,
    selectors: list[str] | None,
    net: str | None = None,
    op_types: list[str] | None = None,
) -> set[int] | None:
    """None when nothing narrows the nodes."""
    if selectors is None and net is None and op_types is None:
        return None
    found = [
        node
        for node in nodes.of_dump(connection, dump)
        if net in (None, node.net) and (op_types is None or node.op_type in op_types)
    ]
    chosen = None if selectors is None else name_patterns.matching((node.name for node in found), selectors)
    return {node.id for node in found if chosen is None or node.name in chosen}


def containing(connection: Connection, dump: int, text: str) -> set[int]:
    """The nodes with this text in their name, in any case."""
    return {node.id for node in nodes.of_dump(connection, dump) if text.casefold() in node.name.casefold()}


class NodeSelection:
    """The nodes that selectors find, for a job during which the dump may gain nodes."""

    def __init__(self, dump: int, selectors: list[str] | None) -> None:
        self._dump = dump
        self._selectors = selectors
        self._newest_node: int | None = None
        self._ids: set[int] | None = None

    def ids(self, connection: Connection) -> set[int] | None:
        """None without selectors."""
        if self._selectors is not None and (newest := nodes.newest(connection)) != self._newest_node:
            self._ids, self._newest_node = node_ids(connection, self._dump, self._selectors), newest
        return self._ids


def unknown_names(connection: Connection, dump: int, selectors: list[str]) -> list[str]:
    """The selectors that find no node."""
    index = name_patterns.NameIndex(
        (node.name for node in (nodes.of_dump(connection, dump) if selectors else ())), selectors
    )
    return [selector for selector in selectors if not index.find(selector)]


def spelling_hint(connection: Connection, dump: int, selectors: list[str]) -> str:
    """A sentence that offers the name or scope nearest to the first selector that finds nothing; or no sentence."""
    for selector in unknown_names(connection, dump, selectors)[:1]:
        known = {
            spelling for node in nodes.of_dump(connection, dump) for spelling in name_patterns.spellings(node.name)
        }
        return suggestion(selector, (spelling for spelling in known if not spelling.endswith(("/", "."))))
    return ""


class JobSelection:
    """A job's `select` as a filter."""

    def __init__(self, dump: int, select: Select | None) -> None:
        select = select or Select()
        self.steps = TensorFilter(dump, None, as_spans(select.iterations), as_spans(select.ranks))
        """The filter without its nodes."""
        self._nodes = NodeSelection(dump, listed(select.node))

    def current(self, connection: Connection) -> TensorFilter:
        return self.steps._replace(nodes=self._nodes.ids(connection))

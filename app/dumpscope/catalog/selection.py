"""Turns the names and ranges that users write into filters on the catalog."""

from sqlalchemy import Connection

from dumpscope.catalog import name_patterns, nodes
from dumpscope.catalog.tensors import TensorFilter
from dumpscope.errors import Invalid
from dumpscope.model.documents import suggestion
from dumpscope.model.select import Select, as_spans, listed
from dumpscope.settings import Settings


def ensure_few_patterns(selectors: list[str], settings: Settings) -> None:
    patterns = sum(map(name_patterns.is_pattern, selectors))
    if patterns > settings.max_patterns:
        raise Invalid(
            f"{patterns:,} node patterns are more than max_patterns ({settings.max_patterns:,}). "
            "Use broader patterns, scopes or plain names."
        )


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


def selected(connection: Connection, dump: int, select: Select | None) -> TensorFilter:
    select = select or Select()
    found = node_ids(connection, dump, listed(select.node))
    return TensorFilter(dump, found, as_spans(select.iterations), as_spans(select.ranks))

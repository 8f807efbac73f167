"""Parses a script's `check_node_list`, which says which tensors of which nodes it watches."""

from typing import Any, NamedTuple

from dumpscope.dbg_services.arguments import typed, unsigned

EVERY = "*"
_KEYS = {"rank_id", "device_id", "root_graph_id", "is_output", "is_parameter"}


class NodeFilter(NamedTuple):
    """Which of a node's tensors are watched: inputs or outputs, on which ranks and graphs. None means all."""

    ranks: frozenset[int] | None
    graphs: frozenset[int] | None
    inputs: bool

    def matches(self, rank: int, graph: int | None, io: str) -> bool:
        return (
            self.inputs == (io == "input")
            and (self.ranks is None or rank in self.ranks)
            and (self.graphs is None or (bool(self.graphs) if graph is None else graph in self.graphs))
        )


def _ids(name: str, ids: Any) -> frozenset[int] | None:
    if isinstance(ids, str):
        if ids != EVERY:
            raise ValueError(f"{name} is {ids!r}. Give a list of numbers, or '*'.")
        return None
    if not isinstance(ids, list | tuple | set | frozenset | range):
        raise TypeError(f"{name} must be a list of numbers or '*', not {type(ids).__name__}.")
    return frozenset(unsigned(name, number) for number in ids)


def _node_filter(node: str, fields: dict[str, Any]) -> NodeFilter:
    for key in fields.keys() - _KEYS:
        typed(f"A key of {node!r}", key, str)
        raise ValueError(f"{node!r} has the key {key!r}. Valid are {', '.join(sorted(_KEYS))}.")
    if "rank_id" in fields and "device_id" in fields:
        raise ValueError(f"{node!r} has both rank_id and device_id. Keep one.")
    typed("is_parameter", fields.get("is_parameter", False), bool)
    # The first generation reads outputs only; the second watches inputs unless it is told otherwise.
    is_output = typed("is_output", fields.get("is_output", "device_id" in fields or "is_parameter" in fields), bool)
    ids = {key: _ids(key, fields[key]) for key in ("rank_id", "device_id", "root_graph_id") if key in fields}
    if "root_graph_id" not in ids or len(ids) < 2:
        raise RuntimeError(f"{node!r} needs root_graph_id, and rank_id or device_id. Give '*' for all.")
    return NodeFilter(ids.get("rank_id", ids.get("device_id")), ids["root_graph_id"], not is_output)


def read_node_list(check_node_list: Any) -> dict[str, NodeFilter]:
    """The filters, sorted by name. If two names mean one node, its hits are reported under the first."""
    nodes = {
        typed("A node's name", node, str): _node_filter(node, typed(f"The value of {node!r}", fields, dict))
        for node, fields in typed("check_node_list", check_node_list, dict).items()
    }
    return dict(sorted(nodes.items()))

"""The user's mapping from the left run's node names to the right run's."""

import re
from collections.abc import Iterable, Mapping

from dumpscope.catalog.name_patterns import last_part, scopes, spellings

# The tables of msprobe name tensors, and not their nodes.
_TENSOR_OF_A_CALL = re.compile(r"(.+\.(?:forward|backward)(?:\.\d+)?)\.(?:input|output|parameters)\..+")
_MODULE_KINDS = ("", "Module.", "Cell.")


class NameMapping:
    """A row names a node, in full or by its last part; or else the longest scope; or else a pattern."""

    def __init__(self, rows: Mapping[str, str]) -> None:
        self.rows = {_node(left): _node(right) for left, right in rows.items()}
        self._patterns = {left: left.split("*") for left in self.rows if "*" in left}

    def of_node(self, name: str) -> str | None:
        return self.rows.get(name, self.rows.get(last_part(name)))

    def of_scope(self, name: str) -> str | None:
        """The name with its scope replaced. A row may leave out the word that msprobe puts before a module's path."""
        for kind in filter(name.startswith, _MODULE_KINDS):
            path = name[len(kind) :]
            if scope := next((scope for scope in reversed(scopes(path)) if scope in self.rows), None):
                return kind + (self.rows[scope] + path[len(scope) :]).lstrip("./")
            for left, parts in self._patterns.items():
                if found := _captured(parts, path):
                    first, *others = self.rows[left].split("*")
                    return kind + first + "".join(map(str.__add__, found, others)) + found[-1]
        return None

    def idle(self, left: Iterable[str], right: Iterable[str]) -> list[str]:
        """The rows' names that are no node or scope of their side."""
        sides = [
            [n.removeprefix(k) for n in names for k in _MODULE_KINDS if n.startswith(k)] for names in (left, right)
        ]
        found = []
        for names, given in zip(sides, (self.rows, self.rows.values()), strict=True):
            known = {"", *(each for name in names for each in spellings(name))}
            unknown = (each for each in given if each not in known)
            found += [e for e in unknown if "*" not in e or not any(_captured(e.split("*"), name) for name in names)]
        return found


def _node(name: str) -> str:
    found = _TENSOR_OF_A_CALL.fullmatch(name)
    return found[1] if found else name.rstrip("/.")


def _captured(parts: list[str], name: str) -> list[str] | None:
    """What each `*` between the parts matches, as little as it can, and then the rest of the name beyond the scope."""
    if not name.startswith(parts[0]):
        return None
    found, start = [], len(parts[0])
    for number, part in enumerate(parts[1:], 2):
        end = name.find(part, start) if part else len(name)
        while number == len(parts) and end >= 0 and name[end + len(part) :][:1] not in ("", ".", "/"):
            end = name.find(part, end + 1)
        if end < 0:
            return None
        found.append(name[start:end])
        start = end + len(part)
    return [*found, name[start:]]

"""The user's word on which left node is which right one."""

import re
from collections.abc import Iterable, Mapping

_SCOPE_END = re.compile(r"[/.]")


class NameMapping:
    """A row names a node, in full or by its last part, or else a scope, of which the longest wins."""

    def __init__(self, rows: Mapping[str, str]) -> None:
        self.rows = {left.rstrip("/."): right.rstrip("/.") for left, right in rows.items()}

    def of_node(self, name: str) -> str | None:
        return self.rows.get(name, self.rows.get(name.rpartition("/")[2]))

    def of_scope(self, name: str) -> str | None:
        """The name with its scope replaced."""
        scope = next((scope for scope in reversed(_scopes(name)) if scope in self.rows), None)
        return None if scope is None else self.rows[scope] + name[len(scope) :]

    def idle(self, left: Iterable[str], right: Iterable[str]) -> list[str]:
        """The rows' names that are no node or scope of their side."""
        if not self.rows:
            return []
        ours, theirs = (
            {spelling for name in names for spelling in (name, name.rpartition("/")[2], *_scopes(name))}
            for names in (left, right)
        )
        return [name for name in self.rows if name not in ours] + [n for n in self.rows.values() if n not in theirs]


def _scopes(name: str) -> list[str]:
    return [name[: end.start()] for end in _SCOPE_END.finditer(name)]

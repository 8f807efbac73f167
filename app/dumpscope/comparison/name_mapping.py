"""The user's mapping from the left run's node names to the right run's."""

from collections.abc import Iterable, Mapping

from dumpscope.catalog.name_patterns import last_part, scopes, spellings


class NameMapping:
    """A row names a node, in full or by its last part, or else a scope, of which the longest wins."""

    def __init__(self, rows: Mapping[str, str]) -> None:
        self.rows = {left.rstrip("/."): right.rstrip("/.") for left, right in rows.items()}

    def of_node(self, name: str) -> str | None:
        return self.rows.get(name, self.rows.get(last_part(name)))

    def of_scope(self, name: str) -> str | None:
        """The name with its scope replaced."""
        scope = next((scope for scope in reversed(scopes(name)) if scope in self.rows), None)
        return None if scope is None else self.rows[scope] + name[len(scope) :]

    def idle(self, left: Iterable[str], right: Iterable[str]) -> list[str]:
        """The rows' names that are no node or scope of their side."""
        ours, theirs = ({each for name in names for each in spellings(name)} for names in (left, right))
        return [name for name in self.rows if name not in ours] + [n for n in self.rows.values() if n not in theirs]

"""Reads a comparison's mapping file, which pairs nodes or scopes on the left with their names on the right."""

import csv
from collections.abc import Iterable
from pathlib import Path

from dumpscope.errors import Invalid
from dumpscope.model.csv_rows import csv_rows
from dumpscope.model.documents import parse_document, read_text
from dumpscope.model.wording import counted

_LEFT_TITLES = ("left", "left node", "left name", "source", "npu name")
_RIGHT_TITLES = ("right", "right node", "right name", "reference", "target", "bench name")
# As the tables of msprobe have it.
_NO_PARTNER = "N/A"
_LAYOUT = "Write two columns, headed left and right."


def read_mapping(path: Path) -> dict[str, str]:
    return parse_mapping(path, read_text(path, "CSV UTF-8" if path.suffix.lower() == ".csv" else "UTF-8"))


def parse_mapping(path: Path, text: str) -> dict[str, str]:
    """A JSON or TOML object of names, or else a table of two columns."""
    if path.suffix.lower() in (".json", ".toml"):
        return _from_document(path, text)
    try:
        rows = [(line, cells) for line, cells in csv_rows(text) if not cells[0].startswith(("#", "sep="))]
    except csv.Error as error:
        raise Invalid(f"{path} is not a valid table: {error}. {_LAYOUT}") from None
    return _checked(path, _names(path, rows))


def _from_document(path: Path, text: str) -> dict[str, str]:
    document = parse_document(path, text)
    if not isinstance(document, dict) or not all(isinstance(name, str) for name in document.values()):
        raise Invalid(f'{path} must give each left name its right one, both in quotes: "encoder.fc1" and "enc.dense".')
    return _checked(path, ((f"key {left!r}", left.strip(), right.strip()) for left, right in document.items()))


def _columns(cells: list[str]) -> tuple[int, int] | None:
    """The indices of the left and right columns, if this row is the heading."""
    titles = [cell.lower().replace("_", " ").replace("-", " ") for cell in cells]
    left = [i for i, title in enumerate(titles) if title in _LEFT_TITLES]
    right = [i for i, title in enumerate(titles) if title in _RIGHT_TITLES]
    return (left[0], right[0]) if left and right else None


def _names(path: Path, rows: list[tuple[int, list[str]]]) -> Iterable[tuple[str, str, str]]:
    start = next((i for i, (_, cells) in enumerate(rows) if _columns(cells)), 0)
    columns = _columns(rows[start][1]) if rows else None
    for line, cells in rows[start:]:
        if not _columns(cells):
            if columns:
                names = [cells[i] if i < len(cells) else "" for i in columns]
            else:
                names = [cell for cell in cells if cell]
            if len(names) != 2:
                raise Invalid(f"Line {line} of {path} has {counted(len(names), 'name')}, where two belong. {_LAYOUT}")
            # The apostrophe is how a spreadsheet, and the export of pairs, keep a name from being a formula.
            left, right = (name[1:] if name.startswith(("'=", "'+", "'-", "'@")) else name for name in names)
            if _NO_PARTNER not in (left, right):
                yield f"line {line}", left, right


def _checked(path: Path, rows: Iterable[tuple[str, str, str]]) -> dict[str, str]:
    mapping: dict[str, str] = {}
    for where, left, right in rows:
        if not left or not right:
            raise Invalid(f"In {path}, {where} lacks its {'right' if left else 'left'} name. Fill it in, or remove it.")
        if mapping.setdefault(left, right) != right:
            raise Invalid(f"In {path}, {where} maps {left!r} to {right!r}, after {mapping[left]!r}. Keep one of them.")
    if not mapping:
        raise Invalid(f"{path} maps no names. {_LAYOUT}")
    return mapping

"""Reads the JSON and TOML files that users write, and describes validation errors in words."""

import json
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from dumpscope.errors import Invalid

_MOST_FAULTS = 5
_UNION_MEMBERS = ("int", "str", "constrained-str", "constrained-int")


def read_document(path: Path) -> Any:
    """Parses a file as TOML, unless its name ends in `.json`."""
    return parse_document(path, read_text(path, "UTF-8"))


def read_text(path: Path, save_as: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise Invalid(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise Invalid(f"{path} is not UTF-8 text. Save it as {save_as}.") from None


def parse_document(path: Path, text: str) -> Any:
    kind = "JSON" if path.suffix.lower() == ".json" else "TOML"
    try:
        return json.loads(text, object_pairs_hook=_without_repeats) if kind == "JSON" else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise Invalid(f"{path} is not valid {kind}: {error}. {_advice(path, text)}") from None


def _advice(path: Path, text: str) -> str:
    if path.suffix.lower() in (".yaml", ".yml"):
        return "YAML is not read: write the file in TOML or JSON."
    return "It holds no-break spaces: replace them with plain ones." if "\xa0" in text else "Correct it there."


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    document: dict[str, Any] = {}
    for key, value in pairs:
        if key in document:
            raise ValueError(f"the key {key!r} is given twice")
        document[key] = value
    return document


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, with a space before it; or nothing."""
    nearest = get_close_matches(word[:200], list(known), n=1)
    return f" Did you mean {nearest[0]!r}?" if nearest else ""


def describe(faults: Sequence[Mapping[str, Any]]) -> str:
    """Pydantic's errors as one sentence per field."""
    by_field: dict[str, str] = {}
    for fault in faults:
        # A union reports once for each of its members, under a name such as `list[str]`.
        steps = [str(step) for step in fault["loc"] if "[" not in str(step) and step not in _UNION_MEMBERS]
        unknown = fault["type"] == "extra_forbidden"
        message = "no such field; correct or remove it" if unknown else fault["msg"].removeprefix("Value error, ")
        by_field.setdefault(".".join(steps)[:200], message[:500])
    sentences = [f"{field}: {message}." if field else f"{message}." for field, message in by_field.items()]
    return " ".join(sentences[:_MOST_FAULTS])

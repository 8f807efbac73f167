"""Finds nodes by a full name, its last part, a scope, a module's path, or a pattern with `*` and `?`."""

import fnmatch
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import PurePosixPath

from dumpscope.formats.framework_names import module_path
from dumpscope.formats.records import Frame

_DIGITS = re.compile(r"[0-9]+")
_WILDCARD = re.compile(r"[*?]")
_WILDCARD_OR_DOT = re.compile(r"[*?.]")
_SCOPE_END = re.compile(r"[/.]")


def is_pattern(selector: str) -> bool:
    return "*" in selector or "?" in selector


def last_part(name: str) -> str:
    return name.rpartition("/")[2]


def natural_order(name: str) -> str:
    """A key that sorts `layer2` before `layer10`."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name)


def scopes(name: str) -> list[str]:
    """Outermost first. A scope ends at a slash or a dot."""
    return [name[: end.start()] for end in _SCOPE_END.finditer(name)]


def module_paths(name: str) -> list[str]:
    """The path of the module that the name belongs to, and those of the modules around it."""
    path = module_path(name)
    return [*scopes(path), path] if path else []


def spellings(name: str) -> Iterator[str]:
    """The selectors without wildcards that find this name."""
    yield name
    yield last_part(name)
    for end in _SCOPE_END.finditer(name):
        yield name[: end.start()]
        yield name[: end.end()]
    yield from module_paths(name)


def _pattern(selector: str) -> Callable[[str], bool]:
    # fnmatch translates `*` so that no pattern backtracks without bound. Brackets are ordinary in names.
    match = re.compile(fnmatch.translate(selector.replace("[", "[[]"))).match
    return lambda name: bool(match(name) or match(last_part(name)))


class NameIndex:
    """Costs one pass over the names for all plain selectors together, and one pass for each pattern."""

    def __init__(self, names: Iterable[str], selectors: Iterable[str]) -> None:
        self._names = set(names)
        self._plain = {selector for selector in selectors if not is_pattern(selector)}

    @cached_property
    def _by_spelling(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for name in self._names:
            for spelling in self._plain.intersection(spellings(name)):
                found.setdefault(spelling, set()).add(name)
        return found

    def find(self, selector: str) -> set[str]:
        if is_pattern(selector):
            literal = max(_WILDCARD.split(selector), key=len)
            likely = [name for name in self._names if literal in name]
            found = set(filter(_pattern(selector), likely)) if likely else set()
            return found | self._in_modules(selector, found)
        # A dump without graph files knows its nodes by their last part alone.
        return self._by_spelling.get(selector) or {last_part(selector)} & self._names

    def _in_modules(self, pattern: str, found: set[str]) -> set[str]:
        """The further names that belong to a module whose path fits the pattern."""
        # A name holds each part of its module's path, though not always with dots between them.
        literal = max(_WILDCARD_OR_DOT.split(pattern), key=len)
        likely = [name for name in self._names if literal in name and name not in found]
        paths = {path for name in likely for path in module_paths(name)}
        fitting = set(filter(_pattern(pattern), paths)) if paths else set()
        return {name for name in likely if not fitting.isdisjoint(spellings(name))} if fitting else set()


def matching(names: Iterable[str], selectors: list[str]) -> set[str]:
    index = NameIndex(names, selectors)
    return set().union(*map(index.find, selectors))


def at_source(file: str | None, line: int | None) -> Callable[[Frame], bool]:
    """Tells the frames at a line of a file, which is given by its whole path or the end of it."""
    tail = PurePosixPath(file).parts if file else ()
    return lambda frame: (
        line in (None, frame.line) and (not tail or PurePosixPath(frame.file).parts[-len(tail) :] == tail)
    )

"""Walks a tree of folders of unknown shape, in which links may form loops."""

from collections import deque
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

from dumpscope.errors import Unreadable
from dumpscope.formats.plain.names import is_temporary
from dumpscope.formats.records import Problem
from dumpscope.storage.files import Files, join, printable

_TOOL_FOLDERS = ("__pycache__", "__MACOSX", "site-packages", "node_modules", "lost+found")


class WalkedFolder(NamedTuple):
    """One folder that `walk` yields, with the names in it."""

    path: str
    depth: int
    subfolders: list[str]
    """Clear this list to keep the walk out of the subfolders, as with `os.walk`."""
    names: list[str]


def walk(files: Files, top: str, problems: list[Problem]) -> Iterator[WalkedFolder]:
    """Yields each folder once, parents first, under its own name rather than a link's, such as `latest -> step_10`."""
    direct = deque([(top, 0, files.real_path(top))])
    linked: deque[tuple[str, int, str]] = deque()
    start = direct[0][2]
    seen: set[str] = set()
    while direct or linked:
        path, depth, resolved = (direct or linked).popleft()
        if resolved in seen or (depth and PurePath(start).is_relative_to(resolved)):  # a link back up
            continue
        seen.add(resolved)
        try:
            if printable(path) != path:
                raise Unreadable("its name is not UTF-8; rename it")
            subfolders, names = files.names(path)
        except Unreadable as error:
            problems.append(Problem.from_error(printable(path) or ".", error))
            continue
        folder = WalkedFolder(path, depth, list(filter(_is_entered, subfolders)), names)
        yield folder
        for name in folder.subfolders:
            child = join(path, name)
            if files.is_link(child):
                linked.append((child, depth + 1, files.real_path(child)))
            else:
                direct.append((child, depth + 1, str(PurePath(resolved, name))))


def _is_entered(name: str) -> bool:
    return name[0] != "." and name not in _TOOL_FOLDERS and not is_temporary(name)

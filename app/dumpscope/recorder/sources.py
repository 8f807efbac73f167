"""Keeps the lines around the frames of the program's own files, so that a report shows them on any machine."""

from __future__ import annotations

import linecache
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePath

from .rank_folder import write_file
from .stacks import Frame

_AROUND = 3
_MOST_PARTS = 8
_LIBRARY = re.compile(r"/(site|dist)-packages/|/lib/python\d[\d.]*/")


def keep_lines(top: Path, frames: Iterable[Frame]) -> None:
    """Each file goes below `source/`, with all other lines left blank."""
    wanted: dict[str, set[int]] = defaultdict(set)
    for file, line, _ in frames:
        if file.endswith(".py") and not _LIBRARY.search(file):
            wanted[file].update(range(max(line - _AROUND, 1), line + _AROUND + 1))
    for file, numbers in wanted.items():
        parts = [part for part in PurePath(file).parts if part not in ("/", "..")]
        copy, lines = top.joinpath("source", *parts[-_MOST_PARTS:]), linecache.getlines(file)
        kept = copy.read_text("utf-8").split("\n") if copy.exists() else []  # other ranks write it too
        merged = [
            line.rstrip("\r\n") if place + 1 in numbers else "".join(kept[place : place + 1])
            for place, line in enumerate(lines)
        ]
        if merged and merged != kept:
            copy.parent.mkdir(parents=True, exist_ok=True)
            write_file(copy, ["\n".join(merged).encode(errors="backslashreplace")])

"""Reads the source lines around a stack frame, if a file under a served directory matches the recorded code."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import PurePosixPath

from sqlalchemy import Connection

from dumpscope.catalog import nodes
from dumpscope.catalog.structures import NodeIndex
from dumpscope.errors import Unreadable
from dumpscope.formats.records import Frame, NodeRecord
from dumpscope.model.nodes import Forward, Source, SourceLine
from dumpscope.nodes.stacks import forward_pairs, frames, user_frame
from dumpscope.storage.confinement import Place
from dumpscope.storage.files import Files

_AROUND = 3
_LARGEST_FILE = 4 << 20
_LONGEST_LINE = 500
_MOST_PARTS = 8
# A dump could otherwise claim that a line of some other file is ")", and be shown its neighbours.
_LEAST_CODE = 4


class Sources:
    """Finds the source files of one dump's frames."""

    def __init__(self, place: Place, source_map: Mapping[str, str]) -> None:
        self._place = place
        self._source_map = source_map

    def of(self, frame: Frame | None) -> Source | None:
        return Source(**frame._asdict(), lines=self._lines(frame)) if frame else None

    def forward(
        self, connection: Connection, dump: int, net: str, structure: NodeIndex, record: NodeRecord | None
    ) -> list[Forward]:
        if record is None:
            return []
        stacks = {name: structure.by_name[name].stack for name in record.forward if name in structure.by_name}
        ids = nodes.named(connection, dump, net, record.forward)
        return [
            Forward(
                node=name,
                node_id=ids[name][0] if name in ids else None,
                source=self.of(user_frame(stack)),
                stack=frames(stack),
            )
            for name, stack in forward_pairs(record, stacks)
        ]

    def _lines(self, frame: Frame) -> list[SourceLine]:
        if len(frame.code.strip()) < _LEAST_CODE or not frame.file.endswith(".py"):
            return []
        with Files(self._place) as files:
            for path in self._candidates(PurePosixPath(frame.file)):
                with suppress(Unreadable):
                    lines = [
                        line.decode("utf-8-sig", "replace") for line in files.read(path, _LARGEST_FILE).splitlines()
                    ]
                    if 0 < frame.line <= len(lines) and lines[frame.line - 1].strip() == frame.code.strip():
                        numbers = range(max(frame.line - _AROUND, 1), min(frame.line + _AROUND, len(lines)) + 1)
                        return [SourceLine(number=number, text=lines[number - 1][:_LONGEST_LINE]) for number in numbers]
        return []

    def _candidates(self, recorded: PurePosixPath) -> Iterator[str]:
        for prefix in sorted(self._source_map, key=len, reverse=True):
            if recorded.is_relative_to(prefix):
                yield str(self._source_map[prefix] / recorded.relative_to(prefix))
        yield str(recorded)
        parts = recorded.parts[recorded.is_absolute() :][-_MOST_PARTS:]
        for start in range(len(parts)):
            yield "/".join(parts[start:])
            yield "/".join(("source", *parts[start:]))

"""What the name of a container file says, given what only the whole dump can tell."""

from collections.abc import Mapping
from typing import NamedTuple

from dumpscope.formats.containers.distributed_checkpoint import METADATA, SHARDS
from dumpscope.formats.plain.file_kinds import NPY, stem_and_extension
from dumpscope.formats.plain.names import ParsedPath, with_global_step

_STEPS_PER_EPOCH = "steps per epoch: "


class Choices(NamedTuple):
    """What `layout` has decided for the whole dump.

    `read` sees one batch, so they reach it as names among a folder's `side_files`. That also has everything read again
    when they change.
    """

    main_series: tuple[str, ...] = ()
    steps_per_epoch: int = 0

    @classmethod
    def of(cls, side_files: tuple[str, ...]) -> "Choices":
        counts = [
            int(each.removeprefix(_STEPS_PER_EPOCH)) for each in side_files[1:] if each.startswith(_STEPS_PER_EPOCH)
        ]
        return cls(side_files[:1], *counts)

    @property
    def side_files(self) -> tuple[str, ...]:
        counted = (*(self.main_series or ("no series",)), f"{_STEPS_PER_EPOCH}{self.steps_per_epoch}")
        return counted if self.steps_per_epoch else self.main_series


class FileName(NamedTuple):
    """What one file's name says."""

    parsed: ParsedPath
    series: str
    """The name that a container shares with its shards, and with the same file in other iterations and ranks."""


def parse_file_name(
    folder: ParsedPath, name: str, steps_per_epoch: int = 0, wholes: Mapping[str, str] = {}
) -> FileName:
    """`wholes` gives, for a shard that an index lists, the name of the file that it is a part of."""
    if name.endswith(NPY):
        return FileName(folder.with_part(name[:-4]), "")
    if name == METADATA:
        return FileName(folder, f"{folder.name}{SHARDS}")
    stem, extension = stem_and_extension(with_global_step(wholes.get(name, name), steps_per_epoch))
    parsed = folder.with_container(stem)
    return FileName(parsed, f"{parsed.name}.{extension.removesuffix('.tar')}")

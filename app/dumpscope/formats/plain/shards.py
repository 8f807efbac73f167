"""Finds the missing shards of a checkpoint, from the shards' names or from the checkpoint's index."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count

from dumpscope.errors import Incomplete, Unreadable
from dumpscope.formats.containers.contents import quoted
from dumpscope.formats.plain.file_kinds import is_model_file, is_shard_index, may_be_container
from dumpscope.formats.plain.names import without_shard
from dumpscope.storage.files import Files, join

_NUMBERED = re.compile(r"(.*?)([0-9]{1,9})(-of-([0-9]{1,9})\b.*)", re.DOTALL)
_LARGEST_INDEX_BYTES = 100 << 20
_ADVICE = "its writer was probably stopped, so copy it in or save the checkpoint again"


def missing_by_name(names: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Yields the first missing shard, and the reason, for each set such as `model-00001-of-00004.safetensors`."""
    sets: dict[tuple[str, str, int], list[str]] = {}
    for name in names:
        if "-of-" in name and may_be_container(name) and (match := _NUMBERED.fullmatch(name)):
            sets.setdefault((match[1], match[3], int(match[4])), []).append(match[2])
    for (start, end, total), digits in sets.items():
        present = set(map(int, digits))
        if len(present) < total:
            first = next(number for number in count(1) if number not in present)
            name = f"{start}{first:0{len(digits[0])}}{end}"
            yield name, f"this shard is missing, and the folder has only {len(present):,} of {total:,}; {_ADVICE}"


def _indexed(files: Files, folder: str, index: str) -> set[str]:
    try:
        indexed = set(json.loads(files.read(join(folder, index), _LARGEST_INDEX_BYTES))["weight_map"].values())
    except (ValueError, RecursionError, LookupError, TypeError, AttributeError):
        raise Incomplete("it is not a whole index of shards; save the checkpoint again") from None
    if not all(isinstance(name, str) for name in indexed):
        raise Unreadable("its weight_map does not name files; save the checkpoint again")
    return indexed


def wholes_of(files: Files, folder: str, names: Sequence[str]) -> dict[str, str]:
    """For each shard that an index lists, the whole file's name. It is empty for a shard that an earlier save left."""
    found: dict[str, str] = {}
    indexes = list(filter(is_shard_index, names))
    containers = list(filter(may_be_container, names)) if indexes else []
    totals = {match and match[4] for match in map(_NUMBERED.fullmatch, containers)}
    for index in indexes if len(totals) > 1 or None in totals else ():  # otherwise the names say it all
        with suppress(Unreadable):  # reading the index reports it
            whole, indexed = index.removesuffix(".index.json"), _indexed(files, folder, index)
            if not indexed.isdisjoint(containers):
                found |= {name: "" for name in containers if name != whole and without_shard(name) == whole}
                found |= dict.fromkeys(indexed, whole)
    return found


def ensure_indexed_shards(files: Files, folder: str, index: str) -> None:
    """Raises unless all the files that an index names are there, or `missing_by_name` reports them."""
    indexed = _indexed(files, folder, index)
    names = files.names(folder)[1]
    absent = sorted(name for name in indexed.difference(names) if not _exists(files, join(folder, name)))
    # A download of one format often brings along the other format's index.
    is_stray = len(absent) == len(indexed) and any(map(is_model_file, names))
    if absent and not is_stray and not indexed.intersection(name for name, _ in missing_by_name(names)):
        others = f" and {len(absent) - 1:,} more" if len(absent) > 1 else ""
        raise Incomplete(f"it names the shard {quoted(absent[0])}{others}, which the folder lacks; {_ADVICE}")


def _exists(files: Files, path: str) -> bool:
    """Looks on disk, because a shard in a subfolder is not among the folder's own names."""
    try:
        files.entry(path)
    except Unreadable:
        return False
    return True

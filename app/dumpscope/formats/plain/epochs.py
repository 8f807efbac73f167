"""Steps that start again in each epoch, which give no order across epochs."""

from collections.abc import Iterator

from dumpscope.errors import Unreadable
from dumpscope.formats.plain.names import Reading, names_iteration
from dumpscope.formats.plain.tensors import read_file_name
from dumpscope.formats.records import Problem
from dumpscope.storage.files import join, printable


def without_repeated_steps(readings: dict[str, Reading], problems: list[Problem]) -> dict[str, Reading]:
    """Of the folders that differ only in their epoch, the first is kept."""
    first_epochs: dict[Reading, int | None] = {}
    kept = {}
    for path, reading in sorted(readings.items(), key=lambda pair: pair[1].epoch or 0):
        if first_epochs.setdefault(reading._replace(epoch=None), reading.epoch) == reading.epoch:
            kept[path] = reading
        else:
            reason = "an earlier epoch has this step too; register one epoch's folder, or number the steps globally"
            problems.append(Problem(path, reason))
    return kept


def files_with_epochs(path: str, folder: Reading, names: list[str]) -> Iterator[tuple[str, Reading]]:
    """Those of a folder's files that have an epoch, and whose own names count something."""
    if folder.epoch is None and "epoch" not in "/".join(names).lower():
        return
    for name in filter(names_iteration, names):
        try:
            reading = read_file_name(folder, name)
        except Unreadable:  # reading the file reports it
            continue
        if reading.epoch is not None:
            yield join(path, name), reading


def repeated_steps(readings: dict[str, Reading]) -> list[Problem]:
    """One problem for all files that repeat an earlier epoch's step. `read` cannot know them, so they are read."""
    firsts: dict[Reading, tuple[str, int | None]] = {}
    repeats = []
    for path, reading in sorted(readings.items(), key=lambda pair: (pair[1].epoch, pair[0])):
        first, epoch = firsts.setdefault(reading._replace(epoch=None), (path, reading.epoch))
        if epoch != reading.epoch:
            repeats.append((path, first))
    if not repeats:
        return []
    path, first = repeats[0]
    others = f" (as with {len(repeats) - 1:,} more files)" if len(repeats) > 1 else ""
    reason = (
        f"it has the step of {printable(first)}, from an earlier epoch, so both count as one iteration{others}; "
        "number the steps globally, or register a folder that holds one epoch"
    )
    return [Problem(printable(path), reason)]

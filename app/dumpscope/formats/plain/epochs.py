"""Handles step numbers that start again in each epoch, and so give no order across epochs."""

from collections.abc import Iterator

from dumpscope.errors import Unreadable
from dumpscope.formats.plain.names import ParsedPath, names_iteration
from dumpscope.formats.plain.naming import parse_file_name
from dumpscope.formats.records import Problem
from dumpscope.model.wording import counted
from dumpscope.storage.files import join, printable


def without_repeated_steps(parsed_paths: dict[str, ParsedPath], problems: list[Problem]) -> dict[str, ParsedPath]:
    """Of the folders that differ only in their epoch, keeps the first and adds a problem for each other."""
    first_epochs: dict[ParsedPath, int | None] = {}
    kept = {}
    for path, parsed in sorted(parsed_paths.items(), key=lambda pair: pair[1].epoch or 0):
        if first_epochs.setdefault(parsed._replace(epoch=None), parsed.epoch) == parsed.epoch:
            kept[path] = parsed
        else:
            reason = "an earlier epoch has this step too; register one epoch's folder, or number the steps globally"
            problems.append(Problem(path, reason))
    return kept


def files_with_epochs(path: str, folder: ParsedPath, names: list[str]) -> Iterator[tuple[str, ParsedPath]]:
    """Yields the files of a folder that have an epoch, and whose own names hold a step or epoch number."""
    if folder.epoch is None and "epoch" not in "/".join(names).lower():
        return
    for name in filter(names_iteration, names):
        try:
            parsed = parse_file_name(folder, name).parsed
        except Unreadable:  # reading the file reports it
            continue
        if parsed.epoch is not None:
            yield join(path, name), parsed


def repeated_steps(parsed_paths: dict[str, ParsedPath]) -> list[Problem]:
    """One problem for all the files that repeat an earlier epoch's step.

    Those files are still read, because `Plain.read` cannot tell which they are.
    """
    firsts: dict[ParsedPath, tuple[str, int | None]] = {}
    repeats = []
    for path, parsed in sorted(parsed_paths.items(), key=lambda pair: (pair[1].epoch, pair[0])):
        first, epoch = firsts.setdefault(parsed._replace(epoch=None), (path, parsed.epoch))
        if epoch != parsed.epoch:
            repeats.append((path, first))
    if not repeats:
        return []
    path, first = repeats[0]
    others = f" (as with {counted(len(repeats) - 1, 'more file')})" if len(repeats) > 1 else ""
    reason = (
        f"it has the step of {printable(first)}, from an earlier epoch, so both count as one iteration{others}; "
        "number the steps globally, or register a folder that holds one epoch"
    )
    return [Problem(printable(path), reason)]

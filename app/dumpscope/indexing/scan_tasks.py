"""The tasks of indexing that touch files. They run on workers."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

from dumpscope.errors import Gone, Incomplete, Invalid, Unreadable
from dumpscope.formats import detection, packed_structures, statistics_tables
from dumpscope.formats.records import Folder, FolderContents, Layout, PackedStructure, Problem
from dumpscope.model.digests import digest
from dumpscope.storage.files import Entry, Files, join
from dumpscope.storage.parallel_io import overlapped

_LARGEST_STRUCTURE_FILE = 1 << 30


class DirectoryGone(Gone):
    """A dump's own directory is not where it was registered."""


class Survey(NamedTuple):
    """What a folder holds now."""

    entries: list[Entry]
    problems: list[Problem]
    digest: str
    """Of all its files, and all others that it rests on."""
    side_names: list[str]
    """The entries that bear on the others. They are read again at any change."""
    side_digest: str
    structure_digest: str


# Catalogs hold digests of these spellings, so they must not follow a rename: every header would be read again.
_FOLDER = "Folder(path={!a}, iteration={}, rank={}, net={!a}, graph={}, wiring=(), side_files={!a}, side_names=())"
_ENTRY = "Entry(name={!a}, size={}, stamp={})"


def _side_digest(stamps: Callable[[str], object], folder: Folder, beside: Sequence[Entry]) -> str:
    described = _FOLDER.format(folder.path, folder.iteration, folder.rank, folder.net, folder.graph, folder.side_files)
    entries = ", ".join(_ENTRY.format(entry.name, entry.size, entry.stamp) for entry in beside)
    return digest(f"({described}, [{entries}], {list(map(stamps, folder.side_files))})")


def ensure_directory(files: Files) -> None:
    if not files.exists(""):
        raise DirectoryGone(
            f"The dump's directory {files.place.path} no longer exists: it was moved, deleted or unmounted. "
            "Its results are kept. Put it back, or register it at its new path."
        )


def find_layout(files: Files, name: str | None) -> tuple[str | None, Layout]:
    """A dump with no format yet is a followed directory that was empty; it may still be."""
    ensure_directory(files)
    if name is None:
        try:
            path, found = detection.locate(files.place)
        except detection.NoFormat:
            return None, Layout()
        except Invalid as error:
            return None, Layout(problems=[Problem("", error.detail)])
        if path != files.place.path:
            return None, Layout(problems=[Problem("", f"the dump is at {path}; register that directory")])
        name = found.name
    return name, detection.FORMATS[name].layout(files)


def _stamps(files: Files, path: str) -> object:
    """Of a file, or of the files in a folder."""
    try:
        return files.entry(path).stamp
    except Gone:
        return None
    except Unreadable:
        with suppress(Unreadable):
            return sum(entry.stamp for entry in files.listing(path).files)
    return None


def survey(
    files: Files, name: str, folders: Sequence[tuple[Folder, str | None]], expected_files: int = 0
) -> list[Survey | int]:
    """The one test of whether a folder has changed. Takes folders with their last digests.

    An unchanged one gives only its number of files.
    """
    layout, files.expected_files = detection.FORMATS[name], expected_files
    stamps = cache(partial(_stamps, files))  # folders share side files
    structures = {paths: digest(ascii([(p, stamps(p)) for p in paths])) for paths in {f.structure for f, _ in folders}}

    def look(pair: tuple[Folder, str | None]) -> Survey | int:
        folder, known = pair
        try:
            listing = files.listing(folder.path)
            entries = listing.files
            refused = listing.refused | {name: why for name, why in listing.other_links.items() if layout.reads(name)}
            problems = [Problem(join(folder.path, entry), reason) for entry, reason in refused.items()]
        except Unreadable as error:
            entries, problems = [], [] if isinstance(error, Gone | Incomplete) else [Problem(folder.path, error.detail)]
        beside = sorted(entry for entry in entries if layout.is_side_file(entry.name))
        side, refusals = _side_digest(stamps, folder, beside), sorted((each.file, each.reason) for each in problems)
        # Renaming a file changes its stamp, so the stamps stand for the names too.
        whole = digest(
            ascii((len(entries), sum(e.stamp for e in entries), refusals, side, structures[folder.structure]))
        )
        if whole == known:
            return len(entries)
        return Survey(entries, problems, whole, [entry.name for entry in beside], side, structures[folder.structure])

    return overlapped(look, folders)


def read_folders(
    files: Files, name: str, parts: Sequence[tuple[Folder, list[Entry], bool]], opaque_dtype: str | None
) -> list[FolderContents]:
    """Takes entries of folders, each with whether the result may be a table."""
    layout = detection.FORMATS[name]
    files.expected_files = sum(len(entries) for _, entries, _ in parts)

    def read(part: tuple[Folder, list[Entry], bool]) -> FolderContents:
        folder, entries, as_table = part
        found = (
            layout.read(files, folder, entries, opaque_dtype) if entries or folder.may_be_empty else FolderContents()
        )
        if as_table and (table := statistics_tables.from_records(found.tensors)):
            found.table, found.tensors = table, []
        elif found.table and not as_table:
            found.tensors, found.table = statistics_tables.to_records(found.table, folder), None
        return found

    return overlapped(read, parts)


def digest_files(files: Files, paths: tuple[str, ...]) -> tuple[str, int]:
    """A digest of the names and contents of a structure's files, wherever they lie, and their size."""
    described, size = [], 0
    for path in paths:
        try:
            content = files.read(path, _LARGEST_STRUCTURE_FILE)
            described.append((path.rpartition("/")[2], digest(content)))
            size += len(content)
        except Unreadable:  # parsing reports it
            described.append((path, ""))
    return digest(ascii(described)), size


def read_structure(files: Files, name: str, paths: tuple[str, ...]) -> tuple[PackedStructure, str]:
    """Also gives the files' digest afterwards, which shows whether they changed meanwhile."""
    return packed_structures.pack(detection.FORMATS[name].structure(files, paths)), digest_files(files, paths)[0]

"""Lists and reads a dump's files. All access goes through here: regular files only, and only inside the roots."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from itertools import compress, groupby, repeat
from operator import not_
from pathlib import PurePath
from typing import NamedTuple, Self

import numpy as np

from dumpscope.errors import Gone, Unreadable
from dumpscope.model.arrays import Array
from dumpscope.model.tuples import from_columns
from dumpscope.storage import batched_io
from dumpscope.storage.confinement import Confinement, InStateDirectory, Place
from dumpscope.storage.link_targets import NotData
from dumpscope.storage.parallel_io import overlapped
from dumpscope.storage.stamps import stamp_of

# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_FILE_FLAGS = os.O_RDONLY | os.O_NONBLOCK
_FOLDERS_READ_AT_ONCE = 32
_HEADER_BYTES = 4096
_LISTED_AT_ONCE = 8192
_NOT_REGULAR = "it is not a regular file; only those are read"


class Entry(NamedTuple):
    """A regular file in a folder, with its size and stamp."""

    name: str
    size: int
    stamp: int


@dataclass
class Listing:
    """The contents of a folder, apart from its subfolders."""

    files: list[Entry] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    """Names that are neither a folder nor a usable file, each with the reason."""
    other_links: dict[str, str] = field(default_factory=dict)
    """Links to files that are not dump data, each with the reason. They matter only if a format reads that name."""


def join(folder: str, name: str) -> str:
    """Joins a path relative to the dump. The dump's own folder is the empty string."""
    return f"{folder}/{name}" if folder else name


def refusal(error: OSError) -> Unreadable:
    """Turns an OS error into an `Unreadable` that gives the reason and the next step."""
    if error.errno in (errno.ENOENT, errno.ENOTDIR):
        return Gone("it no longer exists; index the dump again")
    if error.errno in (errno.EACCES, errno.EPERM):
        return Unreadable("permission denied; run the server as the dump's owner, or make the dump readable")
    if error.errno in (errno.ESPIPE, errno.EISDIR, errno.ENXIO):
        return Unreadable(_NOT_REGULAR)
    return Unreadable(f"it cannot be read ({error.strerror}); check the file and its filesystem")


class Files:
    """Reads below one place. Paths are relative to it; every failure is an `Unreadable` that gives the reason.

    It keeps a few folders open, so use it as a context manager, for one batch of work.
    """

    def __init__(self, place: Place) -> None:
        self.place = place
        self.only_file: str | None = None
        """Where the place is a file: its name. Paths are then relative to its folder, which seems to hold only it."""
        if os.path.isfile(place.path):
            folder, self.only_file = os.path.split(place.path)
            self.place = place = place._replace(path=folder)
        self.listed: set[str] = set()
        """The folders that `names` has listed. Following polls them for changes."""
        self.expected_files = 0
        """About how many files the task will touch, or 0 if it does not know."""
        self._confinement = Confinement(place)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._confinement.close()

    def open(self, path: str) -> tuple[int, os.stat_result]:
        """Returns a file descriptor, which the caller must close, and the file's status."""
        try:
            descriptor = self._confinement.open(path, _FILE_FLAGS)
        except OSError as error:
            raise refusal(error) from None
        try:
            return descriptor, _ensure_regular(os.fstat(descriptor))
        except (OSError, Unreadable) as error:
            os.close(descriptor)
            raise (refusal(error) if isinstance(error, OSError) else error) from None

    def read_at(self, path: str, offset: int, length: int) -> bytes:
        """Reads up to `length` bytes, or fewer if the file ends first."""
        try:
            descriptor = self._confinement.open(path, _FILE_FLAGS)
            try:
                # A header is read without `fstat`, to save a call: `pread` fails on a pipe or a folder anyway.
                if offset or length > _HEADER_BYTES:
                    length = min(length, _ensure_regular(os.fstat(descriptor)).st_size - offset)
                return os.pread(descriptor, length, offset) if length > 0 else b""
            finally:
                os.close(descriptor)
        except OSError as error:
            raise refusal(error) from None

    def heads(self, folder: str, names: Sequence[str], length: int) -> list[bytes | None]:
        """Reads the first bytes of many files in one batch.

        Gives None for each file that the caller must read by itself, and for all of them if they are too few to batch.
        """
        if batched_io.should_batch(len(names), self.expected_files):
            with suppress(OSError, ValueError, Unreadable), self._confinement.folder(folder) as parent:
                return batched_io.heads(parent, names, length)
        return [None] * len(names)

    def fill(
        self, content: Array, bounds: Array, paths: Sequence[str], offsets: Sequence[int], stamps: Sequence[int]
    ) -> list[int]:
        """Reads many files in one batch: file `i`, from its offset, into `content[bounds[i]:bounds[i + 1]]`.

        Returns the indices of the files that the caller must read by itself, because they changed, could not be read
        this way, or are too few to batch.
        """
        if not batched_io.should_batch(len(paths), self.expected_files):
            return list(range(len(paths)))
        folders, _, names = zip(*map(str.rpartition, paths, repeat("/")), strict=True)
        runs = [(folder, len(list(group))) for folder, group in groupby(folders)]
        done = np.zeros(len(paths), bool)
        stop = 0
        for first in range(0, len(runs), _FOLDERS_READ_AT_ONCE):
            run_folders, counts = zip(*runs[first : first + _FOLDERS_READ_AT_ONCE], strict=True)
            start = stop
            stop = start + sum(counts)
            batch = slice(start, stop)
            with suppress(OSError, ValueError, Unreadable), ExitStack() as held:
                descriptors = overlapped(held.enter_context, [*map(self._confinement.folder, run_folders)])
                parents = np.repeat(descriptors, counts)
                latest = batched_io.read_whole(content, bounds[start : stop + 1], parents, names[batch], offsets[batch])
                done[batch] = latest == stamps[batch]
        return list(compress(range(len(paths)), (~done).tolist()))

    def read(self, path: str, limit: int) -> bytes:
        """Reads a whole file, or raises if it has more than `limit` bytes."""
        size = self.entry(path).size
        if size > limit:
            raise Unreadable(f"it has {size:,} bytes, and the limit for such a file is {limit:,}; dump less per step")
        return self.read_at(path, 0, size)

    def entry(self, path: str) -> Entry:
        """A regular file's size and stamp, without opening it."""
        try:
            status = _ensure_regular(os.stat(self._confinement.resolve(path)[1]))
        except OSError as error:
            raise refusal(error) from None
        return Entry(path.rpartition("/")[2], status.st_size, stamp_of(status))

    def real_path(self, path: str) -> str:
        """The absolute path with links resolved, even if it lies outside the roots."""
        return os.path.realpath(os.path.join(self.place.path, path))

    def exists(self, path: str) -> bool:
        """True if the name exists, even as a broken link."""
        return os.path.lexists(PurePath(self.place.path, path))

    def is_link(self, path: str) -> bool:
        return os.path.islink(PurePath(self.place.path, path))

    def is_broken_link(self, path: str) -> bool:
        try:
            os.stat(PurePath(self.place.path, path))
        except OSError as error:
            return error.errno == errno.ENOENT and self.is_link(path)
        return False

    def folder_stamp(self, folder: str) -> int | None:
        """A stamp that changes when a name is added to the folder or removed. None if it cannot be reached."""
        try:
            return stamp_of(os.stat(self._confinement.resolve(folder)[1]))
        except (OSError, Unreadable):
            return None

    def names(self, folder: str) -> tuple[list[str], list[str]]:
        """The sorted names of a folder's subfolders, and of all else in it. Cheap: no call per file."""
        self.listed.add(folder)
        folders: list[str] = []
        others: list[str] = []
        # A dump may hold the state directory, which is then no part of it.
        with suppress(InStateDirectory), self._scan(folder) as (_, entries):
            for entry in entries:
                (folders if _is_folder(entry) else others).append(entry.name)
        return sorted(folders), sorted(others)

    def listing(self, folder: str) -> Listing:
        """Everything in a folder but its subfolders, with sizes and stamps."""
        found = Listing()
        with self._scan(folder) as (descriptor, scanned):
            entries = list(scanned)
            for start in range(0, len(entries), _LISTED_AT_ONCE):
                some = entries[start : start + _LISTED_AT_ONCE]
                names = [entry.name for entry in some]
                if batched_io.should_batch(len(names), self.expected_files):
                    sizes, stamps = batched_io.sizes_and_stamps(descriptor, names)
                    plain = [stamp >= 0 and name.isascii() for name, stamp in zip(names, stamps, strict=True)]
                    found.files += compress(from_columns(Entry, names, sizes, stamps), plain)
                    some = list(compress(some, map(not_, plain)))
                for entry in some:
                    self._add_entry(folder, entry, found)
        return found

    def _add_entry(self, folder: str, entry: os.DirEntry[str], found: Listing) -> None:
        name = entry.name
        try:
            if printable(name) != name:
                raise Unreadable("its name is not UTF-8; rename it")
            if entry.is_file(follow_symlinks=False):
                status = entry.stat(follow_symlinks=False)
                found.files.append(Entry(name, status.st_size, stamp_of(status)))
            elif not _is_folder(entry):
                linked = self.entry(join(folder, name))
                os.close(self.open(join(folder, name))[0])  # opening checks the link's target
                found.files.append(linked)
        except FileNotFoundError:
            pass
        except NotData as error:
            found.other_links[name] = error.detail
        except Gone:
            found.refused[name] = "it is a link to nothing; restore its target or remove it"
        except (OSError, Unreadable) as error:
            found.refused[printable(name)] = str(refusal(error) if isinstance(error, OSError) else error)

    @contextmanager
    def _scan(self, folder: str) -> Iterator[tuple[int, Iterator[os.DirEntry[str]]]]:
        try:
            descriptor = self._confinement.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            try:
                with os.scandir(descriptor) as entries:
                    yield (
                        descriptor,
                        (each for each in entries if each.name == self.only_file) if self.only_file else entries,
                    )
            finally:
                os.close(descriptor)
        except OSError as error:
            raise refusal(error) from None


def printable(name: str) -> str:
    """Escapes a name so that it can be stored and sent, whatever bytes the filesystem or a metadata file gave it."""
    return name.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _ensure_regular(status: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable(_NOT_REGULAR)
    return status


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a loop of links
        return False

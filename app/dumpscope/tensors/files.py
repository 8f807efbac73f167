"""The only way to a dump's files: confined to the roots after resolving links, and regular files only."""

import errno
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import PurePath
from typing import NamedTuple, Self

from dumpscope.errors import Gone, Unreadable
from dumpscope.tensors import crowds

# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_FILE_FLAGS = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
# O_PATH passes through a folder that may be entered but not listed, as home directories often are.
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
_MOST_OPEN_FOLDERS = 32
_HEADER_BYTES = 4096
_LISTED_AT_ONCE = 8192
_FEW = 16
_METADATA_BITS = 24
_METADATA_MASK = (1 << _METADATA_BITS) - 1
_WRITTEN_MASK = (1 << 63) - 1 - _METADATA_MASK
_IRREGULAR = "it is not a regular file; only those are read"
# NUL, and the surrogates that stand for no byte.
_IMPOSSIBLE = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")


class Place(NamedTuple):
    """A directory and the roots that confine reading in it, all as resolved paths. Safe to send to a worker."""

    roots: tuple[str, ...]
    path: str


class Entry(NamedTuple):
    name: str
    size: int
    stamp: int


@dataclass
class Listing:
    files: list[Entry] = field(default_factory=list)
    refused: dict[str, str] = field(default_factory=dict)
    """Names that are neither a folder nor a usable file, each with the reason."""


def stamp_of(status: os.stat_result) -> int:
    """A file's identity in 63 bits. Any write or replacement changes it, even one that restores the time."""
    return _stamp((status.st_size, status.st_mtime_ns, status.st_ino, status.st_ctime_ns))


def _stamp(identity: crowds.Identity) -> int:
    return hash(identity[:2]) & _WRITTEN_MASK | hash(identity) & _METADATA_MASK


def written_part(stamp: int) -> int:
    """The part of a stamp that `chmod` and a new hard link leave alone."""
    return stamp >> _METADATA_BITS


def root_of(roots: tuple[str, ...], resolved: str) -> str | None:
    return next((root for root in roots if PurePath(resolved).is_relative_to(root)), None)


def join(folder: str, name: str) -> str:
    """A path relative to the dump, whose own folder is the empty string."""
    return f"{folder}/{name}" if folder else name


def refusal(error: OSError) -> Unreadable:
    if error.errno in (errno.ENOENT, errno.ENOTDIR):
        return Gone("it no longer exists; index the dump again")
    if error.errno in (errno.EACCES, errno.EPERM):
        return Unreadable("permission denied; run the server as the dump's owner, or make the dump readable")
    if error.errno in (errno.ESPIPE, errno.EISDIR, errno.ENXIO):
        return Unreadable(_IRREGULAR)
    return Unreadable(f"it cannot be read ({error.strerror}); check the file and its filesystem")


class Files:
    """Reads below one place. Paths are relative to it; every failure is an `Unreadable` that gives the reason.

    It keeps a few folders open, so use it as a context manager, for one batch of work.
    """

    def __init__(self, place: Place) -> None:
        self.place = place
        self.listed: set[str] = set()
        """The folders whose names were asked for: the ones to watch for news."""
        self._folders: dict[str, int] = {}
        self._heads: dict[tuple[str, int], bytes | None] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._folders:
            os.close(self._folders.popitem()[1])

    def open(self, path: str) -> tuple[int, os.stat_result]:
        """A descriptor that the caller closes, and the file's status."""
        try:
            descriptor = self._open(path)
        except OSError as error:
            raise refusal(error) from None
        try:
            return descriptor, _regular(os.fstat(descriptor))
        except (OSError, Unreadable) as error:
            os.close(descriptor)
            raise (refusal(error) if isinstance(error, OSError) else error) from None

    def read_at(self, path: str, offset: int, length: int) -> bytes:
        """Up to `length` bytes: fewer where the file ends."""
        if not offset and (head := self._heads.pop((path, length), None)) is not None:
            return head
        try:
            descriptor = self._open(path)
            try:
                # A header costs one call less this way: a pipe or a folder refuses `pread` by itself.
                if offset or length > _HEADER_BYTES:
                    length = min(length, _regular(os.fstat(descriptor)).st_size - offset)
                return os.pread(descriptor, length, offset) if length > 0 else b""
            finally:
                os.close(descriptor)
        except OSError as error:
            raise refusal(error) from None

    def fetch_heads(self, folder: str, names: Sequence[str], length: int) -> None:
        """Makes the coming `read_at(path, 0, length)` of each of these files cheap, if they are many."""
        with suppress(OSError, ValueError, Unreadable):  # each read will then meet the fault itself
            if crowds.is_crowd(len(names)) and (parent := self._parent(folder)) is not None:
                heads, _ = crowds.contents(parent, names, [0] * len(names), [length] * len(names), identify=False)
                prefix = join(folder, "")
                self._heads.update(zip([(prefix + name, length) for name in names], heads, strict=True))

    def fetch_unchanged(self, wanted: Sequence[tuple[str, int, int, int]]) -> list[bytes | None]:
        """Takes paths, each with an offset, a length and a stamp. Gives what can be had cheaply, if they are many:
        whatever is None, because it changed or for any other reason, is for the caller to read by itself.
        """
        found: list[bytes | None] = []
        for folder, group in groupby(wanted, lambda each: each[0].rpartition("/")[0]):
            paths, offsets, lengths, stamps = zip(*group, strict=True)
            fetched: list[bytes | None] = [None] * len(paths)
            with suppress(OSError, ValueError, Unreadable):
                if crowds.is_crowd(len(wanted)) and len(paths) > _FEW and (parent := self._parent(folder)) is not None:
                    start = len(join(folder, ""))
                    read = crowds.contents(parent, [path[start:] for path in paths], offsets, lengths, identify=True)
                    fetched = [
                        content if identity and _stamp(identity) == stamp and len(content or b"") == length else None
                        for content, identity, length, stamp in zip(*read, lengths, stamps, strict=True)
                    ]
            found += fetched
        return found

    def read(self, path: str, limit: int) -> bytes:
        """A whole file, unless it has more than `limit` bytes."""
        size = self.entry(path).size
        if size > limit:
            raise Unreadable(f"it has {size:,} bytes, and the limit for such a file is {limit:,}; dump less per step")
        return self.read_at(path, 0, size)

    def entry(self, path: str) -> Entry:
        """A regular file's size and stamp, without opening it."""
        try:
            status = _regular(os.stat(self._resolve(path)[1]))
        except OSError as error:
            raise refusal(error) from None
        return Entry(path.rpartition("/")[2], status.st_size, stamp_of(status))

    def folder_stamp(self, folder: str) -> int | None:
        """Changes when a name in the folder comes or goes. None if the folder cannot be reached."""
        try:
            return stamp_of(os.stat(self._resolve(folder)[1]))
        except (OSError, Unreadable):
            return None

    def names(self, folder: str) -> tuple[list[str], list[str]]:
        """The sorted names of a folder's subfolders, and of all else in it. Cheap: no call per file."""
        self.listed.add(folder)
        folders: list[str] = []
        others: list[str] = []
        with self._scan(folder) as (_, entries):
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
                known = crowds.identities(descriptor, names) if crowds.is_crowd(len(names)) else [None] * len(names)
                for entry, name, identity in zip(some, names, known, strict=True):
                    if identity and name.isascii():
                        found.files.append(Entry(name, identity[0], _stamp(identity)))
                    else:
                        self._list(folder, entry, found)
        return found

    def _list(self, folder: str, entry: os.DirEntry[str], found: Listing) -> None:
        name = entry.name
        try:
            if printable(name) != name:
                raise Unreadable("its name is not UTF-8; rename it")
            if entry.is_file(follow_symlinks=False):
                status = entry.stat(follow_symlinks=False)
                found.files.append(Entry(name, status.st_size, stamp_of(status)))
            elif not _is_folder(entry):
                found.files.append(self.entry(join(folder, name)))
        except FileNotFoundError:
            pass
        except Gone:
            found.refused[name] = "it is a link to nothing; restore its target or remove it"
        except (OSError, Unreadable) as error:
            found.refused[printable(name)] = str(refusal(error) if isinstance(error, OSError) else error)

    @contextmanager
    def _scan(self, folder: str) -> Iterator[tuple[int, Iterator[os.DirEntry[str]]]]:
        try:
            descriptor = self._descend(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                with os.scandir(descriptor) as entries:
                    yield descriptor, entries
            finally:
                os.close(descriptor)
        except OSError as error:
            raise refusal(error) from None

    def _parent(self, folder: str) -> int | None:
        """An open folder, unless too many are."""
        parent = self._folders.get(folder)
        if parent is None and len(self._folders) < _MOST_OPEN_FOLDERS:
            opened = self._descend(folder, _FOLDER_FLAGS)
            parent = self._folders.setdefault(folder, opened)
            if parent != opened:
                os.close(opened)
        return parent

    def _open(self, path: str) -> int:
        folder, _, name = path.rpartition("/")
        parent = self._parent(folder)
        if parent is not None and not path.startswith("/"):
            try:
                return os.open(name, _FILE_FLAGS, dir_fd=parent)
            except ValueError:
                pass  # an impossible name, which is refused below
            except OSError as error:
                if error.errno != errno.ELOOP:
                    raise
        return self._descend(path, _FILE_FLAGS)

    def _resolve(self, path: str) -> tuple[str, str]:
        if _IMPOSSIBLE.search(path):
            raise Unreadable("its name holds a character that no file's can, such as NUL")
        resolved = os.path.realpath(os.path.join(self.place.path, path))
        root = root_of(self.place.roots, resolved)
        if root is None:
            raise Unreadable("it leads outside the roots; serve its target as a root too, or copy it in")
        return root, resolved

    def _descend(self, path: str, flags: int) -> int:
        """Opens a resolved path one part at a time, so that a link swapped in meanwhile cannot lead outside."""
        root, resolved = self._resolve(path)
        *parents, last = root, *PurePath(resolved).relative_to(root).parts
        descriptor = None
        try:
            for part in parents:
                parent, descriptor = descriptor, os.open(part, _FOLDER_FLAGS, dir_fd=descriptor)
                if parent is not None:
                    os.close(parent)
            return os.open(last, flags, dir_fd=descriptor)
        finally:
            if descriptor is not None:
                os.close(descriptor)


def printable(name: str) -> str:
    """A name that can be stored and sent, whatever bytes the filesystem or a metadata file gave it."""
    return name.encode(errors="backslashreplace").decode().replace("\0", "\\x00")


def _regular(status: os.stat_result) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode):
        raise Unreadable(_IRREGULAR)
    return status


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError:  # a loop of links
        return False

"""Path confinement: opens a dump's paths only inside the roots and outside the state directory.

This holds for any symbolic link on the way, including one that appears while the path is being opened.
"""

import errno
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from typing import NamedTuple

from dumpscope.errors import Unreadable
from dumpscope.storage.link_targets import ensure_data

# O_PATH passes through a folder that may be entered but not listed, as home directories often are.
_FOLDER_FLAGS = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
_MOST_KEPT_FOLDERS = 32
_FAST_PATH_DEPTH = 32
# No file name can hold NUL, or a surrogate that does not encode a byte.
_INVALID_CHARACTER = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")


class Place(NamedTuple):
    """A directory and the roots that confine reading in it, all as resolved paths. Safe to send to a worker."""

    roots: tuple[str, ...]
    path: str
    private: str | None = None
    """The server's state directory, which is never read, even where a root holds it."""


class InStateDirectory(Unreadable):
    """A path leads into the state directory."""

    def __init__(self, reason: str = "it leads into the server's state directory, which is never read") -> None:
        super().__init__(reason)


def root_of(roots: tuple[str, ...], resolved: str) -> str | None:
    """The root that contains a resolved path, or None."""
    return next((root for root in roots if f"{resolved}/".startswith(f"{root.rstrip('/')}/")), None)


class Confinement:
    """Opens paths relative to a `Place`, and refuses any that leave its roots.

    It keeps a few folders open until it is closed.
    """

    def __init__(self, place: Place) -> None:
        self._place = place
        self._open_folders: dict[str, int] = {}

    def close(self) -> None:
        while self._open_folders:
            os.close(self._open_folders.popitem()[1])

    def open(self, path: str, flags: int) -> int:
        """Returns a file descriptor, which the caller must close."""
        if _INVALID_CHARACTER.search(path) is None and not path.startswith("/") and path.count("/") < _FAST_PATH_DEPTH:
            above, _, name = path.rpartition("/")
            if name not in ("", ".."):
                try:
                    with self.folder(above) as parent:
                        descriptor = os.open(name, flags | os.O_NOFOLLOW, dir_fd=parent)
                except Unreadable:  # a folder outside the roots may lie on the way to one inside
                    pass
                except OSError as error:
                    if error.errno not in (errno.ELOOP, errno.ENOTDIR):  # the errors that O_NOFOLLOW gives for a link
                        raise
                else:
                    if flags & os.O_DIRECTORY and self._is_state_directory(descriptor):
                        os.close(descriptor)
                        raise InStateDirectory
                    return descriptor
        return self._open_resolved(path, flags)

    @contextmanager
    def folder(self, path: str) -> Iterator[int]:
        """Yields the folder's descriptor, for use as `dir_fd`."""
        if path in self._open_folders:
            yield self._open_folders[path]
            return
        descriptor = self.open(path, _FOLDER_FLAGS)
        kept = (
            len(self._open_folders) < _MOST_KEPT_FOLDERS
            and self._open_folders.setdefault(path, descriptor) == descriptor
        )
        try:
            yield descriptor
        finally:
            if not kept:
                os.close(descriptor)

    def resolve(self, path: str) -> tuple[str, str]:
        """Returns the root that a path leads into, and the absolute path with links resolved."""
        if _INVALID_CHARACTER.search(path):
            raise Unreadable("its name holds a character that no file's can, such as NUL")
        resolved = os.path.realpath(os.path.join(self._place.path, path))
        root = root_of(self._place.roots, resolved)
        if root is None:
            raise Unreadable("it leads outside the roots; serve its target as a root too, or copy it in")
        if self._place.private and root_of((self._place.private,), resolved):
            raise InStateDirectory
        return root, resolved

    @cached_property
    def _state_directory_status(self) -> os.stat_result | None:
        with suppress(OSError):  # a worker's host need not have it
            return os.stat(self._place.private) if self._place.private else None
        return None

    def _is_state_directory(self, folder: int) -> bool:
        return self._state_directory_status is not None and os.path.samestat(
            os.fstat(folder), self._state_directory_status
        )

    def _open_resolved(self, path: str, flags: int) -> int:
        """Opens one path component at a time, so that a link swapped in meanwhile cannot lead outside."""
        root, resolved = self.resolve(path)
        *parents, last = root, *filter(None, resolved[len(root) :].split("/"))
        descriptor = None
        try:
            for part in parents:
                parent = descriptor
                descriptor = os.open(part, _FOLDER_FLAGS | os.O_NOFOLLOW, dir_fd=parent)
                if parent is not None:
                    os.close(parent)
            opened = os.open(last, flags | os.O_NOFOLLOW, dir_fd=descriptor)
        finally:
            if descriptor is not None:
                os.close(descriptor)
        with ExitStack() as undo:
            undo.callback(os.close, opened)
            if not flags & os.O_DIRECTORY:
                ensure_data(self._place.path, path, resolved, opened)
            undo.pop_all()
        return opened

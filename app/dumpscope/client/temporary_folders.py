"""Temporary folders that a later process removes if their owner was killed."""

import fcntl
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "dumpscope-"
# Its owner keeps this file locked. Locks do not cross hosts on every shared filesystem, so each host has its own name.
_MARKER = f"temporary-on-{socket.gethostname()}"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    # Not `TemporaryDirectory`, which a forked child would remove from under its parent.
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    try:
        # Locked before it gets its name, or another process could take it for abandoned.
        with (folder / "new").open("w") as marker:
            with suppress(OSError):  # a filesystem without locks, where nothing is removed as abandoned either
                fcntl.flock(marker, fcntl.LOCK_EX)
            (folder / "new").rename(folder / _MARKER)
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def remove_abandoned() -> None:
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            if folder.lstat().st_uid == os.geteuid():
                with (folder / _MARKER).open("r+") as marker:
                    fcntl.flock(marker, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)

"""The state directory: its lock, its privacy and the generated token."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import SecretStr

from dumpscope.errors import Conflict, Invalid

CATALOG_FILE = "catalog.sqlite"


class StateInUse(Conflict):
    """Another server holds the state directory."""


@contextmanager
def claimed(state: Path) -> Iterator[None]:
    """Makes the directory if need be, and keeps other servers out of it."""
    lock = FileLock(state / "lock", timeout=0, thread_local=False)
    try:
        with _explained(state):
            state.mkdir(0o700, parents=True, exist_ok=True)
            _ensure_private(state)
            lock.acquire()
        yield
    finally:
        lock.release()


def kept_token(state: Path) -> SecretStr:
    """The one that an earlier start generated, or else a new one."""
    file = state / "token"
    with _explained(state):
        token = file.read_text().strip() if file.exists() else ""
        if not token:
            token = secrets.token_hex(20)
            with open(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600), "w") as kept:
                kept.write(token + "\n")
        file.chmod(0o600)
    return SecretStr(token)


@contextmanager
def _explained(state: Path) -> Iterator[None]:
    try:
        yield
    except Timeout:
        raise StateInUse(f"Another Dumpscope server is using {state}. Stop it, or pass another --state.") from None
    except OSError as error:
        raise Invalid(f"Cannot keep state in {state}: {error.strerror}. Pass another --state.") from None


def _ensure_private(state: Path) -> None:
    """Whoever can write there can put in a token or a catalog of their own."""
    status = state.stat()
    if status.st_uid != os.geteuid():
        raise Invalid(f"The state directory {state} belongs to another user. Pass a --state of your own.")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise Invalid(
            f"Other users can write to the state directory {state}. Run `chmod 700` on it, or pass another --state."
        )

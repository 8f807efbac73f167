"""Packs a call as bytes for a Dask worker.

Dask neither walks nor hashes bytes, and a scheduler can handle them without Dumpscope installed.
"""

import pickle
import socket
from collections.abc import Callable
from concurrent.futures import wait
from functools import cache
from hashlib import blake2b
from importlib.metadata import version
from pathlib import Path
from typing import Any

from distributed import get_worker
from distributed.utils import thread_state  # type: ignore[attr-defined]

import dumpscope
from dumpscope.errors import Unavailable
from dumpscope.storage.thread_pool import ThreadPool

_WAKE_SECONDS = 0.5


@cache
def release() -> str:
    """The version, and a digest of the package's code: two installs from git can share a version and differ."""
    sources = sorted(Path(dumpscope.__file__).parent.rglob("*.py"))
    sources = [file for file in sources if "migrations" not in file.parts]  # an editable install has them elsewhere
    return f"{version('dumpscope')} ({blake2b(b''.join(map(Path.read_bytes, sources)), digest_size=4).hexdigest()})"


class _PackedCall:
    """Unpickling this makes the call."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self._call = call

    def __reduce__(self) -> tuple[Any, ...]:
        # Pickled twice, so that a worker compares releases before it unpickles any of our records.
        return _perform, (release(), pickle.dumps(self._call))


def pack(call: Callable[[], Any]) -> bytes:
    """`pickle.loads` of these bytes, on a worker, makes the call and gives its pickled result."""
    return pickle.dumps(_PackedCall(call))


# Workers of other releases find this by its name, to report the mismatch.
def _perform(wanted: str, call: bytes) -> bytes | None:
    if wanted != release():
        raise Unavailable(
            f"A worker on {socket.gethostname()} has Dumpscope {release()}, and the server has {wanted}. "
            "Install the same one on both, and restart the workers."
        )
    # The call gets a thread of its own, so that Dask's is free again when the server gives up on a hung mount.
    task = get_worker().state.tasks[thread_state.key]
    with ThreadPool(1) as thread:
        future = thread.submit(pickle.loads(call))
    while not wait([future], _WAKE_SECONDS).done:
        if task.state == "cancelled":
            return None
    return pickle.dumps(future.result())

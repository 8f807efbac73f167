"""One rank's folder of a recording. Every file is written under a hidden name, and then renamed."""

from __future__ import annotations

import errno
import fcntl
import hashlib
import json
import os
import platform
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import torch

from .blocks import VERSION, Block, Entry, safetensors
from .options import Options

# The light record of this many iterations is joined into one file, since clusters limit the number of files.
_PER_FILE = 100
_LAST_ITERATION = re.compile(r"([0-9]+)\.safetensors")
_RANK_VARIABLES = ("RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "PMI_RANK")


class Rank(NamedTuple):
    """A process's place in its job."""

    number: int
    world_size: int | None
    """None without a process group. The number is then only a wish."""

    @classmethod
    def now(cls) -> Rank:
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return cls(torch.distributed.get_rank(), torch.distributed.get_world_size())
        given = (os.environ.get(name, "") for name in _RANK_VARIABLES)
        return cls(next((int(each) for each in given if each.isdecimal()), 0), None)


def write_file(path: Path, pieces: Iterable[bytes]) -> None:
    hidden = path.with_name(f".{path.name}.{platform.node()}.{os.getpid()}")
    try:
        with open(hidden, "wb") as file:
            file.writelines(pieces)
        os.replace(hidden, path)
    except BaseException:
        with suppress(OSError):
            hidden.unlink()
        raise


def last_iteration(rank_folder: Path) -> int:
    found = (_LAST_ITERATION.search(each.name) for each in rank_folder.glob("light/[0-9]*"))
    return max((int(each[1]) for each in found if each), default=-1)


def _job(world_size: int | None) -> str | None:
    """A digest that is the same on all hosts of a job, each of which may have had its own command."""
    if world_size is None:
        return None
    known = [str(world_size), *(os.environ.get(name, "") for name in ("SLURM_JOB_ID", "MASTER_PORT"))]
    return hashlib.blake2b(" ".join(known).encode(), digest_size=8).hexdigest()


class RankFolder:
    """A process that follows another in the same rank, as after a restart, goes on with the numbering."""

    def __init__(self, options: Options, rank: Rank) -> None:
        top = Path(options.directory)
        for number in count(rank.number):
            self.path = top / f"rank{number}"
            (self.path / "light").mkdir(parents=True, exist_ok=True)
            if self._lock() or rank.world_size:
                break
        self._process = len(list(self.path.glob("process-*.json")))
        self.first = self._first_iteration(top) if self._process else 0
        self.with_operations: list[int] = []
        self._unjoined: dict[int, dict[str, Entry]] = {}
        described = {
            "version": VERSION,
            "launch": options.launch,
            "job": _job(rank.world_size),
            "world_size": rank.world_size,
            "first_iteration": self.first,
            "started": time.time(),
            **{name: getattr(options, name) for name in ("level", "steps", "keep", "values")},
            "torch": str(torch.__version__),
            "python": platform.python_version(),
        }
        write_file(self.path / f"process-{self._process}.json", [json.dumps(described, indent=1).encode()])

    def add_operations(self, number: int, block: Block) -> None:
        folder = self.path / str(number)
        folder.mkdir(exist_ok=True)
        self.with_operations.append(number)
        for name, entries in ("values", block.values()), ("ops", block.entries):
            if entries:
                write_file(folder / f"{name}.safetensors", safetensors(entries))

    def drop_operations(self, number: int) -> None:
        shutil.rmtree(self.path / str(number), ignore_errors=True)  # NFS keeps a file that a reader has open
        self.with_operations.remove(number)

    def add_light(self, number: int, block: Block) -> None:
        light = self.path / "light"
        write_file(light / f"{number}.safetensors", safetensors(block.entries))
        self._unjoined[number] = block.entries
        if (number + 1) % _PER_FILE:
            return
        if len(self._unjoined) == _PER_FILE:
            joined = {name: entry for entries in self._unjoined.values() for name, entry in entries.items()}
            write_file(light / f"{number + 1 - _PER_FILE}-{number}.safetensors", safetensors(joined))
            for each in self._unjoined:
                (light / f"{each}.safetensors").unlink()
        self._unjoined.clear()

    def drop_iterations(self) -> None:
        """Those of this process."""
        for number in list(self.with_operations):
            self.drop_operations(number)
        for file in self.path.glob("light/[0-9]*"):
            if (found := _LAST_ITERATION.search(file.name)) and int(found[1]) >= self.first:
                file.unlink()
        self._unjoined.clear()

    def leave(self, what: str, text: str = "") -> None:
        """A full disk still takes the file's name, which is all that a reader needs."""
        path = self.path / f"process-{self._process}.{what}"
        try:
            write_file(path, [text.encode(errors="backslashreplace")])
        except OSError:
            path.touch()

    def _lock(self) -> bool:
        """Held until the process ends, so that processes without a group which run together stay apart."""
        self._locked = open(self.path / ".lock", "ab")  # noqa: SIM115
        try:
            fcntl.lockf(self._locked, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno in (errno.EACCES, errno.EAGAIN):  # other errors mean that the filesystem has no locks
                self._locked.close()
                return False
        return True

    def _first_iteration(self, top: Path) -> int:
        """A rank that restarted sooner may have written more already, so its choice comes first."""
        after_all = 1 + max(map(last_iteration, top.glob("rank*")))
        chosen = (json.loads(each.read_bytes()) for each in top.glob(f"rank*/process-{self._process}.json"))
        return max(next((int(each["first_iteration"]) for each in chosen), after_all), 1 + last_iteration(self.path))

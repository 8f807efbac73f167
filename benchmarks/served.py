"""`dumpscope serve` as a process of its own, on a free port."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from benchmarks.api import Api

_TOKEN = "token-of-the-benchmarks"
_ADDRESS = re.compile(r"https?://[\w.\[\]:-]+:\d+")
_START_SECONDS = 120


class Served(NamedTuple):
    url: str
    token: str
    process: psutil.Popen
    api: Api
    log: Path
    """Its standard error."""
    state: Path


class NotStarted(Exception):
    """The message holds the exit status and what the server printed."""


@contextmanager
def served(roots: Sequence[Path], state: Path, launcher: Sequence[str] = (), **settings: object) -> Iterator[Served]:
    """Settings become DUMPSCOPE_* variables. `launcher` is a command that executes the server's, such as `taskset`.

    The server registers the dumps that lie under its roots when it starts.
    """
    settings = {"token": _TOKEN, "port": 0, "state": state} | settings
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DUMPSCOPE_")}
    environment |= {f"DUMPSCOPE_{name.upper()}": str(value) for name, value in settings.items()}
    command = [*launcher, sys.executable, "-m", "dumpscope", "serve", *map(str, roots)]
    with TemporaryDirectory() as folder:
        output, log = Path(folder, "output"), Path(folder, "log")
        with output.open("w") as stdout, log.open("w") as stderr:
            process = psutil.Popen(command, env=environment, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        try:
            url = _printed_address(process, output, log)
            token = str(settings["token"]) or (state / "token").read_text().strip()
            with Api(url, token) as api:
                yield Served(url, token, process, api, log, state)
        except Exception as error:
            trouble = [line for line in log.read_text().splitlines() if '"level": "info"' not in line]
            error.add_note("\n".join(["The server's last warnings and errors:", *trouble[-10:]]))
            raise
        finally:
            _stop(process)


def _printed_address(process: psutil.Popen, output: Path, log: Path) -> str:
    deadline = time.monotonic() + _START_SECONDS
    while not (address := _ADDRESS.search(output.read_text())):
        if process.poll() is not None or time.monotonic() > deadline:
            raise NotStarted(f"Exit status {process.returncode}: {output.read_text()}{log.read_text()}")
        time.sleep(0.02)
    return address.group()


def _stop(process: psutil.Popen) -> None:
    if process.poll() is None:
        process.terminate()
        try:
            process.wait(10)
        except psutil.TimeoutExpired:
            process.kill()
            process.wait()

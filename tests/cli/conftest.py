import json
import os
import subprocess
import sys
from typing import NamedTuple

import pytest

from dumpscope import cli


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def own_places(tmp_path, tmp_path_factory, monkeypatch):
    """The cache is shared by all these tests, so none passes only because it starts from nothing."""
    for name in [name for name in os.environ if name.startswith("DUMPSCOPE_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "command-cache"))
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def dumpscope(capsys):
    """Runs a command in this process."""

    def run(*arguments):
        status = cli.run(list(map(str, arguments)))
        ran = Ran(status, *capsys.readouterr())
        assert "Traceback" not in ran.err, ran.err
        return ran

    return run


@pytest.fixture
def launch():
    """Starts a command as a process, with its output buffered as a user's is."""
    started = []

    def start(*arguments):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "env": environment}
        started.append(subprocess.Popen([sys.executable, "-m", "dumpscope", *map(str, arguments)], **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()

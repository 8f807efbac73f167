"""The commands' cache never stops one, and does not grow without end."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from dumpscope.catalog import state_directory
from tests.mounts import needs_mounts


@pytest.fixture
def catalog(tmp_path, monkeypatch, dumpscope, samples):
    """A cache of this test's own, which one command has used."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert dumpscope("diagnose", samples / "ms20-conv-fault")[::2] == (1, "")
    return tmp_path / "cache/dumpscope/whole/catalog.sqlite"


def ask(catalog, query):
    with closing(sqlite3.connect(catalog)) as connection:
        return connection.execute(query).fetchone()[0]


@pytest.mark.parametrize("table", [None, "tensors", "jobs", "dumps", "summaries", "events", "sqlite_sequence"])
def test_a_damaged_cache_is_rebuilt(dumpscope, samples, catalog, table):
    page = ask(catalog, f"SELECT rootpage FROM sqlite_master WHERE name = '{table}'") if table else 1
    size = ask(catalog, "PRAGMA page_size")
    with catalog.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))
    ran = dumpscope("diagnose", samples / "ms20-conv-fault", "--json")
    assert (ran.status, ran.json["origin"]["source"]["line"]) == (1, 25)
    assert ran.err == f"The cache in {catalog.parent} was damaged, so it was emptied.\n"
    assert dumpscope("diagnose", samples / "ms20-conv-healthy")[::2] == (0, "")


@needs_mounts
def test_a_read_only_cache_is_passed_over(samples, catalog):
    script = 'mount --bind -o ro "$1" "$1" && shift && exec "$@"'
    command = [sys.executable, "-m", "dumpscope", "diagnose", samples / "ms20-conv-healthy"]
    ran = subprocess.run(
        ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh", catalog, *command],
        capture_output=True,
        text=True,
    )
    (line,) = ran.stderr.splitlines()
    assert (ran.returncode, "cache is not used" in line, "Read-only" in line) == (0, True, True)


def test_a_busy_cache_is_passed_over(dumpscope, samples, catalog):
    with state_directory.claimed(catalog.parent):
        ran = dumpscope("diagnose", samples / "ms20-conv-healthy")
    assert (ran.status, ran.err.count("\n"), "Another command" in ran.err) == (0, 1, True)


def test_it_keeps_no_comparison_and_forgets_a_deleted_dump(dumpscope, samples, catalog, copy_of):
    tensors, copy, sizes = ask(catalog, "SELECT count(*) FROM tensors"), copy_of("ms20-conv-healthy"), []
    for _ in range(4):
        assert dumpscope("compare", samples / "ms20-conv-fault", copy).status == 1
        sizes.append(catalog.stat().st_size)
    assert (ask(catalog, "SELECT count(*) FROM pair_blocks"), sizes[-1] <= sizes[1]) == (0, True)
    shutil.rmtree(copy)
    dumpscope("ls", samples / "ms20-conv-fault")
    assert (ask(catalog, "SELECT count(*) FROM dumps"), ask(catalog, "SELECT count(*) FROM tensors")) == (1, tensors)


def test_it_stays_within_its_limit(dumpscope, samples, catalog, monkeypatch):
    monkeypatch.setenv("DUMPSCOPE_MAX_CACHE_MB", "1")
    ran = dumpscope("check", samples / "ms20-flow-fault", *(f"-cmax_gt:param=-{limit}" for limit in range(1, 20)))
    assert (ran.status, "max_cache_mb" in ran.err, catalog.exists()) == (1, True, False)


def test_the_folder_of_a_killed_command_is_removed_by_the_next(launch, samples, tmp_path, monkeypatch):
    (temporary := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    (temporary / "dumpscope-state").mkdir()  # a user's own
    killed, running = (launch("watch", samples / "ms20-conv-healthy") for _ in range(2))
    assert ["Watching" in each.stderr.readline() for each in (killed, running)] == [True, True]
    killed.kill()
    killed.wait()
    assert len(os.listdir(temporary)) == 3
    assert launch("ls", samples / "ms20-conv-healthy", "--limit", 0).wait() == 0
    assert len(os.listdir(temporary)) == 2
    running.terminate()
    running.wait()
    assert os.listdir(temporary) == ["dumpscope-state"]

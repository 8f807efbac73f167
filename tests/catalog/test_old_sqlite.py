"""Runs on the SQLite of older Linux systems. `.ci/run` installs the libraries, and names them in OLD_SQLITE."""

import json
import os
import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest

from dumpscope.catalog import nodes
from dumpscope.catalog.bulk import driver
from dumpscope.catalog.database import Catalog

# This Python may have been built against newer functions, which it never calls here.
LAUNCH = "import os, sys; sys.setdlopenflags(os.RTLD_LAZY); import sqlite3; {}; from dumpscope.cli import main; main()"


def command_on(version, tmp_path, prelude="pass"):
    library = f"{os.environ.get('OLD_SQLITE')}/{version}/lib/libsqlite3.so.0"
    if not os.path.exists(library):
        pytest.skip(f"OLD_SQLITE names no folder with SQLite {version}")
    environment = os.environ | {"LD_PRELOAD": library, "XDG_CACHE_HOME": str(tmp_path)}
    program = LAUNCH.format(f"assert sqlite3.sqlite_version == {version!r}; {prelude}")
    return lambda *words: subprocess.run(
        [sys.executable, "-c", program, *words], env=environment, capture_output=True, text=True, timeout=120
    )


# No build of 3.31 is at hand, so the ones on either side of it stand in. The older must be let past the check.
@pytest.mark.parametrize("version", ["3.30.1", "3.32.3"])
def test_every_kind_of_job_works(samples, tmp_path, version):
    run = command_on(version, tmp_path, "sqlite3.sqlite_version_info = max(sqlite3.sqlite_version_info, (3, 31))")
    fault, healthy = samples / "ms20-conv-fault", samples / "ms20-conv-healthy"
    ran = [run(*words, "--json") for words in [("diagnose", fault), ("check", fault), ("compare", fault, healthy)]]
    assert [(each.returncode, each.stderr) for each in ran] == [(1, "")] * 3
    diagnosis, check, comparison = (json.loads(each.stdout) for each in ran)
    assert diagnosis["origin"]["node"] == check["hits"][0]["tensor"]["node"]
    assert (diagnosis["origin"]["source"]["line"], comparison["first_divergence"]["source"]["line"]) == (25, 24)
    largest = json.loads(run("stats", healthy, "--sort", "count", "--limit", "1", "--json").stdout)["items"][0]
    assert largest["summary"]["count"] == max(np.load(file).size for file in healthy.rglob("*.npy"))


@pytest.mark.parametrize("command", ["diagnose", "serve"])
def test_an_older_one_is_refused_with_the_way_out(samples, tmp_path, command):
    ran = command_on("3.30.1", tmp_path)(command, samples / "ms20-conv-fault")
    (line,) = ran.stderr.splitlines()
    assert (ran.returncode, "SQLite 3.30.1, and 3.31 or later" in line, "conda-forge" in line) == (2, True, True)


def test_many_rows_fit_the_old_limit_of_999_values(tmp_path):
    with closing(Catalog(tmp_path / "catalog")) as catalog, catalog.writing() as connection:
        driver(connection).setlimit(sqlite3.SQLITE_LIMIT_VARIABLE_NUMBER, 999)
        nodes.intern(connection, 1, "", {f"node{number}": "Add" for number in range(2000)})
        assert len(nodes.of_dump(connection, 1)) == 2000

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from dumpscope.catalog import database, retention, schema
from dumpscope.catalog.database import Catalog, Damaged
from dumpscope.errors import Invalid
from tests.serving import serving


def test_the_migrations_build_the_schema(tmp_path):
    with closing(Catalog(tmp_path / "catalog")) as catalog, catalog.reading() as connection:
        assert compare_metadata(MigrationContext.configure(connection), schema.metadata) == []


def test_a_catalog_from_a_newer_release_is_refused_untouched(tmp_path):
    file = tmp_path / "catalog"
    Catalog(file).close()
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
    before = file.read_bytes()
    with pytest.raises(Invalid, match="newer release"):
        Catalog(file)
    assert file.read_bytes() == before


def test_a_file_that_is_no_catalog_is_refused(tmp_path):
    (tmp_path / "catalog").write_text("not a database, though long enough to have a header" * 9)
    with pytest.raises(Damaged, match="another --state"):
        Catalog(tmp_path / "catalog")


@pytest.mark.parametrize(("filesystem", "mode"), [("ext4", "wal"), ("nfs4", "truncate"), ("lustre", "truncate")])
def test_a_network_filesystem_gets_a_safe_journal(tmp_path, monkeypatch, caplog, filesystem, mode):
    mounts = [
        SimpleNamespace(mountpoint=str(tmp_path), fstype=filesystem),
        SimpleNamespace(mountpoint="/", fstype="xfs"),
    ]
    monkeypatch.setattr(database.psutil, "disk_partitions", lambda all: mounts)
    with closing(Catalog(tmp_path / "catalog")) as catalog, catalog.writing() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == mode
    assert ("local disk is faster" in caplog.text) == (mode != "wal")


def test_a_restart_keeps_everything_and_a_deleted_dump_leaves_no_row(copy_of, tmp_path):
    path, state = copy_of("ms20-conv-fault"), tmp_path / "state"
    with serving([path], state) as api:
        dump = api.register(path)
        _, hits = api.check(dump, "change_too_large", abs_mean_update_ratio_gt=0.1)
    with serving([path], state) as api:
        assert api.all(f"/dumps/{dump}/hits") == hits
        api.ok("DELETE", f"/dumps/{dump}")
    with closing(Catalog(state / "catalog.sqlite")) as catalog, catalog.writing() as connection:
        while removed := retention.purge_deleted(connection, 50):
            assert removed <= 50
        left = {table.name for table in schema.metadata.sorted_tables if connection.execute(table.select()).first()}
    assert left == {"events", "encodings", "opt_outs"}  # which keeps it forgotten

"""Opens the catalog and hands out its transactions: any number of readers, and one writer."""

import logging
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path, PurePath
from threading import Lock

import psutil
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, create_engine
from sqlalchemy.exc import DatabaseError

from dumpscope.catalog import schema
from dumpscope.catalog.bulk import driver, last_id
from dumpscope.errors import Invalid, Unavailable

_NETWORK_FILESYSTEM = re.compile(
    "nfs|cifs|smb|lustre|gpfs|beegfs|ceph|gluster|afs|9p|fuse|panfs|weka|pvfs|ocfs|gfs|dpc"
)
_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)


def network_filesystem(path: Path) -> str | None:
    """The type of the filesystem under `path`, if it is one that several hosts share."""
    resolved = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if resolved.is_relative_to(mount.mountpoint)]
    kinds = [mount.fstype for mount in sorted(mounts, key=lambda mount: len(PurePath(mount.mountpoint).parts))]
    return kinds[-1] if kinds and _NETWORK_FILESYSTEM.match(kinds[-1]) else None


class Catalog:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.on_events: list[Callable[[], None]] = []
        """Called after each commit that added events."""
        self._shared = network_filesystem(file.parent)
        if self._shared:
            logging.getLogger("dumpscope").warning(
                "The state directory is on %s, where SQLite's WAL is unsafe, so a rollback journal is used. "
                "A local disk is faster: pass --state.",
                self._shared,
            )
        self._engine = create_engine(
            URL.create("sqlite", database=str(file)),
            connect_args={"isolation_level": None, "timeout": 60, "check_same_thread": False},
            pool_size=8,
            max_overflow=-1,
            pool_use_lifo=True,
        )
        self._write_lock = Lock()
        self.seq = 0
        """The newest committed event."""
        try:
            self._writer = self._engine.connect()
            self._migrate()
        except DatabaseError as error:
            self._engine.dispose()
            raise Invalid(
                f"Cannot open the catalog {file}: {error.orig}. Restore it, or pass another --state."
            ) from None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """One consistent view. Keep it short: it holds back the log's checkpoints."""
        with self._engine.connect() as connection:
            driver(connection).execute("BEGIN")
            yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """Commits all or nothing. Keep it short: every other write waits."""
        with self._write_lock:
            try:
                with self._writer.begin():
                    self._writer.exec_driver_sql("BEGIN IMMEDIATE")
                    yield self._writer
                    seq = last_id(self._writer, schema.events) if self._writer.info.pop("events", False) else self.seq
            except DatabaseError as error:
                if getattr(error.orig, "sqlite_errorcode", 0) & 0xFF not in _DISK_FAULTS:
                    raise
                raise Unavailable(
                    f"The catalog cannot be written ({error.orig}): its disk is full or failing. "
                    f"Free space in {self.file.parent} and try again."
                ) from None
            grew, self.seq = seq > self.seq, seq
        if grew:
            for listener in self.on_events:
                listener()

    def close(self) -> None:
        with self._write_lock:
            self._writer.close()
            self._engine.dispose()

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(files("dumpscope.migrations")).replace("%", "%%"))
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        with self.reading() as connection:
            found = MigrationContext.configure(connection).get_current_revision()
        if found and found not in known:
            self.close()
            raise Invalid(
                f"The catalog {self.file} was written by a newer release of Dumpscope (format {found}; this one "
                f"reads up to {known[0]}). Upgrade Dumpscope, or pass another --state."
            )
        with self._writer.begin():
            self._writer.exec_driver_sql("PRAGMA page_size = 16384")
            self._writer.exec_driver_sql(f"PRAGMA journal_mode = {'TRUNCATE' if self._shared else 'WAL'}")
            self._writer.exec_driver_sql(f"PRAGMA synchronous = {'FULL' if self._shared else 'NORMAL'}")
            self._writer.exec_driver_sql("PRAGMA cache_size = -32768")
            self._writer.exec_driver_sql("PRAGMA wal_autocheckpoint = 2048")
            self._writer.exec_driver_sql("PRAGMA journal_size_limit = 67108864")
        with self.writing() as connection:
            config.attributes["connection"] = connection
            if found != known[0]:
                command.upgrade(config, "head")
            self.seq = last_id(connection, schema.events)

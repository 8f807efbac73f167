"""Opens the catalog and hands out its transactions: any number of readers, and one writer."""

import logging
import os
import re
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from importlib.resources import files
from pathlib import Path, PurePath
from threading import Lock

import psutil
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import URL, Connection, create_engine, event, text
from sqlalchemy.engine import ExceptionContext

from dumpscope.catalog import schema
from dumpscope.catalog.bulk import add_functions, driver, last_id
from dumpscope.errors import Invalid, Unavailable
from dumpscope.storage.confinement import Place

_NETWORK_FILESYSTEM = re.compile(
    "nfs|cifs|smb|lustre|gpfs|beegfs|ceph|gluster|afs|9p|fuse|panfs|weka|pvfs|ocfs|gfs|dpc"
)
_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN)
_DAMAGE = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_OLDEST_SQLITE = (3, 31)


class Damaged(Unavailable):
    """The catalog's file is no longer a sound database."""


def ensure_usable_sqlite() -> None:
    way_out = "Install Dumpscope with a Python that brings its own, such as conda-forge's or uv's."
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        oldest = ".".join(map(str, _OLDEST_SQLITE))
        raise Invalid(f"This Python has SQLite {sqlite3.sqlite_version}, and {oldest} or later is needed. {way_out}")
    with closing(sqlite3.connect(":memory:")) as connection:
        try:
            connection.execute("SELECT json_array()")
        except sqlite3.OperationalError:
            raise Invalid(f"This Python's SQLite was built without its JSON functions. {way_out}") from None


def _make_private(file: Path) -> None:
    """SQLite gives the journals that it creates the catalog's own mode."""
    try:
        os.close(os.open(file, os.O_RDWR | os.O_CREAT, 0o600))
        for each in file.parent.glob(f"{file.name}*"):
            each.chmod(each.stat().st_mode & 0o700)
    except OSError as error:
        raise Invalid(
            f"Cannot write the catalog {file}: {error.strerror}. Make it writable, or pass another --state."
        ) from None


def network_filesystem(path: Path) -> str | None:
    """The type of the filesystem under `path`, if it is one that several hosts share."""
    resolved = path.resolve()
    mounts = [mount for mount in psutil.disk_partitions(all=True) if resolved.is_relative_to(mount.mountpoint)]
    kinds = [mount.fstype for mount in sorted(mounts, key=lambda mount: len(PurePath(mount.mountpoint).parts))]
    return kinds[-1] if kinds and _NETWORK_FILESYSTEM.match(kinds[-1]) else None


class Catalog:
    """The open SQLite file, migrated to the current format."""

    def __init__(self, file: Path, place_at: Callable[[str], Place] = lambda path: Place((), path)) -> None:
        """`place_at` gives a dump's directory the roots within which its blocks may be read in place."""
        _make_private(file)
        self.file = file
        self.damage: Damaged | None = None
        """Set once any statement has met a damaged page."""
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
            execution_options={"place_at": place_at},
        )
        self._write_lock = Lock()
        self.seq = 0
        """The newest committed event."""
        event.listen(self._engine, "connect", add_functions)
        event.listen(self._engine, "handle_error", self._explain)
        with ExitStack() as undo:
            undo.callback(self._engine.dispose)
            self._writer = undo.enter_context(self._engine.connect())
            self._migrate()
            undo.pop_all()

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
            with self._writer.begin():
                self._writer.exec_driver_sql("BEGIN IMMEDIATE")
                yield self._writer
                seq = last_id(self._writer, schema.events) if self._writer.info.pop("events", False) else self.seq
            grew, self.seq = seq > self.seq, seq
        if grew:
            for listener in self.on_events:
                listener()

    def compact(self) -> None:
        """Gives the space of deleted rows back to the filesystem, if that is over half of the file."""
        with self._write_lock, self._writer.begin():
            free, pages = (self._writer.scalar(text(f"PRAGMA {name}_count")) for name in ("freelist", "page"))
            if 2 * free > pages:
                self._writer.exec_driver_sql("VACUUM")

    def close(self) -> None:
        with self._write_lock:
            self._writer.close()
            self._engine.dispose()

    def _explain(self, context: ExceptionContext) -> None:
        """Words the failures that are the file's or the disk's, and not the statement's."""
        error = context.original_exception
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code in _DAMAGE:
            advice = "Restore it from a backup, or pass another --state."
            self.damage = Damaged(f"The catalog {self.file} is damaged ({error}). {advice}")
            raise self.damage
        if code == sqlite3.SQLITE_READONLY:
            raise Unavailable(f"The catalog {self.file} is read-only. Make it writable, and restart the server.")
        if code in _DISK_FAULTS:
            raise Unavailable(
                f"The catalog cannot be written ({error}): its disk is full or failing. "
                f"Free space in {self.file.parent} and try again."
            )

    def _migrate(self) -> None:
        config = Config()
        config.set_main_option("script_location", str(files("dumpscope.migrations")).replace("%", "%%"))
        known = [script.revision for script in ScriptDirectory.from_config(config).walk_revisions()]
        with self.reading() as connection:
            found = MigrationContext.configure(connection).get_current_revision()
        if found and found not in known:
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

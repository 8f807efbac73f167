"""The catalog that commands cache between runs. It only saves work, so no fault in it may stop a command."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from dumpscope.catalog import dumps, retention, state_directory
from dumpscope.catalog.database import Catalog, Damaged
from dumpscope.cli.status import RunAgain
from dumpscope.cli.terminal import warn
from dumpscope.client.embedded_server import embedded
from dumpscope.errors import DumpscopeError
from dumpscope.server import Server
from dumpscope.settings import Settings

# Narrowing a registration forgets what was read of the rest, so parts of dumps have a catalog of their own.
_FOLDERS = {False: "whole", True: "parts"}


@contextmanager
def cached_server(settings: Settings, for_parts: bool) -> Iterator[Server]:
    """Runs a server on the cached catalog. If that turns out to be damaged, removes it and raises `RunAgain`."""
    folder = user_cache_path("dumpscope") / _FOLDERS[for_parts]
    with ExitStack() as parts:
        try:
            server = parts.enter_context(embedded(settings, folder))
        except DumpscopeError as error:
            # Start before warning: a failure that is not the cache's recurs here, and is then the only message.
            server = parts.enter_context(embedded(settings))
            warn(_handle_unusable(folder, error))
            yield server
            return
        try:
            yield server
        except DumpscopeError:
            if not server.catalog.damage:
                raise
            parts.close()
            warn(_handle_unusable(folder, server.catalog.damage))
            raise RunAgain from None
        with suppress(DumpscopeError):  # the answer has been given
            _prune(server.catalog)
    if server.catalog.damage:
        warn(_handle_unusable(folder, server.catalog.damage))
    _enforce_limit(folder, settings.max_cache_mb)


def _handle_unusable(folder: Path, error: DumpscopeError) -> str:
    """Removes the cache if it is damaged. Returns a warning that explains why the cache is not used."""
    if isinstance(error, Damaged) and _remove(folder):
        return f"The cache in {folder} was damaged, so it was emptied."
    if isinstance(error, state_directory.StateInUse):
        return f"Another command is using the cache in {folder}, so this one reads the dump afresh."
    return f"The cache is not used; delete {folder} to start a new one. {error.detail.partition('. ')[0]}."


def _prune(catalog: Catalog) -> None:
    """Drops the history, and the dumps that no longer exist. What saves reading is kept."""
    with catalog.writing() as connection:
        for dump in dumps.registered(connection):
            if not os.path.exists(dump.path):
                dumps.change(connection, dump.id, deleted=True)
        retention.drop_history(connection)
    catalog.compact()


def _enforce_limit(used: Path, most_mb: int) -> None:
    """Empties catalogs until the cache fits, starting with the one that this command did not use."""
    folders = sorted((used.with_name(name) for name in _FOLDERS.values()), key=lambda folder: folder == used)
    for folder in folders:
        with suppress(OSError):  # another command is changing it
            size = sum(file.stat().st_size for each in folders for file in _catalog_files(each))
            if size > most_mb * 10**6 and _catalog_files(folder) and _remove(folder):
                warn(f"The cache in {folder} was emptied, to stay within max_cache_mb ({most_mb:,}).")


def _catalog_files(folder: Path) -> list[Path]:
    return list(folder.glob(f"{state_directory.CATALOG_FILE}*"))


def _remove(folder: Path) -> bool:
    with suppress(DumpscopeError, OSError), state_directory.claimed(folder):
        for file in _catalog_files(folder):
            file.unlink()
        return True
    return False

"""Registers dumps: those that clients name, and those found under the roots."""

import logging
import os
from pathlib import Path

from sqlalchemy import Connection

from dumpscope.catalog import dumps, opt_outs
from dumpscope.catalog.database import Catalog
from dumpscope.catalog.selection import ensure_usable
from dumpscope.errors import Invalid
from dumpscope.following.follower import Follower
from dumpscope.formats import detection
from dumpscope.jobs.context import place_at
from dumpscope.jobs.runner import Runner
from dumpscope.model.dumps import Dump, DumpOptions, NewDump
from dumpscope.model.jobs import IndexRequest
from dumpscope.settings import Settings
from dumpscope.storage.files import printable
from dumpscope.tensors.dtypes import EXTENDED

_OPAQUE_TYPES = [*EXTENDED, "float16", "int8", "uint8", "int16", "uint16"]


class Registrar:
    def __init__(self, catalog: Catalog, settings: Settings, runner: Runner, follower: Follower) -> None:
        self._catalog = catalog
        self._settings = settings
        self._runner = runner
        self._follower = follower
        self._discovered: set[str] = set()

    def register(self, new: NewDump) -> tuple[Dump, bool]:
        """Indexes a known dump again. Also says whether the dump is new."""
        path, layout = self._locate(new)
        with self._catalog.writing() as connection:
            self._runner.ensure_room(connection)
            opt_outs.set_to(connection, path, "forgotten", False)
            dump, created = self._add(connection, path, layout, new)
        return self._followed(dump), created

    def change(self, dump: int, options: DumpOptions) -> Dump:
        with self._catalog.writing() as connection:
            before = dumps.get(connection, dump)
            self._apply(connection, dump, options)
            after = dumps.get(connection, dump)
            if (before.select, before.opaque_dtype) != (after.select, after.opaque_dtype):
                self._runner.ensure_room(connection)
                self._runner.submit(connection, "index", dump, IndexRequest())
            changed = dumps.announce(connection, dump)
        return self._followed(changed)

    def discover(self) -> None:
        """Registers each dump under the roots once, and leaves it forgotten or unfollowed if a client chose that."""
        self._drop_outdated_opt_outs()
        for root in self._settings.roots:
            for path in detection.discover(place_at(self._settings, str(root))):
                if path in self._discovered:
                    continue
                self._discovered.add(path)
                if printable(path) != path:
                    logging.getLogger("dumpscope").warning("%s is not served: rename it in UTF-8.", printable(path))
                    continue
                with self._catalog.writing() as connection:
                    if path in opt_outs.paths(connection, "forgotten"):
                        continue
                    follows = self._settings.follow and path not in opt_outs.paths(connection, "unfollowed")
                    options = NewDump(path=path, follow=True) if follows else NewDump(path=path)
                    dump, _ = self._add(connection, path, None, options)
                self._followed(dump)

    def _drop_outdated_opt_outs(self) -> None:
        """A forgotten directory that was removed may get a new run. One on a missing mount was not removed."""
        with self._catalog.reading() as connection:
            forgotten = opt_outs.paths(connection, "forgotten")
        if gone := [path for path in forgotten if not os.path.lexists(path) and os.path.isdir(os.path.dirname(path))]:
            with self._catalog.writing() as connection:
                opt_outs.drop(connection, gone)
            self._discovered.difference_update(gone)

    def _followed(self, dump: Dump) -> Dump:
        if dump.follow:
            self._follower.follow(dump.id)
        return dump

    def _locate(self, new: NewDump) -> tuple[str, str | None]:
        candidates = [os.path.join(root, new.path) for root in self._settings.roots] or [new.path]
        asked = next((path for path in candidates if os.path.lexists(path)), candidates[0])
        try:
            path, layout = detection.locate(place_at(self._settings, asked))
        except detection.NoFormat:
            with self._catalog.reading() as connection:
                known = dumps.at(connection, printable(os.path.realpath(asked)))
            if not (new.follow or (known and known.follow)):
                raise
            return os.path.realpath(asked), None
        if printable(path) != path:
            raise Invalid(f"The name of {printable(path)} is not UTF-8. Rename it.")
        return path, layout.name

    def _add(self, connection: Connection, path: str, layout: str | None, new: NewDump) -> tuple[Dump, bool]:
        known = dumps.at(connection, path)
        dump = known.id if known else dumps.add(connection, path, Path(path).name or path)
        if layout:
            dumps.change(connection, dump, format=layout)
        self._apply(connection, dump, new)
        request = IndexRequest(**new.model_dump(include={"on_error", "lazy"}, exclude_defaults=True))
        self._runner.submit(connection, "index", dump, request)
        return dumps.announce(connection, dump), known is None

    def _apply(self, connection: Connection, dump: int, options: DumpOptions) -> None:
        if options.opaque_dtype not in (None, *_OPAQUE_TYPES):
            raise Invalid(f"opaque_dtype cannot be {options.opaque_dtype!r}. Use one of: {', '.join(_OPAQUE_TYPES)}.")
        ensure_usable(options.select, self._settings)
        if "follow" in options.model_fields_set:
            opt_outs.set_to(connection, dumps.get(connection, dump).path, "unfollowed", not options.follow)
        given = {name: getattr(options, name) for name in options.model_fields_set & DumpOptions.model_fields.keys()}
        dumps.change(connection, dump, **{name: value for name, value in given.items() if value or name != "name"})

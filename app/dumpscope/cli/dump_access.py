"""Reaching the dumps that a command names: on a running server, or through one started for this command."""

import logging
import os
import signal
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from pydantic import ValidationError

from dumpscope.cli.options import Common
from dumpscope.cli.terminal import warn
from dumpscope.client import Client, Dump, Job, Sync
from dumpscope.errors import DumpscopeError, Invalid
from dumpscope.model.documents import describe, suggestion
from dumpscope.model.dumps import Problem
from dumpscope.model.select import Select
from dumpscope.settings import Settings

if TYPE_CHECKING:
    from dumpscope.cli.partial_indexing import Reach


class Access(NamedTuple):
    client: Client
    dumps: list[Dump[Sync]]
    select: Select
    job_options: dict[str, Any]
    settings: Settings
    local: bool

    @property
    def dump(self) -> Dump[Sync]:
        return self.dumps[0]

    @property
    def filters(self) -> dict[str, Any]:
        return {"iteration": self.select.iterations, "rank": self.select.ranks, "node": self.select.node}

    def problems(self) -> Iterator[Problem]:
        covers = self.select.covers()
        return (problem for problem in self.dump.problems() if covers(problem.iteration, problem.rank))


def settings_of(common: Common) -> Settings:
    flags = {"on_error": common.on_error, "source_map": common.source_map or None, "workers": common.workers}
    if common.server and (common.source_map or common.workers is not None):
        raise Invalid("--source-map and --workers are the server's to set. Give them to `dumpscope serve`.")
    return Settings.load(common.config, flags)


def selection_of(common: Common) -> Select:
    try:
        return Select.model_validate({"iterations": common.iterations, "ranks": common.ranks, "node": common.nodes})
    except ValidationError as error:
        raise Invalid(f"--{describe(error.errors())}") from None


def remote_client(address: str, settings: Settings, token: str | None = None) -> Client:
    """The flag's token comes first, then a sign-in link's, then that of the settings."""
    if not token and settings.token and "#token=" not in address:
        token = settings.token.get_secret_value()
    return Client(address, token)


@contextmanager
def opened(
    common: Common,
    *names: str,
    reach: "Reach | None" = None,
    narrow: bool = True,
    follow: bool = False,
    lazy: bool = False,
) -> Iterator[Access]:
    """`reach` is what the answer looks at beyond the selection. Without `narrow`, whole dumps are indexed.

    `lazy` is for a command whose job indexes the iterations as it comes to them.
    """
    lazy = lazy and not common.nodes  # a node's name is checked before the job starts
    settings, select = settings_of(common), selection_of(common)
    # The server's own setting holds unless this user made a choice.
    on_error = settings.on_error if "on_error" in settings.model_fields_set else None
    with ExitStack() as parts:
        parts.enter_context(_ending_on_sigterm())
        if common.server:
            client = parts.enter_context(remote_client(common.server, settings, common.token))
            dumps = [_remote_dump(client, name, common, follow, lazy, parts) for name in names]
        else:
            from dumpscope.cli.cache import cached_server
            from dumpscope.cli.partial_indexing import Reach, part_to_index
            from dumpscope.client.embedded_server import embedded

            paths = [_existing(name) for name in names]
            wanted = [part_to_index(path, select, reach or Reach()) if narrow else None for path in paths]
            parts.enter_context(_without_server_warnings())
            server = embedded(settings) if follow else cached_server(settings, for_parts=any(wanted))
            client = parts.enter_context(Client(parts.enter_context(server)))
            dumps = [
                client.open(
                    path, select=part, follow=follow, opaque_dtype=common.opaque_dtype, on_error="report", lazy=lazy
                )
                for path, part in zip(paths, wanted, strict=True)
            ]
        for selector in () if follow else common.nodes or ():
            dumps[0].ensure_node(selector)
        yield Access(client, dumps, select, dict(select) | {"on_error": on_error}, settings, local=not common.server)


def finished(job: Job[Sync]) -> Job[Sync]:
    """A job that nobody waits for any more is not left running on a server."""
    try:
        return job.wait()
    except KeyboardInterrupt:
        with suppress(DumpscopeError):
            job.cancel()
        raise


@contextmanager
def _ending_on_sigterm() -> Iterator[None]:
    """A scheduler's SIGTERM cleans up as Ctrl-C does."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


@contextmanager
def _without_server_warnings() -> Iterator[None]:
    """They are meant for an operator, and a failed job would be reported twice."""
    log = logging.getLogger("dumpscope")
    before = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(before)


def _existing(name: str) -> Path:
    path = Path(os.path.expanduser(name))
    if name and os.path.exists(path):
        return path
    siblings = []
    with suppress(OSError):
        siblings = [str(each) for each in path.parent.iterdir() if each.is_dir() or each.suffix == path.suffix]
    raise Invalid(f"There is no directory or file {name!r}.{suggestion(name, siblings) or ' Check the path.'}")


def _known(dumps: Sequence[Dump[Sync]], name: str) -> Dump[Sync] | None:
    name = name.rstrip("/")
    for spelling in "path", "name", "id":
        found = [dump for dump in dumps if str(getattr(dump, spelling)) == name]
        if len(found) > 1:
            raise Invalid(f"Several dumps are called {name}: {', '.join(dump.path for dump in found)}. Give a path.")
        if found:
            return found[0]
    return None


def _remote_dump(client: Client, name: str, common: Common, follow: bool, lazy: bool, parts: ExitStack) -> Dump[Sync]:
    """Somebody else may rely on a registration, so one that exists stays as it is."""
    known = client.dumps().all()
    dump = _known(known, name)
    if dump and lazy and client.job(dump.job).state in ("queued", "running") and not common.opaque_dtype:
        return _warned_if_partial(dump)  # the command's job works beside that index job, and may end first
    if dump and (dump.follow or not client.access().write):
        client.job(dump.job).wait()
    elif dump:
        dump.index(on_error="report", lazy=lazy).wait()
    else:
        dump = _registered(client, name, known, follow, lazy)
        if all(each.id != dump.id for each in known):
            if follow:
                parts.callback(dump.change(follow=True).change, follow=False)
            if common.opaque_dtype:
                client.job(dump.change(opaque_dtype=common.opaque_dtype).job).wait()
    dump.refresh()
    if lazy and client.access().write:
        parts.callback(_index_the_rest, dump)
    if common.opaque_dtype not in (None, dump.opaque_dtype):
        raise Invalid(f"The server has {dump.name} with opaque_dtype {dump.opaque_dtype}. Change it there.")
    return _warned_if_partial(dump)


def _warned_if_partial(dump: Dump[Sync]) -> Dump[Sync]:
    if dump.select and (part := dump.select.model_dump(exclude_none=True)):
        words = " and ".join(f"{name} {value}" for name, value in part.items())
        warn(f"Warning: the server indexes only {words} of {dump.name}, so the answer covers only that part.")
    return dump


def _index_the_rest(dump: Dump[Sync]) -> None:
    """A server's other users expect the whole dump. The command does not wait for that."""
    with suppress(DumpscopeError):
        if not dump.refresh().indexed:
            dump.index(on_error="report")


def _registered(client: Client, path: str, known: Sequence[Dump[Sync]], may_be_empty: bool, lazy: bool) -> Dump[Sync]:
    """Without options first, since the path may be another spelling of a known dump's."""
    try:
        return client.open(path, on_error="report", lazy=lazy)
    except Invalid as error:
        if may_be_empty:
            return client.open(path, on_error="report", follow=True)
        raise Invalid(error.detail + suggestion(path, [dump.name for dump in known])) from None

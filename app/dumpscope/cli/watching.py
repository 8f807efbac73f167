"""`watch`."""

import time
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from itertools import takewhile

from dumpscope.analysis import conditions, names
from dumpscope.cli.access import Access, opened
from dumpscope.cli.check_report import print_hit
from dumpscope.cli.conclusion import judged_any
from dumpscope.cli.options import Common
from dumpscope.cli.status import Status, verdict
from dumpscope.cli.terminal import as_json, say, warn
from dumpscope.cli.wording import counted, unusable
from dumpscope.client import Dump, Hit, Job, Sync, Watchpoint
from dumpscope.client.tensors import iteration_name
from dumpscope.errors import DumpscopeError, NotFound
from dumpscope.model.jobs import UNFINISHED
from dumpscope.model.select import Select, listed
from dumpscope.model.watchpoints import NewWatchpoint, Target

# Long enough for a server to restart. After that, silence would pass for a healthy run.
_PATIENCE_SECONDS = 300
_POLL_SECONDS = 1
_POLLING_SHARE = 0.2


def watch(common: Common, dump: str, wanted: Sequence[NewWatchpoint], exit_on_hit: bool) -> Status:
    with opened(common, dump, narrow=False, follow=True) as access, ExitStack() as parts:
        watcher, seen = _Watcher(access), set[int]()
        with suppress(KeyboardInterrupt):
            for definition in wanted:
                watcher.ids.append(parts.enter_context(_added(access, definition)))
            warn(f"Watching {access.dump.path}. Ctrl-C ends it.")
            for hit in parts.enter_context(closing(watcher.hits())):
                if hit.id in seen or not _selected(hit, access.select):
                    continue
                seen.add(hit.id)
                if common.as_json:
                    say(as_json(hit))
                else:
                    print_hit(access.client, hit, f"{iteration_name(hit.tensor.iteration)}, rank {hit.tensor.rank}  ")
                if exit_on_hit:
                    return Status.FOUND
        unreadable = access.dump.refresh().counts.problems
        warn(
            f"{counted(len(seen), 'hit')}, {counted(unreadable, 'unusable file')}."
            + " Nothing was decided." * (not watcher.decided)
        )
        return verdict(bool(seen), watcher.decided, unreadable)


@contextmanager
def _added(access: Access, definition: NewWatchpoint) -> Iterator[int]:
    """Following has no selection, so the targets take over what they can of it, and less is read."""
    given = {"node": access.select.node, "ranks": access.select.ranks}
    if any(given.values()):
        whole = [Target(role=conditions.find(definition.condition).default_role)]
        targets = [
            target.model_copy(update={name: value for name, value in given.items() if getattr(target, name) is None})
            for target in (whole if definition.targets is None else definition.targets)
        ]
        definition = definition.model_copy(update={"targets": targets})
    watchpoint = access.dump.add_watchpoint(**dict(definition.model_copy(update={"enabled": access.dump.follow})))
    try:
        yield watchpoint.id
    finally:
        with suppress(DumpscopeError):
            watchpoint.delete()


def _selected(hit: Hit[Sync], select: Select) -> bool:
    selectors, tensor = listed(select.node), hit.tensor
    in_steps = select.covers()(tensor.iteration, tensor.rank)
    return in_steps and (selectors is None or bool(names.matching([tensor.node], selectors)))


class _Watcher:
    def __init__(self, access: Access) -> None:
        self.ids: list[int] = []
        self.decided = False
        self._access = access
        self._dump = access.dump
        self._start = access.client.events().after
        self._last_index = access.dump.job
        self._reported: set[tuple[str, str]] = set()

    def hits(self) -> Generator[Hit[Sync], None, None]:
        """For ever. A hit can come more than once."""
        if self._dump.counts.tensors:
            for selector in listed(self._access.select.node) or ():
                try:
                    self._dump.ensure_node(selector)
                except NotFound as error:
                    warn(f"Warning: so far, {error}")
        yield from self._checked()
        if self._dump.follow:
            yield from self._followed()
        yield from self._polled()

    def _checked(self) -> Iterator[Hit[Sync]]:
        job = self._dump.check(self.ids, **self._access.job_options)
        try:
            for event in self._access.client.events(job.seq, job=job.id, patience=_PATIENCE_SECONDS):
                if isinstance(event.data, Hit):
                    yield event.data
                elif isinstance(event.data, Job) and event.data.state not in UNFINISHED:
                    return self._note(event.data.wait())
        finally:
            with suppress(DumpscopeError):
                job.cancel()

    def _followed(self) -> Iterator[Hit[Sync]]:
        """Until somebody tells the server to stop following."""
        for event in self._access.client.events(self._start, dump=self._dump.id, patience=_PATIENCE_SECONDS):
            data = event.data
            if isinstance(data, Hit) and data.watchpoint in self.ids:
                yield data
            elif isinstance(data, Job) and data.following and data.state not in UNFINISHED:
                self._note(data)
            elif isinstance(data, Watchpoint) and data.id in self.ids and (data.deleted or not data.enabled):
                raise NotFound(f"Somebody switched off the watchpoint {data.name!r}. Start again.")
            elif isinstance(data, Dump) and (data.deleted or not data.follow):
                yield from self._checked()
                return

    def _polled(self) -> Iterator[Hit[Sync]]:
        """For a dump that the server does not follow, and whose registration is not ours to change."""
        while True:
            started = time.monotonic()
            own = self._dump.index(on_error="report").wait(progress=False)
            # Another client's indexing may have taken the news, so all index jobs since the last look count.
            jobs = self._access.client.jobs(dump=self._dump.id, kind="index", order="newest")
            results = [job.result for job in takewhile(lambda job: job.id > self._last_index, jobs)]
            self._last_index = own.id
            if any(result is None or result["added"] or result["changed"] for result in results):
                yield from self._checked()
            time.sleep(max(_POLL_SECONDS, (time.monotonic() - started) / _POLLING_SHARE))

    def _note(self, job: Job[Sync]) -> None:
        self.decided |= job.kind == "check" and judged_any(job.coverage)
        if job.error:
            warn(f"Warning: the {job.kind} failed, and will be tried again: {job.error}")
        for problem in self._access.problems() if job.coverage.unreadable else ():
            if (problem.file, problem.reason) not in self._reported:
                self._reported.add((problem.file, problem.reason))
                warn(f"Warning: {unusable(problem)}")

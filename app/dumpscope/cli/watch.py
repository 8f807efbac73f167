"""The `watch` command: follows a run that is still writing, and prints each hit and the diagnosis."""

import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from dumpscope.catalog import name_patterns
from dumpscope.checks import conditions
from dumpscope.cli import diagnosis_report
from dumpscope.cli.check_report import print_hit
from dumpscope.cli.conclusion import conclude
from dumpscope.cli.dump_access import Access, opened
from dumpscope.cli.hit_stream import Watcher
from dumpscope.cli.options import Common
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import as_json, draw, say, warn
from dumpscope.cli.wording import covered
from dumpscope.client import Hit, Job, Sync
from dumpscope.client.tensors import iteration_name
from dumpscope.errors import DumpscopeError
from dumpscope.model.select import Select, listed
from dumpscope.model.tensors import Tensor
from dumpscope.model.watchpoints import NewWatchpoint, Target
from dumpscope.model.wording import counted


def watch(
    common: Common, dump: str, wanted: Sequence[NewWatchpoint], new_since: float | None, pid: int | None
) -> Status:
    """With `new_since`, it ends at the first hit on a file that was written after that time."""
    with opened(common, dump, narrow=False, follow=True) as access, ExitStack() as parts:
        watcher, report = Watcher(access, pid), _Report(access, common.as_json, new_since)
        with suppress(KeyboardInterrupt):
            for definition in wanted:
                watcher.ids.append(parts.enter_context(_temporary_watchpoint(access, definition)))
            warn(f"Watching {access.dump.path}. Ctrl-C ends it.")
            report.print_all(watcher.present_hits(), may_be_old=True)
            if not report.is_over:
                report.print_all(watcher.news())
        if watcher.check and not report.hits:
            warn("No hit so far. Checking once more; Ctrl-C skips that.")
            report.print_all(watcher.last_hits())
        if watcher.check or report.hits:
            with suppress(KeyboardInterrupt, DumpscopeError):  # the hits decide the status
                report.print_diagnosis(watcher.diagnosis())
        if report.hits:
            warn(f"{counted(report.hits, 'hit')}.")
            return Status.FOUND
        if not watcher.check:
            warn("Incomplete: the command was ended before its first check finished.")
            return Status.ERROR
        warn(f"No {'new ' if report.old_hits else ''}hits. Coverage: {covered(watcher.check.coverage)}.")
        return conclude(_without_hits(watcher.check) if report.old_hits else watcher.check)


def _without_hits(check: Job[Sync]) -> Job[Sync]:
    """The verdict that its gaps alone give."""
    gaps = check.reasons[1:] if check.verdict == "fault" else check.reasons
    return check.model_copy(update={"verdict": "incomplete" if gaps else "clean", "reasons": gaps})


class _Report:
    """Prints each hit and each fault of a diagnosis once."""

    def __init__(self, access: Access, as_json: bool, new_since: float | None) -> None:
        self.hits = self.old_hits = 0
        self._access = access
        self._as_json = as_json
        self._new_since = new_since
        self._seen: set[int] = set()
        self._faults: set[object] = set()

    @property
    def is_over(self) -> bool:
        return self._new_since is not None and self.hits > 0

    def print_all(self, news: Generator[Hit[Sync] | Job[Sync], None, None], may_be_old: bool = False) -> None:
        with closing(news):
            for each in news:
                if isinstance(each, Job):
                    self.print_diagnosis(each)
                elif each.id not in self._seen and _selected(each, self._access.select):
                    self._print_hit(each, self._is_old(each, may_be_old))
                if self.is_over:
                    return

    def print_diagnosis(self, job: Job[Sync]) -> None:
        found = job.diagnosis
        if found.origin and self.old_hits and self._written_before(found.origin.tensor):
            return  # it is the last run's, in a step that this one has yet to replace
        faults: set[object] = {each.kind for each in found.findings}
        faults |= {(found.origin.node, found.origin.iteration, found.origin.rank)} if found.origin else set()
        if faults - self._faults:
            self._faults |= faults
            if self._as_json:  # whose output is only hits
                warn(*job.reasons)
            else:
                say("")
                draw(diagnosis_report.render(found, job.coverage))

    def _print_hit(self, hit: Hit[Sync], is_old: bool) -> None:
        self._seen.add(hit.id)
        if is_old and not self.old_hits:
            warn("The dump had hits before this command began. --exit-on-hit waits for a new one.")
        self.old_hits, self.hits = self.old_hits + is_old, self.hits + (not is_old)
        if self._as_json:
            say(as_json(hit))
        else:
            print_hit(self._access.client, hit, f"{iteration_name(hit.tensor.iteration)}, rank {hit.tensor.rank}  ")

    def _is_old(self, hit: Hit[Sync], is_of_first_check: bool) -> bool:
        """A new run replaces the old one's files step by step, so a hit on those can come at any time."""
        if self._new_since is None:
            return False
        if (before := self._written_before(hit.tensor)) is None:  # only the server can see the file
            return is_of_first_check
        return before or (bool(self.old_hits or is_of_first_check) and not self._still_holds(hit))

    def _written_before(self, tensor: Tensor) -> bool | None:
        try:
            return os.stat(os.path.join(self._access.dump.path, tensor.file)).st_ctime < (self._new_since or 0)
        except OSError:
            return None

    def _still_holds(self, hit: Hit[Sync]) -> bool:
        """Its file may have been replaced since it was read."""
        step = hit.tensor.iteration, hit.tensor.rank
        job = self._access.dump.check([hit.watchpoint], iterations=step[0], ranks=step[1])
        return any(self._written_before(each.tensor) is False for each in job.hits())


@contextmanager
def _temporary_watchpoint(access: Access, definition: NewWatchpoint) -> Iterator[int]:
    """Adds a watchpoint for as long as the command runs.

    Following takes no selection, so the selected nodes and ranks go into the targets, and less is read.
    """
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
    return in_steps and (selectors is None or bool(name_patterns.matching([tensor.node], selectors)))

"""The `watch` command: follows a run that is still writing, and prints each hit."""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress

from dumpscope.catalog import name_patterns
from dumpscope.checks import conditions
from dumpscope.cli.check_report import print_hit
from dumpscope.cli.conclusion import conclude
from dumpscope.cli.dump_access import Access, opened
from dumpscope.cli.hit_stream import Watcher
from dumpscope.cli.options import Common
from dumpscope.cli.status import Status
from dumpscope.cli.terminal import as_json, say, warn
from dumpscope.cli.wording import covered
from dumpscope.client import Hit, Sync
from dumpscope.client.tensors import iteration_name
from dumpscope.errors import DumpscopeError
from dumpscope.model.select import Select, listed
from dumpscope.model.watchpoints import NewWatchpoint, Target
from dumpscope.model.wording import counted


def watch(common: Common, dump: str, wanted: Sequence[NewWatchpoint], exit_on_hit: bool) -> Status:
    with opened(common, dump, narrow=False, follow=True) as access, ExitStack() as parts:
        watcher = Watcher(access)
        seen: set[int] = set()

        def report(hits: Generator[Hit[Sync], None, None]) -> None:
            for hit in parts.enter_context(closing(hits)):
                if hit.id in seen or not _selected(hit, access.select):
                    continue
                seen.add(hit.id)
                if common.as_json:
                    say(as_json(hit))
                else:
                    print_hit(access.client, hit, f"{iteration_name(hit.tensor.iteration)}, rank {hit.tensor.rank}  ")
                if exit_on_hit:
                    return

        with suppress(KeyboardInterrupt):
            for definition in wanted:
                watcher.ids.append(parts.enter_context(_temporary_watchpoint(access, definition)))
            warn(f"Watching {access.dump.path}. Ctrl-C ends it.")
            report(watcher.hits())
        if watcher.check and not seen:
            warn("No hit so far. Taking a last look; Ctrl-C skips it.")
            report(watcher.last_hits())
        if seen:
            warn(f"{counted(len(seen), 'hit')}.")
            return Status.FOUND
        if not watcher.check:
            warn("Incomplete: it ended before its first check did.")
            return Status.ERROR
        warn(f"No hits. Coverage: {covered(watcher.check.coverage)}.")
        return conclude(watcher.check)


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

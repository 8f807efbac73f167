"""A job's progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from dumpscope.model.jobs import Job

Observer = Callable[[Job], None]

_DOING = {"index": "Indexing", "check": "Checking", "diagnose": "Diagnosing", "compare": "Comparing"}


@contextmanager
def observing(progress: bool | Observer | None) -> Iterator[Observer]:
    """A bar appears only once it is told of the job, so a quick one leaves the screen alone."""
    if callable(progress):
        yield progress
        return
    wanted = sys.stderr.isatty() if progress is None else progress
    with ExitStack() as screen:
        bar = None

        def show(job: Job) -> None:
            from rich import progress as bars
            from rich.console import Console

            nonlocal bar
            if bar is None:
                columns = "{task.description}", bars.BarColumn(), bars.MofNCompleteColumn(), bars.TimeRemainingColumn()
                console = Console(stderr=True)
                bar = screen.enter_context(
                    bars.Progress(*columns, console=console, transient=True, redirect_stdout=False)
                )
                bar.add_task(_DOING[job.kind], total=None)
            bar.update(bar.task_ids[0], completed=job.progress.done, total=job.progress.total or None)

        yield show if wanted else lambda job: None

"""A job's progress bar."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import timedelta

from dumpscope.model.jobs import Job
from dumpscope.model.wording import counted

Observer = Callable[[Job], None]

_DOING = {
    "index": "Indexing",
    "check": "Checking",
    "diagnose": "Diagnosing",
    "compare": "Comparing",
    "summarise": "Summarising",
}


def _steps_and_time(job: Job) -> str:
    """Such as "3 of 800 steps, 0:06:40 left"."""
    parts = [f"{job.steps.done:,} of {counted(job.steps.total, 'step')}"] if job.steps else []
    if job.seconds_left is not None:
        parts.append(f"{timedelta(seconds=round(job.seconds_left))} left")
    return ", ".join(parts)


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
                columns = "{task.description}", bars.BarColumn(), "{task.fields[steps]}"
                console = Console(stderr=True)
                bar = screen.enter_context(
                    bars.Progress(*columns, console=console, transient=True, redirect_stdout=False)
                )
                bar.add_task(_DOING[job.kind], total=None, steps="")
            done, total = job.progress.done, job.progress.total or None
            bar.update(bar.task_ids[0], completed=done, total=total, steps=_steps_and_time(job))

        yield show if wanted else lambda job: None

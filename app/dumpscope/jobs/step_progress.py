"""Estimates a job's total of tensors while some of its steps are not yet indexed."""

from collections.abc import Collection

from dumpscope.jobs.context import JobContext


def estimate_totals(context: JobContext, sizes: Collection[int | None]) -> None:
    """Takes the tensors of each step that the job covers. A step of unknown size counts as the mean of the others."""
    known = [size for size in sizes if size is not None]
    context.steps.total = len(sizes)
    context.progress.total = sum(known) * len(sizes) // len(known) if known else 0

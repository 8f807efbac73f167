"""The compare job."""

from dumpscope.jobs.run import Run
from dumpscope.model.base import Record


def compare(run: Run) -> Record:
    raise NotImplementedError

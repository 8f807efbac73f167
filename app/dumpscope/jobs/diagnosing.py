"""The diagnose job."""

from dumpscope.jobs.run import Run
from dumpscope.model.base import Record


def diagnose(run: Run) -> Record:
    raise NotImplementedError

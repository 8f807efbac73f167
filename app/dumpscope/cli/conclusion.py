"""Turns a finished job's verdict into the command's exit status."""

from dumpscope.cli.status import Status
from dumpscope.cli.terminal import warn
from dumpscope.model.jobs import Job


def conclude(job: Job) -> Status:
    """A fault is in the command's report, so only the reasons for `incomplete` are printed."""
    if job.verdict == "clean":
        return Status.CLEAN
    if job.verdict == "fault":
        return Status.FOUND
    reasons = job.reasons or ["The server gave no verdict. Upgrade it to this version of Dumpscope."]
    warn(*(f"Incomplete: {reason}" for reason in reasons))
    return Status.ERROR

"""Tells which of a diagnosis's answers must wait, because the run has yet to write what decides them."""

import time

from dumpscope.catalog.dumps import Registration
from dumpscope.diagnosis.expected_non_finite import may_be_mask
from dumpscope.diagnosis.faults import Fault
from dumpscope.diagnosis.recurrence import FIRST_ITERATIONS
from dumpscope.diagnosis.step_analysis import StepAnalyser
from dumpscope.formats.recording import Recording, ranks
from dumpscope.jobs.context import JobContext
from dumpscope.settings import Settings

# A rank that is this many iterations behind is no longer waited for.
_PATIENCE = 8
_LEAST_QUIET_SECONDS = 2


def quiet_periods(dump: Registration, settings: Settings) -> int:
    """For how long the dump has not changed, in periods of a few polls."""
    seconds = time.time() - (dump.settles - settings.settle_seconds)
    return max(int(seconds / max(_LEAST_QUIET_SECONDS, 3 * settings.poll_seconds)), 0)


def is_growing(context: JobContext, dump: Registration) -> bool:
    """A recording says when its run has ended."""
    return dump.is_growing and not (dump.format == Recording.name and context.call(dump, ranks.have_ended))


class GrowingDump:
    """The state of a run's writing, as one diagnosis finds it."""

    def __init__(self, context: JobContext, dump: Registration, analyser: StepAnalyser) -> None:
        self._analyser = analyser
        self._is_quiet = quiet_periods(dump, context.settings) > 0
        self._steps_appear_whole = dump.format == Recording.name

    @property
    def last_whole_iteration(self) -> int:
        """The last that every live rank has finished writing."""
        latest = {rank: iteration for iteration, rank in sorted(self._analyser.sizes)}
        oldest_live = min(self._analyser.iterations[-_PATIENCE:], default=0)
        slowest = min((each for each in latest.values() if each >= oldest_live), default=0)
        return slowest if self._steps_appear_whole or self._is_quiet else slowest - 1

    def may_overturn(self, fault: Fault, iteration: int) -> bool:
        """Whether files to come may excuse the fault, or show that it began on another rank."""
        analyser, step = self._analyser, fault.step
        if iteration > self.last_whole_iteration and not self._is_quiet:
            return True
        if len(analyser.iterations) <= FIRST_ITERATIONS and all(map(step.may_recur, step.roots)):
            return True
        if analyser.iterations[-1:] != [iteration]:
            return False
        skip = analyser.skip(iteration) if step.may_have_overflowed else None
        is_unused_mask = may_be_mask(fault.trace) and step.awaits_readers(fault.trace)
        return is_unused_mask or bool(skip and skip.streak.may_be_first_skip)

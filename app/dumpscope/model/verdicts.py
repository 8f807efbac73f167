"""The verdict that every check, diagnosis and comparison ends in."""

from collections.abc import Sequence
from typing import Literal

from dumpscope.model.base import Record

#: `fault`: something was found. `incomplete`: nothing was, but something that was asked about could not be judged.
Verdict = Literal["clean", "fault", "incomplete"]


class Judged(Record):
    """The part of a job's result that gives its verdict, and the reasons for it."""

    verdict: Verdict = "incomplete"
    reasons: list[str] = []
    """What was found, and then what could not be judged. Empty when the verdict is `clean`."""

    def conclude(self, faults: Sequence[str], gaps: Sequence[str]) -> None:
        if faults:
            self.verdict = "fault"
        elif gaps:
            self.verdict = "incomplete"
        else:
            self.verdict = "clean"
        self.reasons = [*faults, *dict.fromkeys(gaps)]

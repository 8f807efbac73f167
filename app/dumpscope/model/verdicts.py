"""The one answer that every check, diagnosis and comparison ends in."""

from collections.abc import Sequence
from typing import Literal

from dumpscope.model.base import Record

#: `fault`: something was found. `incomplete`: nothing was, but something that was asked about could not be judged.
Verdict = Literal["clean", "fault", "incomplete"]


class Judged(Record):
    """A job's result."""

    verdict: Verdict = "incomplete"
    reasons: list[str] = []
    """What was found, and then what could not be judged. Empty when the verdict is `clean`."""

    def conclude(self, faults: Sequence[str], gaps: Sequence[str]) -> None:
        self.verdict = "fault" if faults else "incomplete" if gaps else "clean"
        self.reasons = [*faults, *dict.fromkeys(gaps)]

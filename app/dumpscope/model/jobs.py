"""The records of jobs: their requests, progress, coverage and results."""

from datetime import datetime
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Discriminator, Field, Tag

from dumpscope.model.base import Id, Record, Request, Text
from dumpscope.model.select import Numbers, OnError, Select
from dumpscope.model.tensors import Io, Role
from dumpscope.model.verdicts import Judged, Verdict
from dumpscope.model.watchpoints import NewWatchpoint

Word = TypeVar("Word")
_OneOrSeveral = Annotated[
    list[Word], Field(max_length=1000), BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]

JobKind = Literal["index", "check", "diagnose", "compare", "summarise"]
JobState = Literal["queued", "running", "succeeded", "failed", "cancelled"]
UNFINISHED: tuple[JobState, ...] = ("queued", "running")


class JobRequest(Request):
    select: Select | None = None
    on_error: OnError | None = None
    """Overrides the setting of that name."""

    @property
    def narrows(self) -> bool:
        return self.select is not None and self.select.narrows


class IndexRequest(Request):
    on_error: OnError | None = None
    """Overrides the setting of that name."""
    iterations: Numbers | None = None
    """Of the known folders, look only into those that can hold these iterations."""
    folders: Annotated[list[Text], Field(max_length=100_000)] | None = None
    """Look only into these known folders, relative to the dump. New and vanished ones are always noticed."""
    lazy: bool = False
    """Only notice the iterations that are new or rewritten. A check or a diagnosis indexes each as it comes to it."""


# Told apart by type, so that an error is about the one that was meant. Messages leave out a tag with a bracket.
_IdOrDefinition = Annotated[
    Annotated[Id, Tag("[id]")] | Annotated[NewWatchpoint, Tag("[definition]")],
    Discriminator(lambda given: "[definition]" if isinstance(given, dict | NewWatchpoint) else "[id]"),
]


class CheckRequest(JobRequest):
    watchpoints: Annotated[list[_IdOrDefinition], Field(max_length=100_000)] | None = None
    """Ids, and definitions that serve this check only. By default, those enabled, or else the recommended set."""


class SummariseRequest(JobRequest):
    """`role`, `io` and `op_type` narrow the selection as they do a list of tensors."""

    role: _OneOrSeveral[Role] | None = None
    io: _OneOrSeveral[Io] | None = None
    op_type: _OneOrSeveral[Text] | None = None


class Progress(Record):
    done: int = 0
    total: int = 0


class Coverage(Record):
    checked: int = 0
    statistics_only: int = 0
    """Of those checked."""
    undecided: int = 0
    """Of those checked."""
    unreadable: int = 0
    """Tensors that could not be read, and files that could not be indexed."""


class IndexResult(Record):
    added: int = 0
    changed: int = 0
    removed: int = 0
    problems: int = 0


class SummariseResult(Record):
    tensors: int = 0
    """The selected tensors that now have a summary."""
    non_finite: int = 0
    """Those of them that hold NaN or Inf."""
    gaps: list[str] = []
    """A sentence for each part of the selection that is missing or could not be read."""


class CheckResult(Judged):
    hits: int = 0
    undecided: int = 0
    """Hits with that outcome."""
    repeated_hits: int = 0
    """Further hits on recorded NaN or Inf, which were only counted, since thousands before them say the same."""
    repeated_undecided: int = 0
    """Further undecided hits on recorded statistics, which were only counted."""
    set_aside: dict[str, int] = {}
    """How many tensors with expected NaN or Inf were left out, by reason."""
    unmatched: list[int] = []
    """Watchpoints whose targets name no node of the dump."""
    inert: list[int] = []
    """Watchpoints that nothing can meet, because they have no threshold that a tensor can pass."""


class Job(Record):
    id: int
    kind: JobKind
    dump: int
    state: JobState
    following: bool
    """Started by following the dump, not by a client."""
    request: dict[str, Any]
    progress: Progress
    """In tensors, or in folders for an index job. The total is an estimate while the dump is being indexed."""
    steps: Progress | None = None
    """The same in steps, each one iteration on one rank. Null until the job has counted them."""
    seconds_left: float | None = None
    """At its pace so far, while it runs. A diagnosis ends sooner if it finds an origin."""
    coverage: Coverage
    result: dict[str, Any] | None
    """By kind: an `IndexResult`, `CheckResult`, `Diagnosis`, `Comparison` or `SummariseResult`."""
    error: str | None
    verdict: Verdict | None = None
    """Of a check, diagnosis or comparison that has ended. One that failed or was cancelled is `incomplete`."""
    reasons: list[str] = []
    version: int | None = None
    """The version of the dump that it covered. Null until it has looked at the disk, and for an index job."""
    selections: list[Select] = []
    """What narrowed it: its request's selection and the registration's. Empty if it covered the whole dump."""
    stale: bool = False
    """The dump, or a comparison's reference, has changed since."""
    seq: int
    """The event to subscribe after in order to get all of this job's."""
    created: datetime
    finished: datetime | None

"""The records of dumps: their options, counts, health and unusable files."""

from typing import Annotated, Literal

from pydantic import Field

from dumpscope.model.base import Number, Record, Request, Text
from dumpscope.model.nodes import Frame
from dumpscope.model.select import OnError, Select
from dumpscope.model.verdicts import Verdict


class DumpOptions(Request):
    """As a change, only the fields that are given take effect."""

    name: Annotated[Text, Field(min_length=1)] | None = None
    follow: bool = False
    select: Select | None = None
    opaque_dtype: Text | None = None
    """The type of `.npy` items that NumPy saved without one, such as `bfloat16`."""


class NewDump(DumpOptions):
    path: Annotated[Text, Field(min_length=1)]
    """On the server: absolute, or relative to a root."""
    on_error: OnError | None = None
    lazy: bool = False
    """Leave the iterations to be indexed by the checks and diagnoses that come to them."""


class Counts(Record):
    tensors: int
    statistics_only: int
    nodes: int
    problems: int


class OriginPlace(Record):
    """Where a diagnosis found the origin. The job's result has the rest."""

    node: str
    iteration: int | None
    rank: int
    source: Frame | None


class DumpHealth(Record):
    """The worse of the latest diagnosis and the latest recommended check of the whole dump; a current one if any."""

    verdict: Verdict | Literal["unchecked"] = "unchecked"
    job: int | None = None
    stale: bool = False
    """The verdict may no longer hold, because the dump has changed since that job."""
    findings: list[str] = Field([], exclude_if=lambda kinds: not kinds)
    """The kinds of the latest diagnosis's findings. Absent if there are none."""
    origin: OriginPlace | None = Field(None, exclude_if=lambda origin: origin is None)
    """That diagnosis's origin. Absent if there is none."""


class Dump(Record):
    id: int
    name: str
    path: str
    format: str | None
    """Null while a followed directory is still empty."""
    follow: bool
    growing: bool = False
    """It is followed, and has changed within `settle_seconds`."""
    select: Select | None
    opaque_dtype: str | None
    job: int
    """Its latest index job."""
    indexed: bool
    """Whether the last index job that ended saw the whole dump."""
    nets: list[str]
    ranks: list[int]
    graphs: list[int]
    iterations: list[int]
    counts: Counts
    pending_files: int = 0
    """In a followed dump: files that are not whole yet, and become problems if they stay so."""
    bytes: int
    version: int = 0
    """Grows when its tensors, graphs or problems change."""
    health: DumpHealth = DumpHealth()
    deleted: bool
    """True only in the event that says so."""


class Problem(Record):
    id: int
    file: str
    reason: str
    iteration: int | None
    rank: int | None
    pending: bool = False
    """In a followed dump: its writer may yet finish it."""


class Health(Record):
    """One iteration on one rank, inputs included. The later fields cover only the `summarised` tensors."""

    iteration: int | None
    rank: int
    tensors: int
    summarised: int
    non_finite: int
    """How many tensors hold NaN or Inf."""
    nan: int
    inf: int
    undecided: int
    """How many have recorded statistics that cannot tell."""
    abs_max: Number | None

"""Dumps, the files in them that could not be used, and their health."""

from typing import Annotated

from pydantic import Field

from dumpscope.model.base import Number, Record, Request, Text
from dumpscope.model.select import OnError, Select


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


class Counts(Record):
    tensors: int
    statistics_only: int
    nodes: int
    problems: int


class Dump(Record):
    id: int
    name: str
    path: str
    format: str | None
    """Null while a followed directory is still empty."""
    follow: bool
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
    bytes: int
    deleted: bool
    """True only in the event that says so."""


class Problem(Record):
    id: int
    file: str
    reason: str
    iteration: int | None
    rank: int | None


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

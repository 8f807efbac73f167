"""The keywords that narrow lists and jobs, and their conversion to query parameters and request bodies."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, TypedDict

from dumpscope.errors import Invalid
from dumpscope.model.select import OnError
from dumpscope.model.tensors import Io, Role

#: `2`, `"100-200"`, `[0, 2]` or `range(100, 201)`.
Numbers = int | str | Iterable[int | str]
Words = str | Sequence[str]
Outcomes = Literal["met", "undecided", "all"]


class StepFilters(TypedDict, total=False):
    """Narrows a list by iteration and rank."""

    iteration: Numbers | None
    rank: Numbers | None


class SlotFilters(StepFilters, total=False):
    """Narrows the tensors of a node."""

    graph: Numbers | None
    io: Io | Sequence[Io] | None
    slot: int | Words | None
    last: bool


class TensorFilters(SlotFilters, total=False):
    """Narrows the tensors of a dump."""

    net: str | None
    node: Words | None
    node_id: int | Sequence[int] | None
    op_type: Words | None
    role: Role | Sequence[Role] | None


class KindFilters(TypedDict, total=False):
    """Narrows what a summarise job reads, besides its selection."""

    role: Role | Sequence[Role] | None
    io: Io | Sequence[Io] | None
    op_type: Words | None


class StatsFilters(StepFilters, KindFilters, total=False):
    """Narrows the tensors of `Dump.stats`."""

    node: Words | None


class HitFilters(TensorFilters, total=False):
    """Narrows a list of hits."""

    outcome: Outcomes
    watchpoint: int | None
    condition: str | None


class NodeFilters(TypedDict, total=False):
    """Narrows a list of nodes."""

    search: str | None
    node: Words | None
    net: str | None
    op_type: Words | None
    file: str | None
    line: int | None
    scope: str | None


class Selection(TypedDict, total=False):
    """The iterations, ranks and nodes that a registration or a job covers."""

    iterations: Numbers | None
    ranks: Numbers | None
    node: Words | None


class JobOptions(Selection, total=False):
    """The options that every check, diagnosis and comparison takes."""

    on_error: OnError | None


class SummariseOptions(JobOptions, KindFilters, total=False):
    """The options of `Dump.summarise`."""


def _encoded(value: Any) -> Any:
    if isinstance(value, range) and value.step == 1 and len(value) > 1:
        return f"{value[0]}-{value[-1]}"
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else value


def as_query(filters: Mapping[str, Any]) -> dict[str, Any]:
    query = {name: _encoded(value) for name, value in filters.items() if value is not None}
    for name, value in query.items():
        # A URL cannot say this, and leaving the filter out would select everything.
        if isinstance(value, list) and not value:
            raise Invalid(f"The filter {name} is empty, so it selects nothing. Give a value, or leave it out.")
    return query


def as_request(options: Mapping[str, Any]) -> dict[str, Any]:
    """A request body from the options that are not None, with those of a `Selection` gathered under `select`."""
    body = {name: _encoded(value) for name, value in options.items() if value is not None}
    select = {name: body.pop(name) for name in Selection.__annotations__ if name in body}
    if select:
        body["select"] = select
    return body

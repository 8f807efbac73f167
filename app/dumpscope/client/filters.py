"""The keywords that narrow lists and jobs, and their spelling in a request."""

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
    iteration: Numbers | None
    rank: Numbers | None


class SlotFilters(StepFilters, total=False):
    graph: Numbers | None
    io: Io | Sequence[Io] | None
    slot: int | Words | None
    last: bool


class TensorFilters(SlotFilters, total=False):
    net: str | None
    node: Words | None
    node_id: int | Sequence[int] | None
    op_type: Words | None
    role: Role | Sequence[Role] | None


class HitFilters(TensorFilters, total=False):
    outcome: Outcomes
    watchpoint: int | None
    condition: str | None


class NodeFilters(TypedDict, total=False):
    search: str | None
    node: Words | None
    net: str | None
    op_type: Words | None
    file: str | None
    line: int | None
    scope: str | None


class Selection(TypedDict, total=False):
    iterations: Numbers | None
    ranks: Numbers | None
    node: Words | None


class JobOptions(Selection, total=False):
    on_error: OnError | None


def _spelt(value: Any) -> Any:
    if isinstance(value, range) and value.step == 1 and len(value) > 1:
        return f"{value[0]}-{value[-1]}"
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str | Mapping) else value


def as_query(filters: Mapping[str, Any]) -> dict[str, Any]:
    query = {name: _spelt(value) for name, value in filters.items() if value is not None}
    for name, value in query.items():
        # A URL cannot say this, and leaving the filter out would select everything.
        if isinstance(value, list) and not value:
            raise Invalid(f"The filter {name} is empty, so it selects nothing. Give a value, or leave it out.")
    return query


def as_request(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are given, with those of a `Selection` gathered under `select`."""
    body = {name: _spelt(value) for name, value in options.items() if value is not None}
    select = {name: body.pop(name) for name in Selection.__annotations__ if name in body}
    return body | ({"select": select} if select else {})

"""The base classes of the API's records, with the types for pages and errors."""

from typing import Annotated, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema

MAX_PAGE = 10_000

Number = Annotated[
    float,
    WithJsonSchema({"anyOf": [{"type": "number"}, {"type": "string", "enum": ["NaN", "Infinity", "-Infinity"]}]}),
]
Id = Annotated[int, Field(ge=0, lt=2**53)]
# Pydantic refuses lone surrogates, which SQLite cannot store, only in a string that has a constraint.
Text = Annotated[str, Field(max_length=4096)]


class Record(BaseModel):
    """A response of the API. Unknown fields are ignored, so that an older client can read a newer server."""

    model_config = ConfigDict(
        ser_json_inf_nan="strings", use_attribute_docstrings=True, json_schema_serialization_defaults_required=True
    )


class Request(Record):
    """A request to the API. An unknown field is an error, since it is usually a misspelt one."""

    model_config = ConfigDict(extra="forbid")


Item = TypeVar("Item")


class Page(Record, Generic[Item]):
    """One page of a list.

    `next` is the `cursor` of the following page, and `seq` the event to subscribe after in order to miss nothing.
    """

    # Pydantic would look for this class's source at each place that names a `Page[...]`.
    model_config = ConfigDict(use_attribute_docstrings=False)

    items: list[Item]
    next: str | None
    seq: int


class ProblemDocument(Record):
    """An error, as RFC 9457 lays it out."""

    type: str
    title: str
    status: int
    detail: str

"""The records of watchpoints, the conditions that they can use, and their hits."""

from typing import Annotated, Literal, NamedTuple

from pydantic import ConfigDict, Field, StrictInt

from dumpscope.model.base import Id, Number, Record, Request, Text
from dumpscope.model.nodes import Frame, LibrarySource, ModulePath, ParameterName
from dumpscope.model.select import Names, Numbers
from dumpscope.model.tensors import Io, Role, Tensor

Outcome = Literal["met", "undecided"]
Obstacle = Literal["nan", "inf", "no_previous", "no_peers", "no_values", "no_graph", "empty"]
OBSTACLES: dict[Obstacle, str] = {
    "nan": "holds NaN",
    "inf": "holds Inf",
    "no_previous": "no previous iteration",
    "no_peers": "no other rank",
    "no_values": "needs values that were not recorded",
    "no_graph": "may be a gradient that a loss scaler dealt with",
    "empty": "empty",
}
Parameters = Annotated[dict[Text, Number | None], Field(max_length=100)]


class Target(Request):
    """Tensors that match every field given."""

    node: Names | None = None
    """A full name, its last part, a scope, a module's path, or a pattern with `*` and `?`; or a list of those."""
    net: Text | None = None
    op_type: Names | None = None
    role: Role | list[Role] | None = None
    file: Text | None = None
    """A source file in the node's stack, or the end of its path."""
    line: Id | None = None
    ranks: Numbers | None = None
    graphs: Numbers | None = None
    io: Io | list[Io] | None = None
    """Operations' inputs are watched only when this, or the role `input`, asks for them."""
    slots: list[Text | StrictInt] | None = None
    occurrence: Literal["all", "last"] = "all"
    min_elements: Id = 0


class WatchpointChange(Request):
    """Changes a watchpoint. Only the fields that are given change."""

    name: Text | None = None
    condition: Text | StrictInt | None = None
    parameters: Parameters = {}
    targets: list[Target] | None = None
    """Null watches everything but operations' inputs; an empty list watches nothing."""
    enabled: bool = True
    excuse_expected: bool = False
    """Leave out the NaN and Inf that a diagnosis would set aside, and gradients that are zero by construction."""
    optional: bool = False
    """It may select nothing, or leave tensors undecided, and the check can still be `clean`."""


class NewWatchpoint(WatchpointChange):
    """Creates a watchpoint."""

    condition: Text | StrictInt
    """A name from `/conditions`, or its number."""


class Definition(Record):
    """One revision of a watchpoint."""

    name: str
    condition: str
    parameters: dict[str, Number]
    targets: list[Target] | None
    enabled: bool
    excuse_expected: bool
    optional: bool = False


class Watchpoint(Definition):
    """A rule that checks apply to a dump's tensors."""

    id: int
    dump: int
    revision: int
    deleted: bool
    """True in the event that says so, and in a revision asked for afterwards."""


class WatchpointPreview(Record):
    """What a watchpoint would watch among the tensors that are indexed."""

    tensors: int
    more: bool
    """The count stopped there."""
    hint: str
    """A sentence that offers the nearest name, if a target's finds no node; or empty."""
    inert: bool
    """Nothing can meet it, because it has no threshold that a tensor can pass."""


class ParameterInfo(Record):
    """Describes one parameter of a condition."""

    name: str
    kind: Literal["threshold", "setting"]
    """A threshold that is left out is disabled; a setting that is left out takes its default."""
    default: Number | None
    """For a threshold, a value for a form to suggest."""
    meaning: str


class ConditionInfo(Record):
    """Describes a condition that watchpoints can use."""

    name: str
    number: int
    meaning: str
    parameters: list[ParameterInfo]
    default_role: Role | None = None
    """What a watchpoint with no targets watches, if not everything but operations' inputs."""


class ParameterResult(Record):
    """One parameter of a hit. For a threshold, `actual` is the statistic measured, and `hit` whether it crossed."""

    name: str
    value: Number
    actual: Number | None
    hit: bool


class ConditionResult(NamedTuple):
    """A hit before it is stored. It is a plain tuple, because a check can make millions."""

    met: bool
    parameters: list[tuple[str, float, float | None, bool]]
    """The fields of each `ParameterResult`."""
    errors: list[Obstacle]
    note: str | None


class Hit(Record):
    """Records that a tensor met a watchpoint's condition, or that this could not be decided."""

    # A hit is served as it was stored, and older catalogs hold no locations.
    model_config = ConfigDict(json_schema_serialization_defaults_required=False)

    id: int
    watchpoint: int
    revision: int
    name: str
    """The watchpoint's name at that revision."""
    condition: str
    outcome: Outcome
    tensor: Tensor
    parameters: list[ParameterResult]
    errors: list[Obstacle]
    note: str | None
    """What the parameters leave unsaid, such as which rank is the odd one."""
    source: Frame | None = None
    """The node's line in the user's own code."""
    module: ModulePath = None
    parameter: ParameterName = None
    library_source: LibrarySource = None


class HitGroup(Record):
    """The number of hits that share one key."""

    key: str | int | None
    count: int

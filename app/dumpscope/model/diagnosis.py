"""The records of a diagnosis: where a run's NaN and Inf began, and which of them were expected."""

from typing import Annotated, Literal

from pydantic import Field

from dumpscope.model.base import Number, Record, Text
from dumpscope.model.findings import Finding, UnappliedRules
from dumpscope.model.jobs import JobRequest
from dumpscope.model.nodes import Forward, Frame, LibrarySource, ModulePath, ParameterName, Source, Trace
from dumpscope.model.tensors import Tensor
from dumpscope.model.verdicts import Judged
from dumpscope.model.views import Element

OriginKind = Literal["operation", "input", "parameter"]
Effect = Literal["harm", "swallowed", "unknown"]
Reason = Literal["mask", "buffer", "loss_scaling", "bound", "replaced", "discarded", "logged", "recurring", "pattern"]


class DiagnoseRequest(JobRequest):
    """Starts a diagnosis."""

    set_aside: Annotated[list[Text], Field(max_length=100_000)] = []
    """Nodes whose NaN and Inf are expected, besides those of the setting: names, scopes or patterns."""
    silence: Annotated[list[Text], Field(max_length=1000)] = []
    """Findings to leave out, besides those of the setting: each a kind, a subject, or `KIND:SUBJECT`."""


class Operand(Record):
    """One input of the operation at the origin: a tensor or a scalar argument."""

    slot: str
    producer: str | None = None
    """The node that made it, where that is recorded or can be inferred."""
    tensor: Tensor | None = None
    """With its summary. In a dump of outputs only, it is the producer's output."""
    value: str | None = None
    """A scalar argument, as Python would print it."""


class Magnitude(Record):
    """The largest finite magnitude of one tensor, as a point of a `RunUp`."""

    node: str
    node_id: int
    iteration: int | None
    tensor: int
    abs_max: Number


class RunUp(Record):
    """Magnitudes that grew before an overflow."""

    over: Literal["operations", "iterations"]
    points: list[Magnitude]
    """Earliest first; the last is the last finite one."""
    ratio: Number
    """The geometric mean of the growth from one point to the next."""


class PathNode(Record):
    """One node of a `Path`."""

    node: str
    node_id: int
    op_type: str
    tensor: int
    """Its first result with NaN or Inf, or, for a node that is `before` or `absorbed`, a finite one."""
    state: Literal["before", "origin", "infected", "absorbed"]
    """`before` feeds the origin; `absorbed` read the bad value and gave a finite result."""
    holds: str
    """Such as "65 -Inf" or "NaN"; empty when finite."""
    source: Frame | None
    library_source: LibrarySource = None


class PathEdge(Record):
    """One edge of a `Path`."""

    producer: int
    """An index into the path's `nodes`, like `consumer`."""
    consumer: int


class Path(Record):
    """The first nodes that the NaN or Inf passed through in its iteration and rank: a graph, in execution order."""

    nodes: list[PathNode] = []
    edges: list[PathEdge] = []
    inferred: bool = False
    """The dump has no edges, so these come from order, shapes and equal statistics."""
    infected: int = 0
    """All nodes with NaN or Inf from the origin on in that iteration and rank, shown or not."""
    reaches_weights: bool | None = None
    """Null when the dump shows no weights after the origin."""


class RankReached(Record):
    """Another rank's first unexpected NaN or Inf in the origin's iteration."""

    rank: int
    node: str
    tensor: int
    received: bool
    """It came from a collective operation. Otherwise that rank made its own."""


class OtherOrigin(Record):
    """A NaN or Inf that matters too, and does not follow from the leading origin."""

    kind: OriginKind
    node: str
    node_id: int
    iteration: int | None
    rank: int
    tensor: int
    holds: str
    effect: Effect
    source: Frame | None
    module: ModulePath = None
    parameter: ParameterName = None
    library_source: LibrarySource = None
    cause: str | None


class Origin(Record):
    """The first NaN or Inf that did harm, or else the first that mattered: where, why, and where it spread."""

    kind: OriginKind
    """With `input` and `parameter`, the value arrived bad and `node` is only its first reader."""
    node: str
    node_id: int
    op_type: str
    iteration: int | None
    rank: int
    tensor: Tensor
    """The first bad tensor, with its summary."""
    source: Source | None
    """The node's source line. For a backward operation, it is that of its forward operation."""
    module: ModulePath = None
    parameter: ParameterName = None
    library_source: LibrarySource = None
    stack: list[Frame] = []
    """Of the same operation as `source`, innermost first."""
    argument: str | None = None
    """For a bad batch in a recording: the model's argument that held it."""
    rows: list[int] = []
    """The first 100 rows of that batch which hold NaN or Inf."""
    light: bool = False
    """The recording has no operations for this iteration, so `node` is a module, a loss, a gradient or a weight."""
    forward: list[Forward]
    """Empty unless the node is a backward operation."""
    explanation: str
    """All of the fields below, in a few sentences."""
    holds: str
    """What is wrong with `tensor`, such as "65 -Inf among 128 values"."""
    cause: str | None = None
    """The likely cause, where the operation and its inputs make it plain."""
    advice: str | None = None
    """What to change, for that cause."""
    effect: Effect = "unknown"
    """`harm`: it reached the loss, an output, a gradient, a weight or a buffer. `swallowed`: it turned finite."""
    inputs: list[Operand] = []
    positions: list[Element] = []
    """The first bad values, up to ten, in C order. Empty without values."""
    run_up: RunUp | None = None
    path: Path = Path()
    ranks_reached: list[RankReached] = []
    trace: Trace | None = None
    alternatives: list[str] = []
    """What else may have happened, where the dump cannot tell. With any, `node` is only where it was first seen."""
    inferred: list[str] = []
    """A sentence for each thing that the answer infers or could not see, the alternatives first."""

    @property
    def vanished_in(self) -> list[PathNode]:
        """The nodes that made it finite again, unless it stays in a weight or a buffer."""
        stays = self.path.reaches_weights or self.parameter
        return [] if stays else [each for each in self.path.nodes if each.state == "absorbed"]


class SetAside(Record):
    """One group of expected NaN and Inf."""

    reason: Reason
    explanation: str
    node: str
    """Where the group's values first appear."""
    source: Frame | None
    library_source: LibrarySource = None
    nodes: list[str]
    """The first 20 nodes that hold these values."""
    iterations: list[int]
    ranks: list[int]
    tensors: int
    """How many tensors hold them, in the part of the dump that had to be read."""
    tensor: Tensor
    """The first of those tensors, with its summary."""


class Diagnosis(Judged):
    """The result of a diagnose job."""

    origin: Origin | None
    other_origins: list[OtherOrigin] = []
    """Up to ten, one for each source line, from the iterations up to the origin's."""
    findings: list[Finding] = []
    """Faults with no NaN in them, the most serious first. Any of them makes the verdict `fault`."""
    remarks: list[Finding] = []
    """What is unusual, and may be a choice. They leave the verdict alone."""
    silenced: int = 0
    """How many findings and remarks were left out on request."""
    not_applied: list[UnappliedRules] = []
    set_aside: list[SetAside]
    notes: list[str] = []
    """What limits the answer as a whole, such as tensors that could not be read or decided."""


def steps_to_record(iteration: int, kind: str) -> str:
    """The `--steps` that shows an origin's operation. A trainer may fetch each batch an iteration ahead."""
    return f"{iteration - 1}-{iteration}" if iteration and kind == "input" else str(iteration)

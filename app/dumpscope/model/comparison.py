"""The records of a comparison: the request, each pair of tensors, and the result.

`POST /comparisons` takes a `ComparisonRequest` and answers 202 with a job, whose `result` is a `Comparison`.
`GET /jobs/{id}/pairs` gives a `Page[Pair]`, filtered by `status`, `iteration`, `rank` and `left_id`, and arranged by
`sort` and `order`. With `format=csv` it gives all those rows as one file.
"""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from dumpscope.model.base import Id, Number, Record, Request, Text
from dumpscope.model.jobs import JobRequest
from dumpscope.model.nodes import Frame, LibrarySource, ModulePath, ParameterName, Source
from dumpscope.model.tensors import INIT_ITERATION, Io, Role, Tensor
from dumpscope.model.verdicts import Judged

MAX_MAPPING = 20_000
MAX_PATTERNS = 200
_LONGEST_MAPPING_TEXT = 8_000_000

Bound = Annotated[float, Field(ge=0, allow_inf_nan=False)]
PairedBy = Literal["mapping", "name", "order", "value"]
#: `identical`: equal values. `close`: within the tolerance. `inherited`: beyond it, but no more than the inputs
#: explain. `diverged`: beyond both. `undecided`: the recorded statistics have no figure in common.
PairStatus = Literal[
    "identical",
    "close",
    "inherited",
    "diverged",
    "shape_mismatch",
    "undecided",
    "unreadable",
    "left_only",
    "right_only",
]
PairSort = Literal["execution", "max_abs_error", "max_rel_error", "rel_l2_error", "cosine", "within_tolerance"]
#: Pairs that lack the metric come last either way.
SortOrder = Literal["asc", "desc"]


class Side(Request):
    """One side of a comparison: a dump, or one rank or iteration of it.

    A `rank` or `iteration` that is left out is that of the other side. If both sides leave it out, each one is compared
    with the same one on the other side. Within one dump, a rank given on the right alone is the reference for all the
    others.
    """

    dump: Id
    rank: Id | None = None
    iteration: Annotated[int, Field(ge=INIT_ITERATION, lt=2**53)] | None = None
    slice: Text | None = None
    """In NumPy's syntax, such as `:, :11`. It is taken of each tensor whose partner has another shape."""


class ComparisonRequest(JobRequest):
    """Starts a comparison. `select` applies to the left side. An omitted tolerance follows the coarser dtype."""

    left: Side
    right: Side
    """The reference."""
    roles: Annotated[list[Role], Field(min_length=1, max_length=100)] | None = None
    """Compare only these. `["weight"]` finds replicas that drifted between ranks whose batches differ."""
    tolerance: Bound | None = None
    """The relative L2 error that an operation may add to what its inputs explain. It decides the verdict."""
    jump: Annotated[float, Field(ge=1, allow_inf_nan=False)] | None = None
    """How many times over an operation may enlarge the error of its inputs."""
    rtol: Bound | None = None
    """With `atol`, decides `within_tolerance`: |left - right| <= atol + rtol * |right|."""
    atol: Bound | None = None
    mapping: Annotated[dict[Text, Text], Field(max_length=MAX_MAPPING)] = {}
    """Left nodes or scopes, each with its name on the right. What a `*` matches on the left replaces the next `*`."""
    ignore: Annotated[list[Text], Field(max_length=MAX_PATTERNS)] = []
    """Nodes, scopes or patterns of either side to leave out. `NODE.input.SLOT` is one tensor of a node."""

    @field_validator("mapping")
    @classmethod
    def _wildcards_fit(cls, mapping: dict[str, str]) -> dict[str, str]:
        if sum("*" in left for left in mapping) > MAX_PATTERNS:
            raise ValueError(f"more than {MAX_PATTERNS} rows have a *; join some, or name scopes")
        for left, right in mapping.items():
            if right.count("*") > left.count("*"):
                raise ValueError(f"{right!r} has more * than {left!r}; write one on the left for each on the right")
        return mapping


class MappingFile(Request):
    """A mapping file's contents."""

    name: Text
    """Its suffix tells the format. Nothing is read from the disk."""
    text: Annotated[str, Field(max_length=_LONGEST_MAPPING_TEXT)]


class ParsedMapping(Record):
    """What a comparison takes as its `mapping`."""

    mapping: dict[str, str]


class Metrics(Record):
    """How far apart the two tensors of a pair are. Null means unknown.

    NaN against NaN, and equal infinities, count as equal. Other non-finite values are counted in
    `non_finite_mismatches` and against `within_tolerance`, and the errors cover the rest.
    """

    basis: Literal["values", "statistics"]
    """With `statistics`, the errors are the least that the recorded figures prove."""
    max_abs_error: Number | None = None
    max_abs_error_at: list[int] | None = None
    """The first index at which it occurs; null when there is no error."""
    max_rel_error: Number | None = None
    """The largest |left - right| / |right|, over the elements where right is not 0."""
    max_rel_error_at: list[int] | None = None
    l2_error: Number | None = None
    """The Euclidean distance."""
    rel_l2_error: Number | None = None
    """`l2_error` divided by the norm of right. It is infinite when only right is all zero."""
    cosine: Number | None = None
    """1 when both sides are all zero, null when one is."""
    within_tolerance: Number | None = None
    """The share of elements, from 0 to 1."""
    bitwise_equal: bool | None = None
    """The same dtype and the same bits."""
    non_finite_mismatches: int | None = None
    """With `statistics`, at least this many."""
    differences: dict[str, Number] = {}
    """With `statistics`: left minus right, for each figure that both have."""


class PairAlignment(Record):
    """How a pair was laid over each other. What these leave of the two tensors is compared in C order."""

    left_slice: str | None = None
    """With a range for each axis. The indices in `metrics` count within it."""
    right_slice: str | None = None
    right_axes: list[int] | None = None
    """The order of the right tensor's axes, as `numpy.transpose` takes it."""
    scaled: bool = False
    """A quantised side was multiplied by its stored scale."""


class Pair(Record):
    """Two tensors, or one that found no partner. `node` to `rank` are those of the left one, if there is one."""

    id: int
    status: PairStatus
    node: str
    io: Io
    slot: str
    iteration: int | None
    rank: int
    left: Tensor | None
    right: Tensor | None
    paired_by: PairedBy | None = None
    alignment: PairAlignment | None = None
    """Null if the values were compared as they are stored, whatever their shapes."""
    metrics: Metrics | None = None
    carried_error: Number | None = None
    """The relative L2 error that came in with the operation's inputs."""
    tolerance: Number | None = None
    """The tolerance that the pair was judged by."""
    note: str | None = None
    """Why it is unreadable, undecided or unmatched."""


class Divergence(Record):
    """Where two runs first differ by more than the tolerance."""

    kind: Literal["operation", "input", "parameter"]
    """With `input` or `parameter`, `node` is only the first reader of a value that already differed."""
    node: str
    iteration: int | None
    rank: int
    left: Tensor
    """The tensor that differs: the operation's result, or the value that it read."""
    right: Tensor
    metrics: Metrics
    source: Source | None
    """The source line in the left run. For a backward operation, it is the line of its forward one."""
    module: ModulePath = None
    parameter: ParameterName = None
    library_source: LibrarySource = None
    stack: list[Frame] = []
    """Of the same operation as `source`, innermost first."""
    carried_error: Number
    """The relative L2 error that came in with the operation's inputs."""
    tolerance: Number
    """The tolerance that was exceeded."""
    passing_tolerance: Number | None
    """The `tolerance` at which this pair passes. Null if none would, as when NaN meets a number."""
    explanation: str


class PairSummary(Record):
    """A pair in one line."""

    node: str
    io: Io
    slot: str
    right_node: str
    left_id: int
    """Of its left tensor, by which the list of pairs finds it."""
    iteration: int | None
    rank: int
    status: PairStatus
    basis: Literal["values", "statistics"] | None
    error: Number | None
    """Relative L2; infinite where NaN or Inf disagree. With `statistics`, at least this much."""
    note: str | None = None


class Layer(Record):
    """How the tensors of one layer differ between two checkpoints."""

    name: str
    identical: int = 0
    changed: int = 0
    """With those that have another shape."""
    left_only: int = 0
    right_only: int = 0
    worst: PairSummary | None = None


class Comparison(Judged):
    """The result of a compare job."""

    first_divergence: Divergence | None
    matched: int
    """Pairs of tensors, whatever their status."""
    unmatched: int
    """Tensors without a partner."""
    statuses: dict[PairStatus, int] = {}
    """How many rows have each status."""
    paired_by: dict[PairedBy, int] = {}
    passing_tolerance: Number | None = None
    """The `tolerance` at which no pair diverges. Null if none does now, or if no tolerance would do."""
    final: PairSummary | None = None
    """The last result of a forward pass, in the step that diverged, or else in the last one."""
    worst: list[PairSummary] = []
    """The ten pairs with the largest errors."""
    misshaped: list[PairSummary] = []
    """The first ten pairs whose shapes differ."""
    left_only: list[str] = []
    """The first ten nodes without a partner, those that the verdict needs first."""
    right_only: list[str] = []
    layers: list[Layer] = []
    """Between checkpoints, for the same step as `final`. At most 1,000."""
    suggested_mapping: dict[str, str] = {}
    """Would probably pair what is unmatched."""
    notes: list[str] = []
    """What limits the verdict: steps that one side lacks, mapping rows that named nothing, and the like."""

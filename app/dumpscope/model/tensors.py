"""The records of tensors, their summary statistics and the points of a series."""

from typing import Literal

from dumpscope.model.base import Number, Record

Io = Literal["input", "output", "parameter"]
Role = Literal["weight", "optimizer_state", "input", "constant", "gradient", "activation"]
TensorSort = Literal[
    "execution", "node", "count", "min", "max", "abs_max", "mean", "abs_mean", "sd", "l2_norm",
    "non_finite", "nan_count", "pos_inf_count", "neg_inf_count", "zero_count", "negative_count", "positive_count",
]  # fmt: skip

INIT_ITERATION = -1
HOST_LAYOUT = "host"
#: The `op_type` of a plain file, whose dump says nothing of operations.
NO_OPERATION = ""
#: The `op_type` of a value that a graph is given: a weight, a constant or a batch.
GRAPH_PARAMETER = "Parameter"


def is_operation(op_type: str) -> bool:
    return op_type not in (NO_OPERATION, GRAPH_PARAMETER)


class Summary(Record):
    """What one pass over a tensor yields. A figure that is unknown, or has no finite value to rest on, is null."""

    count: int
    """All elements, finite or not."""
    has_nan: bool | None
    has_pos_inf: bool | None
    has_neg_inf: bool | None
    nan_count: int | None
    pos_inf_count: int | None
    neg_inf_count: int | None
    zero_count: int | None
    negative_count: int | None
    positive_count: int | None
    min: Number | None
    max: Number | None
    mean: Number | None
    abs_mean: Number | None
    sd: Number | None
    """The sample deviation; 0 for a single value."""
    l2_norm: Number | None


class Tensor(Record):
    id: int
    dump: int
    net: str
    node: str
    node_id: int
    op_type: str
    role: Role
    io: Io
    slot: str
    iteration: int | None
    """-1 for `init`, null for a constant."""
    rank: int
    graph: int
    occurrence: int
    timestamp: int | None
    """Microseconds, on the clock of the host that wrote it."""
    file: str
    """Relative to the dump."""
    dtype: str
    shape: list[int]
    layout: str
    """`host`, or the device format of values that could not be restored and are served as stored."""
    has_values: bool
    summary: Summary | None = None
    """With `include=summary`, once something has read the tensor."""


class Point(Record):
    """One tensor's part in a node's series."""

    tensor: int
    iteration: int | None
    rank: int
    graph: int
    io: Io
    slot: str
    occurrence: int
    value: Number | None
    """Null until something has read the tensor, and where the statistic is unknown."""
    non_finite: bool | None
    """Whether it holds NaN or Inf, which most statistics leave out."""

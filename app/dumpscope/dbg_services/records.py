"""The classes that scripts pass in and get back. `device_id` and `rank_id` are two names for one field."""

from dataclasses import dataclass, field

from dumpscope.dbg_services.arguments import iteration_number, list_of, rank_or_device, real, typed, unsigned


@dataclass
class Parameter:
    """One threshold or setting of a watchpoint. In a hit, it also has the value that was measured."""

    name: str
    disabled: bool
    value: float
    hit: bool = False
    actual_value: float = 0.0

    def __post_init__(self) -> None:
        typed("name", self.name, str)
        typed("disabled", self.disabled, bool)
        typed("hit", self.hit, bool)
        self.value = real("value", self.value)
        self.actual_value = real("actual_value", self.actual_value)


@dataclass(init=False)
class TensorInfo:
    """Names a tensor to read."""

    node_name: str
    slot: int
    iteration: int
    rank_id: int
    root_graph_id: int
    is_output: bool
    is_parameter: bool

    def __init__(
        self,
        node_name: str,
        slot: int,
        iteration: int,
        rank_id: int | None = None,
        root_graph_id: int | None = None,
        is_output: bool = True,
        *,
        device_id: int | None = None,
        is_parameter: bool = False,
    ) -> None:
        self.node_name = typed("node_name", node_name, str)
        self.slot = unsigned("slot", slot)
        self.iteration = iteration_number(iteration)
        self.rank_id = unsigned("rank_id or device_id", rank_or_device(rank_id, device_id))
        self.root_graph_id = unsigned("root_graph_id", root_graph_id)
        self.is_output = typed("is_output", is_output, bool)
        self.is_parameter = typed("is_parameter", is_parameter, bool)

    @property
    def device_id(self) -> int:
        return self.rank_id


@dataclass(init=False)
class WatchpointHit:
    """A tensor that met a watchpoint's condition or, with an `error_code`, could not be judged."""

    name: str
    slot: int
    condition: int
    watchpoint_id: int
    parameters: list[Parameter]
    error_code: int
    rank_id: int
    root_graph_id: int

    def __init__(
        self,
        name: str,
        slot: int,
        condition: int,
        watchpoint_id: int,
        parameters: list[Parameter],
        error_code: int,
        rank_id: int | None = None,
        root_graph_id: int | None = None,
        *,
        device_id: int | None = None,
    ) -> None:
        self.name = typed("name", name, str)
        self.slot = unsigned("slot", slot)
        self.condition = unsigned("condition", condition)
        self.watchpoint_id = unsigned("watchpoint_id", watchpoint_id)
        self.parameters = list_of("parameters", parameters, Parameter)
        self.error_code = unsigned("error_code", error_code)
        self.rank_id = unsigned("rank_id or device_id", rank_or_device(rank_id, device_id))
        self.root_graph_id = unsigned("root_graph_id", root_graph_id)

    @property
    def device_id(self) -> int:
        return self.rank_id


def _check_description(data_size: int, dtype: int, shape: list[int]) -> None:
    if typed("data_size", data_size, int) < 0:
        raise ValueError(f"data_size is {data_size}. It cannot be negative.")
    unsigned("dtype", dtype)
    list_of("shape", shape, int)


@dataclass
class TensorData:
    """A tensor's values, dtype and shape."""

    data_ptr: bytes = field(repr=False)
    """The values, little-endian and in C order."""
    data_size: int
    dtype: int
    shape: list[int]

    def __post_init__(self) -> None:
        _check_description(self.data_size, self.dtype, self.shape)
        if len(typed("data_ptr", self.data_ptr, bytes)) != self.data_size:
            raise ValueError(f"data_ptr holds {len(self.data_ptr)} bytes, but data_size is {self.data_size}.")


@dataclass
class TensorBaseData:
    """A tensor's size, dtype and shape."""

    data_size: int
    dtype: int
    shape: list[int]

    def __post_init__(self) -> None:
        _check_description(self.data_size, self.dtype, self.shape)


@dataclass
class TensorStatData(TensorBaseData):
    """A tensor's statistics. One is None if it needs a finite value and has none, or if the dump did not record it."""

    is_bool: bool = False
    max_value: float | None = None
    min_value: float | None = None
    avg_value: float | None = None
    count: int = 0
    neg_zero_count: int | None = 0
    """Finite values below zero."""
    pos_zero_count: int | None = 0
    """Finite values above zero."""
    nan_count: int | None = 0
    neg_inf_count: int | None = 0
    pos_inf_count: int | None = 0
    zero_count: int | None = 0

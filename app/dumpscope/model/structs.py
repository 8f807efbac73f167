"""Twins of the records that a check writes by the million. They take their fields in order, and validate nothing.

Building and writing the records themselves would take longer than all else that a hit costs.
"""

import math
from collections.abc import Callable

from msgspec import Struct, defstruct

from dumpscope.model.base import Record
from dumpscope.model.tensors import Tensor
from dumpscope.model.watchpoints import Hit, ParameterResult


def _twin(record: type[Record], without: str = "") -> Callable[..., Struct]:
    return defstruct(record.__name__, [name for name in record.model_fields if name != without], gc=False)


tensor = _twin(Tensor)
parameter_result = _twin(ParameterResult)
hit_without_id = _twin(Hit, without="id")


def number(value: float | None) -> float | str | None:
    """A `Number`. Left to itself, msgspec writes NaN and Inf as null, and refuses NumPy's floats."""
    if value is None:
        return None
    if math.isfinite(value):
        return float(value)
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"

"""Validates a script's arguments, and raises the same exception types as MindSpore's `dbg_services`."""

from numbers import Integral, Real
from typing import Any, TypeVar

from dumpscope.model.tensors import INIT_ITERATION

Kind = TypeVar("Kind")

_UINT32_MAX = 2**32 - 1


def typed(name: str, value: Any, kind: type[Kind]) -> Kind:
    if not isinstance(value, kind) or (isinstance(value, bool) and kind is not bool):
        raise TypeError(f"{name} must be {kind.__name__}, not {type(value).__name__}.")
    return value


def list_of(name: str, values: Any, kind: type[Kind]) -> list[Kind]:
    return [typed(f"Each item of {name}", value, kind) for value in typed(name, values, list)]


def integer(name: str, value: Any) -> int:
    return int(value) if isinstance(value, Integral) and not isinstance(value, bool) else typed(name, value, int)


def real(name: str, value: Any) -> float:
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else typed(name, value, float)


def unsigned(name: str, value: Any) -> int:
    number = value if type(value) is int else integer(name, value)
    if not 0 <= number <= _UINT32_MAX:
        raise ValueError(f"{name} is {number}. It must be from 0 to {_UINT32_MAX}.")
    return number


def iteration_number(value: Any) -> int:
    """Validates an iteration. `init` is -1, which scripts also write as the unsigned 2**32 - 1."""
    number = integer("iteration", value)
    if number < INIT_ITERATION:
        raise ValueError(f"iteration is {number}. It must be at least -1, which stands for init.")
    if number > _UINT32_MAX:
        raise TypeError(f"iteration is {number}, which does not fit 32 bits.")
    return INIT_ITERATION if number == _UINT32_MAX else number


def rank_or_device(rank_id: Any, device_id: Any) -> Any:
    if (rank_id is None) == (device_id is None):
        raise TypeError("Give either rank_id or device_id.")
    return device_id if rank_id is None else rank_id

"""The default tolerances of a comparison, by dtype."""

from functools import lru_cache
from typing import NamedTuple

from dumpscope.tensors.dtypes import is_float

DEFAULT_JUMP = 4.0


class Tolerances(NamedTuple):
    """The errors that rounding alone can cause in one dtype."""

    error: float
    """Relative L2."""
    rtol: float
    atol: float
    quantum: float = 0.0
    """The step between subnormal values, for the types whose range training can reach the bottom of."""


_EXACT = Tolerances(0.0, 0.0, 0.0)
_SINGLE = Tolerances(1e-4, 1.3e-6, 1e-5)
_DOUBLE = Tolerances(1e-9, 1e-7, 1e-7)
_FLOAT8 = Tolerances(0.125, 0.125, 2e-3)
_QUANTISED = Tolerances(0.04, 0.125, 2e-3)
_BY_DTYPE = {
    "float64": _DOUBLE,
    "complex128": _DOUBLE,
    "float16": Tolerances(4e-3, 1e-3, 1e-5, 2.0**-24),
    "bfloat16": Tolerances(1.6e-2, 1.6e-2, 1e-5),
}


@lru_cache
def is_discrete(dtype: str) -> bool:
    return not is_float(dtype) and "complex" not in dtype


@lru_cache
def of_dtype(dtype: str) -> Tolerances:
    if is_discrete(dtype):
        return _EXACT
    return _FLOAT8 if "float8" in dtype or "float4" in dtype else _BY_DTYPE.get(dtype, _SINGLE)


@lru_cache
def of_coarser(left: str, right: str) -> Tolerances:
    return max(of_dtype(left), of_dtype(right))


class Precision(NamedTuple):
    """What the two dtypes of a pair mean for its errors."""

    tolerances: Tolerances
    discrete: bool
    quantum: float
    one_is_bool: bool
    """And the other is not, as when a mask is spelt in two ways."""


@lru_cache
def precision_of(left: str, right: str, is_scaled: bool = False) -> Precision:
    quantum = max(of_dtype(left).quantum, of_dtype(right).quantum)
    tolerances = max(of_coarser(left, right), _QUANTISED if is_scaled else _EXACT)
    discrete = is_discrete(left) and is_discrete(right) and not is_scaled
    return Precision(tolerances, discrete, quantum, (left == "bool") != (right == "bool"))

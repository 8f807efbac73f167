"""The element types that Dumpscope reads, by their NumPy and ml_dtypes names."""

from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Any

import numpy as np

from dumpscope.model.arrays import Array

_NUMPY = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
_EXTENDED = (
    "bfloat16 float8_e3m4 float8_e4m3 float8_e4m3fn float8_e4m3fnuz float8_e4m3b11fnuz float8_e5m2 "
    "float8_e5m2fnuz float8_e8m0fnu float6_e2m3fn float6_e3m2fn float4_e2m1fn"
)

#: Types that plain NumPy does not know. Each widens exactly to float32.
EXTENDED = tuple(_EXTENDED.split())
#: What safetensors calls each type that it stores in whole bytes.
SAFETENSORS_NAMES = {
    "bool": "BOOL",
    **{f"int{bits}": f"I{bits}" for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": f"U{bits}" for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"F{bits}" for bits in (16, 32, 64)},
    "bfloat16": "BF16",
    "float8_e4m3fn": "F8_E4M3",
    "float8_e4m3fnuz": "F8_E4M3FNUZ",
    "float8_e5m2": "F8_E5M2",
    "float8_e5m2fnuz": "F8_E5M2FNUZ",
    "float8_e8m0fnu": "F8_E8M0",
    "complex64": "C64",
}


def _ml_dtypes() -> ModuleType:
    import ml_dtypes  # takes a quarter of a command's start-up, and most dumps do not need it

    return ml_dtypes


class _Dtypes(Mapping[str, np.dtype[Any]]):
    """NumPy dtypes by name. It imports ml_dtypes only when one of its types is asked for."""

    _names = dict.fromkeys([*_NUMPY.split(), *EXTENDED])

    def __init__(self) -> None:
        self._loaded = {name: np.dtype(name) for name in _NUMPY.split()}

    def __getitem__(self, name: str) -> np.dtype[Any]:
        if name not in self._loaded and name in EXTENDED:
            self._loaded[name] = np.dtype(getattr(_ml_dtypes(), name))
        return self._loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


DTYPES: Mapping[str, np.dtype[Any]] = _Dtypes()


def is_float(dtype: str) -> bool:
    return "float" in dtype


def largest_finite(dtype: str) -> float:
    """The largest finite value of a floating-point type."""
    return float((_ml_dtypes() if dtype in EXTENDED else np).finfo(DTYPES[dtype]).max)


def resolution(dtype: str) -> float:
    """The gap between 1 and the next value of a floating-point type. 0 for any other."""
    is_known = is_float(dtype) and dtype in DTYPES
    return float((_ml_dtypes() if dtype in EXTENDED else np).finfo(DTYPES[dtype]).eps) if is_known else 0


def as_float64(values: Array) -> Array:
    """The values as every statistic sees them: complex ones by magnitude, bool as 0 and 1."""
    with np.errstate(invalid="ignore", over="ignore"):
        if values.dtype.kind == "c":
            return np.abs(values.astype(np.complex128))
        return values.astype(np.float64, copy=False)


def aligned_empty(length: int, dtype: np.dtype[Any]) -> Array:
    """A buffer that starts on a cache line, so that no vector load straddles two."""
    raw = np.empty(length * dtype.itemsize + 64, np.uint8)
    start = -raw.ctypes.data % 64
    return raw[start : start + length * dtype.itemsize].view(dtype)

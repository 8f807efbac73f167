"""What msprobe's Max, Min, Mean and Norm prove about a tensor."""

import math
from typing import Any

from dumpscope.formats.signs import proven_signs
from dumpscope.tensors.dtypes import DTYPES
from dumpscope.tensors.stats import TensorStats

# A norm is never below the largest magnitude, rounding apart, unless its squares underflowed.
_LEAST_NORM_SHARE = 0.9


def recorded_stats(item: dict[str, Any], dtype: str, size: int) -> TensorStats:
    if size == 0:
        return TensorStats(0, False, False, False, 0, 0, 0, 0, 0, 0)
    low, high, mean, norm = (_number(item.get(name)) for name in ("Min", "Max", "Mean", "Norm"))
    # The versions that give a float64 tensor a Mean narrow it to float32 first: their 0 may be 1e-60, their Inf 1e60.
    is_tensor = bool(item.get("shape")) and item.get("type") != "numpy.ndarray"
    narrowed = dtype == "float64" and is_tensor and mean is not None
    finite_low = _finite(low, _number(item.get("Min_except_inf_nan")))
    finite_high = _finite(high, _number(item.get("Max_except_inf_nan")))
    known = TensorStats(size, min=finite_low, max=finite_high)
    if _is_nan(low) or _is_nan(high):
        return _all_non_finite(size, nan=1) if size == 1 else known._replace(has_nan=True)
    if low is None or high is None or low > high:
        whole_numbers = dtype in DTYPES and DTYPES[dtype].kind in "biu"
        return TensorStats(size, False, False, False, 0, 0, 0) if whole_numbers else TensorStats(size)
    if math.isinf(low) or math.isinf(high):
        return _with_infinity(known, low, high, narrowed)
    if _is_nan(norm):  # no sum of finite squares is NaN, so this device's Max and Min passed over one
        return TensorStats(size)
    return _all_finite(size, low, high, _finite(mean), _finite(norm), narrowed)


def _with_infinity(known: TensorStats, low: float, high: float, narrowed: bool) -> TensorStats:
    if low == high and not narrowed:
        return _all_non_finite(known.size, **{"positive" if low > 0 else "negative": known.size})
    seen = None if narrowed else True
    return known._replace(
        has_nan=False,
        has_pos_inf=seen if high == math.inf else False,
        has_neg_inf=seen if low == -math.inf else False,
        nan_count=0,
        pos_inf_count=None if high == math.inf else 0,
        neg_inf_count=None if low == -math.inf else 0,
        zero_count=0 if low > 0 or high < 0 else None,
    )


def _all_non_finite(size: int, nan: int = 0, positive: int = 0, negative: int = 0) -> TensorStats:
    return TensorStats(size, nan > 0, positive > 0, negative > 0, nan, positive, negative, zero_count=0)


def _all_finite(
    size: int, low: float, high: float, mean: float | None, norm: float | None, narrowed: bool
) -> TensorStats:
    zeros, negatives, positives = proven_signs(size, low, high, zero_is_exact=not narrowed)
    deviation = None
    if low == high and not narrowed:
        mean, norm, deviation = low, _finite(abs(low) * math.sqrt(size)), 0.0
    if norm is not None and norm < _LEAST_NORM_SHARE * max(high, -low):
        norm = None
    abs_mean = abs(mean) if mean is not None and (low >= 0 or high <= 0) else None
    return TensorStats(
        size, False, False, False, 0, 0, 0, zeros, negatives, positives, low, high, mean, abs_mean, deviation, norm
    )


def _number(recorded: object) -> float | None:
    """Some versions quote the non-finite ones."""
    try:
        return float(recorded) if isinstance(recorded, int | float | str) else None
    except (ValueError, OverflowError):
        return None


def _finite(*candidates: float | None) -> float | None:
    return next((number for number in candidates if number is not None and math.isfinite(number)), None)


def _is_nan(number: float | None) -> bool:
    return number is not None and math.isnan(number)

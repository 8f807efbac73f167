"""A summary as the plain tuple that kernels, formats and the catalog pass around by the million."""

from typing import NamedTuple

FLAGS = ("has_nan", "has_pos_inf", "has_neg_inf")
COUNTS = ("nan_count", "pos_inf_count", "neg_inf_count", "zero_count", "negative_count", "positive_count")
FLOATS = ("min", "max", "mean", "abs_mean", "sd", "l2_norm")


class TensorStats(NamedTuple):
    """The fields of `model.tensors.Summary`. None means unknown, and no field is ever NaN.

    `min` to `l2_norm` cover the finite values only, so a recorded figure that includes a NaN or Inf is unknown.
    """

    size: int
    has_nan: bool | None = None
    has_pos_inf: bool | None = None
    has_neg_inf: bool | None = None
    nan_count: int | None = None
    pos_inf_count: int | None = None
    neg_inf_count: int | None = None
    zero_count: int | None = None
    negative_count: int | None = None
    positive_count: int | None = None
    min: float | None = None
    max: float | None = None
    mean: float | None = None
    abs_mean: float | None = None
    sd: float | None = None
    l2_norm: float | None = None

    @property
    def has_inf(self) -> bool | None:
        return _any(self.has_pos_inf, self.has_neg_inf)

    @property
    def non_finite(self) -> bool | None:
        return _any(self.has_nan, self.has_pos_inf, self.has_neg_inf)

    @property
    def abs_max(self) -> float | None:
        return None if self.min is None or self.max is None else max(self.max, -self.min)


def _any(*answers: bool | None) -> bool | None:
    if any(answers):
        return True
    return None if None in answers else False

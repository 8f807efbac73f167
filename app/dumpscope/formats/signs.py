"""What a tensor's recorded extremes prove about the signs of its values."""


def proven_signs(
    count: int | None, low: float | None, high: float | None, *, zero_is_exact: bool
) -> tuple[int | None, int | None, int | None]:
    """How many of `count` values from `low` to `high` are zero, negative and positive. None is unknown.

    Rounding never changes a sign, but it can turn a tiny extreme into 0.
    """
    if low is not None and high is not None and low > high:
        return None, None, None
    if low is not None and low > 0:
        return 0, 0, count
    if high is not None and high < 0:
        return 0, count, 0
    if not zero_is_exact:
        return None, None, None
    return count if low == high == 0 else None, 0 if low == 0 else None, 0 if high == 0 else None

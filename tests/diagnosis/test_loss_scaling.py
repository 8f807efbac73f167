import pytest

from dumpscope.diagnosis.loss_scaling import Overflow, OverflowStreak


def halving(first, count):
    return [Overflow(2.0 ** (first - step), True, False) for step in range(count)]


@pytest.mark.parametrize(
    ("overflows", "after_health", "followed", "ends_in_bad_weights", "skipped"),
    [
        pytest.param(halving(16, 9), False, True, False, 9, id="recovers"),
        pytest.param(halving(16, 3), False, True, True, 2, id="the last one is applied"),
        pytest.param(halving(16, 1), True, False, False, 1, id="skips the last dumped step"),
        pytest.param(halving(32, 12), False, False, False, 12, id="still searching from a high scale"),
        pytest.param(halving(16, 4), True, False, False, 0, id="a scale that worked has fallen in vain"),
        pytest.param(halving(16, 1) * 3, False, False, False, 0, id="the scale does not move"),
        pytest.param(halving(3, 3), False, False, False, 0, id="no scale is left"),
        pytest.param([*halving(16, 2), Overflow(2.0**14, True, True)], False, False, False, 2, id="then a pole"),
        pytest.param([Overflow(None, False, False)], True, True, False, 0, id="no scaler"),
        pytest.param([Overflow(None, True, False)], True, True, False, 1, id="unseen scaler, weights sound"),
        pytest.param([Overflow(None, True, False)], True, False, False, 0, id="unseen scaler, no next step"),
    ],
)
def test_skipped(overflows, after_health, followed, ends_in_bad_weights, skipped):
    assert OverflowStreak(overflows, after_health, followed, ends_in_bad_weights).skipped == skipped

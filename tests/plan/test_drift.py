import pytest
from hypothesis import given
from hypothesis import strategies as st

from iel.plan.drift import TOLERANCE, Drift

NEAR = st.lists(st.floats(1 / TOLERANCE + 0.01, TOLERANCE - 0.01), max_size=10)


def after(factors, predicted=1.0):
    drift = Drift()
    for factor in factors:
        drift.add("gpu", predicted, predicted * factor)
    return drift


@given(NEAR, st.floats(0, 1000), NEAR)
def test_one_odd_launch_among_usual_ones_is_no_drift(before, odd, later):
    assert after([*before, odd, *later]).worst() is None


@given(NEAR, st.floats(2, 100) | st.floats(0.05, 0.5))
def test_two_launches_that_miss_alike_are_drift(before, factor):
    device, found = after([*before, factor, factor]).worst()
    assert (device, found) == ("gpu", pytest.approx(factor, rel=0.05))


def test_misses_in_opposite_directions_are_no_drift():
    assert after([5, 0.2]).worst() is None


def test_small_misses_count_only_once_they_add_up():
    assert after([10] * 3, predicted=1e-5).worst() is None
    assert after([3] * 3, predicted=0.01).worst(least_seconds=0.1) is None
    assert after([3] * 6, predicted=0.01).worst(least_seconds=0.1) is not None


def test_the_device_that_is_furthest_off_is_named_until_cleared():
    drift = after([2, 2])
    drift.add("cpu", 1, 0.1)
    drift.add("cpu", 1, 0.1)
    assert drift.worst()[0] == "cpu"
    drift.clear()
    assert drift.worst() is None

import math

import pytest

from iel.workflow.durations import read_seconds, show_seconds


@pytest.mark.parametrize(
    ("given", "seconds"),
    [
        (90, 90),
        ("90s", 90),
        ("10m", 600),
        ("1h30m", 5400),
        ("1h 30min", 5400),
        ("1.5D", 129600),
        ("5ms", 0.005),
    ],
)
def test_times_are_read_with_their_units(given, seconds):
    assert read_seconds(given) == seconds


@pytest.mark.parametrize(
    "given", ["", " ", "1h30", "1:30", "30m1h", "-1s", -1, True, None, math.inf, math.nan]
)
def test_what_is_no_time_is_not_guessed(given):
    assert read_seconds(given) is None


@pytest.mark.parametrize(
    ("seconds", "text"),
    [
        (2e-5, "20 us"),
        (0.25, "250 ms"),
        (0.9999, "1 s"),
        (59.99, "1m00s"),
        (3599.9, "1h00m"),
        (5400, "1h30m"),
    ],
)
def test_times_are_shown_in_the_unit_that_they_round_to(seconds, text):
    assert show_seconds(seconds) == text

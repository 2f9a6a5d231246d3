from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from webhook_inbox import Retry, units
from webhook_inbox.config import ALWAYS, Hours
from webhook_inbox.config.inbox_toml import read_day_off, read_openings

ZONE = "America/New_York"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(ZONE)).timestamp()


@pytest.mark.parametrize(
    ("openings", "days_off", "start", "end", "hours"),
    [
        (["mon-fri 09:00-17:00"], [], "2027-01-08 16:00", "2027-01-11 10:00", 2),
        (["mon-fri 09:00-17:00"], ["2027-01-11"], "2027-01-08 16:00", "2027-01-12 10:00", 2),
        (["mon-sun 09:00-17:00"], ["12-25"], "2028-12-24 17:00", "2028-12-26 09:00", 0),
        (["fri,sat 22:00-04:00"], [], "2027-01-09 01:00", "2027-01-11 00:00", 9),
        (["sat-mon 09:00-12:00", "sun 11:00-13:00"], [], "2027-01-05 00:00", "2027-01-12 00:00", 10),
        (["sat 22:00-04:00"], [], "2027-03-13 00:00", "2027-03-15 00:00", 5),  # The clocks go forward.
        (["sat 22:00-04:00"], [], "2027-11-06 00:00", "2027-11-08 00:00", 7),  # They go back.
        (["sun 00:00-24:00"], [], "2027-11-06 00:00", "2027-11-09 00:00", 25),
    ],
)
def test_only_opening_time_counts(openings, days_off, start, end, hours):
    parsed = tuple(one for text in openings for one in read_openings(text))
    assert Hours(ZONE, parsed, tuple(map(read_day_off, days_off))).open_seconds(at(start), at(end)) == hours * 3600


@given(st.integers(1_700_000_000, 1_900_000_000), st.integers(0, 45 * 86400))
def test_a_source_that_never_closes_counts_every_second_once(start, length):
    assert Hours(ZONE, ALWAYS).open_seconds(start, start + length) == length


@pytest.mark.parametrize(("value", "expected"), [("1h30m", 5400), (" 0S ", 0), (2.5, 2.5), (timedelta(days=1), 86400)])
def test_durations(value, expected):
    assert units.seconds(value) == expected


@pytest.mark.parametrize("value", ["", "30", "5ms", "-1s", "1y", float("nan"), float("inf"), True, None])
def test_what_is_not_a_duration_is_refused(value):
    with pytest.raises(ValueError, match="not a duration"):
        units.seconds(value)


def test_spans_read_as_people_say_them():
    assert list(map(units.span, [0, 59, 3600, 3725, 86460, 90000])) == ["0s", "59s", "1h", "1h 2m", "1d", "1d 1h"]


def test_waits_double_up_to_the_longest_with_jitter():
    retry = Retry(first="10s", longest="1m")
    for failures, middle in ((1, 10), (2, 20), (3, 40), (4, 60), (5000, 60)):
        waits = {retry.wait(failures) for _ in range(20)}
        assert len(waits) > 1
        assert all(0.8 * middle <= wait <= 1.2 * middle for wait in waits)

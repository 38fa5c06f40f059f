from datetime import timedelta

import pytest

from rackpulse.presentation.periods import parse_period, parse_time
from rackpulse.system.errors import RackpulseError
from tests.support.samples import START


@pytest.mark.parametrize(
    ("text", "hours_ago"),
    [
        ("90m", 1.5),
        (" 2 D", 48),
        ("now", 0),
        ("2026-03-01", 12),
        ("2026-03-01 10:00", 2),
        ("2026-03-01T10:00+01:00", 3),
    ],
)
def test_spans_and_times(text, hours_ago):
    assert parse_time(text, START) == START - timedelta(hours=hours_ago)


@pytest.mark.parametrize(
    ("since", "until", "fault"),
    [
        ("01/03/2026", None, "neither"),
        ("999999w", None, "neither"),
        ("1066-10-14", None, "years"),
        ("1h", "2h", "empty"),
    ],
)
def test_a_bad_period_is_refused(since, until, fault):
    with pytest.raises(RackpulseError, match=fault):
        parse_period(since, until, START)

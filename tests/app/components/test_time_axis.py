from contextvars import copy_context
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from rackpulse.app.components.time_axis import ticks
from rackpulse.presentation.periods import set_reader_zone


@pytest.mark.parametrize(
    ("zone", "since", "until", "expected"),
    [
        ("Asia/Kathmandu", "03-01T12:00", "03-01T15:00", {"03-01T12:15": "18:00", "03-01T14:45": "20:30"}),
        # The clocks go forward, and there is no 02:00.
        ("Europe/Berlin", "03-28T23:00", "03-29T04:00", {"03-28T23:00": "Mar 29", "03-29T01:00": "03:00"}),
        ("Europe/Berlin", "10-22T00:00", "10-29T00:00", {"10-24T22:00": "Oct 25", "10-25T23:00": "Oct 26"}),
        ("UTC", "01-15T00:00", "07-15T00:00", {"02-01T00:00": "Feb 2026"}),
    ],
)
def test_ticks_are_round_on_the_readers_clock(zone, since, until, expected):
    def utc(text):
        return datetime.fromisoformat(f"2026-{text}Z")

    context = copy_context()
    context.run(set_reader_zone, ZoneInfo(zone))
    found = context.run(ticks, utc(since), utc(until))
    found = {moment.timestamp(): label for moment, label in found.items()}
    assert {moment: found.get(utc(moment).timestamp()) for moment in expected} == expected
    assert len(found) <= 9

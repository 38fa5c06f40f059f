"""The store's retention record: how many days each tier keeps, and how many days the store has run.

A clock can be wrong by any amount, so rows expire only when that count and the date agree.
"""

import time
from datetime import UTC, date, datetime
from typing import Annotated, Literal, NamedTuple

import msgspec

from rackpulse.config.retention import Days
from rackpulse.model.units import DAY
from rackpulse.sinks.storage.interface import Storage, get_json

RECORD_KEY = "retention.json"
Tier = Literal["keep_raw_days", "keep_minutes_days", "keep_logs_days"]
"""A tier is named after its setting."""
DEFAULT_DAYS: dict[Tier, int] = {"keep_raw_days": 7, "keep_minutes_days": 90, "keep_logs_days": 2}
_CLOCKS_AGREE_S = 120
_Count = Annotated[int, msgspec.Meta(ge=0)]


class Calendar(msgspec.Struct):
    """Counts the days on which the store has run, in a way that a wrong clock cannot speed up."""

    today: date
    """The date by the clock of the processor that last updated the record."""
    days_run: _Count = 0
    running_s: float = 0
    """How long processors have run since the last day was counted."""
    dates: dict[date, _Count] = {}
    """For each date on which the store has run, the last value of `days_run` on that date."""

    def advance_to(self, today: date, *, has_jumped: bool = False) -> None:
        """Count a day when the clock first passes into the next date. A jump counts only after 24 hours."""
        is_step = today == self.today + DAY and today not in self.dates and not has_jumped
        if is_step or (today != self.today and self.running_s >= DAY.total_seconds()):
            self.days_run, self.running_s = self.days_run + 1, 0
        self.today, self.dates[today] = today, self.days_run


class Arrival(msgspec.Struct):
    """The rows of one table whose retention counts from the same date."""

    rows: int
    days_run: _Count
    """The calendar's `days_run` when the last of these rows arrived."""


class Arrivals(msgspec.Struct):
    """When the rows of one table arrived."""

    days_run: _Count = 0
    """The calendar's `days_run` at the last update."""
    by_day: dict[date, Arrival] = {}

    def update(self, rows_by_day: dict[date, int], calendar: Calendar) -> None:
        """Record new rows. A file's date comes from its writer's clock, so trust only a recent date."""
        known, self.by_day = self.by_day, {}
        for day, rows in rows_by_day.items():
            if day in known and rows <= known[day].rows:
                days_run = known[day].days_run
            elif day in calendar.dates and calendar.dates[day] >= self.days_run - 1:
                days_run = calendar.dates[day]
            else:
                days_run = calendar.days_run
            self.by_day[day] = Arrival(rows, days_run)
        self.days_run = calendar.days_run


class RetentionRecord(msgspec.Struct):
    days: dict[str, Days]
    """The days that each tier keeps. If a tier is missing, its retention is unknown and its rows are kept."""
    calendar: Calendar
    arrivals: dict[str, Arrivals] = {}
    """The arrivals of each table."""


def read_uptime_s() -> float:
    """Unlike `time.monotonic`, this clock runs during a suspend, so waking up does not look like a jump."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class _ClockReading(NamedTuple):
    wall_s: float
    uptime_s: float
    days_run: int
    running_s: float


class CalendarClock:
    """Advances the calendar by the wall clock, and detects jumps by comparing that with the uptime."""

    def __init__(self) -> None:
        self._last: _ClockReading | None = None

    def advance(self, calendar: Calendar) -> None:
        wall_s, uptime_s, has_jumped = time.time(), read_uptime_s(), False
        if last := self._last:
            passed_s = uptime_s - last.uptime_s
            has_jumped = abs(wall_s - last.wall_s - passed_s) > _CLOCKS_AGREE_S
            if last.days_run == calendar.days_run:  # Another processor may have counted the same time.
                calendar.running_s = max(calendar.running_s, last.running_s + passed_s)
        calendar.advance_to(datetime.fromtimestamp(wall_s, UTC).date(), has_jumped=has_jumped)
        self._last = _ClockReading(wall_s, uptime_s, calendar.days_run, calendar.running_s)


def read_record(storage: Storage) -> RetentionRecord | None:
    """Return None if the record is missing or damaged."""
    return get_json(storage, RECORD_KEY, RetentionRecord)

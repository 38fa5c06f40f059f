"""What a store remembers for its retention: each tier's days, and how many days it has itself run.

A clock can be wrong by any amount, so rows are aged by that count as well as by the date.
"""

import time
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Literal, NamedTuple

import msgspec

from rackpulse.config.retention import Days
from rackpulse.sinks.storage.interface import Storage, get_json, put_json

RECORD_KEY = "retention.json"
Tier = Literal["keep_raw_days", "keep_minutes_days", "keep_logs_days"]
"""Named after its setting."""
DEFAULT_DAYS: dict[Tier, int] = {"keep_raw_days": 7, "keep_minutes_days": 90, "keep_logs_days": 2}
DAY = timedelta(days=1)
_CLOCKS_AGREE_S = 120
_Count = Annotated[int, msgspec.Meta(ge=0)]


class Calendar(msgspec.Struct):
    today: date
    """By the clock of the last processor that looked."""
    days_run: _Count = 0
    running_s: float = 0
    """The time for which a processor has run since the last day was counted."""
    dates: dict[date, _Count] = {}
    """For each date that the store has run on, `days_run` when it last did."""

    def turn_to(self, today: date, *, has_jumped: bool = False) -> None:
        """A step to the next date counts as a day, once. A jump counts only after a whole day of running."""
        is_step = today == self.today + DAY and today not in self.dates and not has_jumped
        if is_step or (today != self.today and self.running_s >= DAY.total_seconds()):
            self.days_run, self.running_s = self.days_run + 1, 0
        self.today, self.dates[today] = today, self.days_run


class Arrival(msgspec.Struct):
    rows: int
    days_run: _Count
    """The calendar's, when the last of them came."""


class Arrivals(msgspec.Struct):
    """Of one table."""

    days_run: _Count = 0
    """The calendar's, when these were last brought up to date."""
    by_day: dict[date, Arrival] = {}

    def update(self, rows_by_day: dict[date, int], calendar: Calendar) -> None:
        """A writer dates its files by its own clock. That is believed if the store has just had the date."""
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


class Record(msgspec.Struct):
    days: dict[str, Days]
    """By tier. One that is missing is not known, and its rows are kept."""
    calendar: Calendar
    arrivals: dict[str, Arrivals] = {}
    """By table."""


def read_uptime_s() -> float:
    """Unlike `time.monotonic`, it goes on while the machine is suspended, so waking is no jump."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


class _Reading(NamedTuple):
    wall_s: float
    uptime_s: float
    days_run: int
    running_s: float


class Timekeeper:
    """Turns the calendar by this process's wall clock, as far as the machine's uptime bears that out."""

    def __init__(self) -> None:
        self._last: _Reading | None = None

    def turn(self, calendar: Calendar) -> None:
        wall_s, uptime_s, has_jumped = time.time(), read_uptime_s(), False
        if last := self._last:
            passed_s = uptime_s - last.uptime_s
            has_jumped = abs(wall_s - last.wall_s - passed_s) > _CLOCKS_AGREE_S
            if last.days_run == calendar.days_run:  # Another processor may have counted the same time.
                calendar.running_s = max(calendar.running_s, last.running_s + passed_s)
        calendar.turn_to(datetime.fromtimestamp(wall_s, UTC).date(), has_jumped=has_jumped)
        self._last = _Reading(wall_s, uptime_s, calendar.days_run, calendar.running_s)


def read_record(storage: Storage) -> Record | None:
    """None if it is missing or damaged."""
    return get_json(storage, RECORD_KEY, Record)


def save_record(storage: Storage, record: Record) -> None:
    put_json(storage, RECORD_KEY, record)

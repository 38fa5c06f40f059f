"""Intervals of time, and the rounding of times to whole steps."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import accumulate
from typing import NamedTuple


class Interval(NamedTuple):
    since: datetime
    until: datetime

    @property
    def length(self) -> timedelta:
        return self.until - self.since

    def overlap(self, other: "Interval") -> timedelta:
        return max(min(self.until, other.until) - max(self.since, other.since), timedelta())


def total_s(intervals: Iterable[Interval]) -> float:
    return sum(interval.length.total_seconds() for interval in intervals)


def open_counts(intervals: Iterable[Interval]) -> list[tuple[int, datetime]]:
    """Return how many intervals are open after each start or end, with the time of that change."""
    changes = sorted(change for since, until in intervals for change in [(since, 1), (until, -1)])
    return list(zip(accumulate(step for _, step in changes), (at for at, _ in changes), strict=True))


def floor_time(ts: datetime, step_s: int) -> datetime:
    return datetime.fromtimestamp(ts.timestamp() // step_s * step_s, UTC)


def ceil_time(ts: datetime, step_s: int) -> datetime:
    return datetime.fromtimestamp(math.ceil(ts.timestamp() / step_s) * step_s, UTC)

"""Turns the raw counts of one open group of events into increases of the reading's fields."""

import errno
import time
from collections import Counter

from rackpulse.producers.collectors.perf.encodings import TSC_TICKS, PerfEvent
from rackpulse.producers.collectors.perf.kernel import OpenGroup, RawCounts

_MIN_COVERAGE = 0.05  # A group that ran for a smaller share of an interval is not scaled up to all of it.
_CLOCKS_AGREE_TO = 0.9  # NTP may slew the monotonic clock by a twelfth, but not the counters' clock.


class GroupMeter:
    def __init__(self, group: OpenGroup, events: list[PerfEvent]) -> None:
        self._group = group
        self._events = events
        self._last: tuple[RawCounts, int] | None = None

    def increases(self) -> Counter[str] | None:
        """Return the increases since the last call, or None if the group hardly ran."""
        asked_ns = time.monotonic_ns()
        now = self._group.read()
        last, self._last = self._last, (now, time.monotonic_ns())
        if last is None:
            return Counter()
        before, answered_ns = last
        enabled_ns, running_ns = now.enabled_ns - before.enabled_ns, now.running_ns - before.running_ns
        if enabled_ns <= _CLOCKS_AGREE_TO * (asked_ns - answered_ns):
            raise OSError(errno.ENODEV, "it stopped for good when its CPU went offline")
        return _scale(self._events, before, now) if running_ns >= _MIN_COVERAGE * enabled_ns else None

    def close(self) -> None:
        self._group.close()


def _scale(events: list[PerfEvent], before: RawCounts, now: RawCounts) -> Counter[str] | None:
    """Scale the counts up to what they would be if the group had run for the whole interval."""
    enabled_ns, running_ns = now.enabled_ns - before.enabled_ns, now.running_ns - before.running_ns
    fields: Counter[str] = Counter()
    for event, first, last in zip(events, before.values, now.values, strict=True):
        growth = (last - first) % 2**64
        if growth >= 2**63:  # The count fell, so something has written to the register.
            return None
        for field, weight in event.adds.items():
            fields[field] += weight * growth * enabled_ns // running_ns
    if TSC_TICKS in fields:
        if not (ticks := fields.pop(TSC_TICKS)):
            return None
        fields["unhalted_ns"] = fields["unhalted_ns"] * enabled_ns // ticks
    return fields

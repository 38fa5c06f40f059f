"""Turns one open group's raw counts into the fields' increases."""

import errno
import time
from collections import Counter

from rackpulse.producers.collectors.perf.events import TSC_TICKS, Event
from rackpulse.producers.collectors.perf.kernel import OpenGroup, Snapshot

_LEAST_COVERAGE = 0.05
"""A group that had the counters for less of an interval says too little about the rest of it."""
_CLOCKS_AGREE_TO = 0.9
"""The monotonic clock may be slewed by a twelfth, and the counters' clock is not."""


class Meter:
    def __init__(self, group: OpenGroup, events: list[Event]) -> None:
        self._group = group
        self._events = events
        self._last: tuple[Snapshot, int] | None = None

    def increases(self) -> Counter[str] | None:
        """Since the last call, so zeros at first. None if the group hardly ran; an OSError if it is dead."""
        asked_ns = time.monotonic_ns()
        now = self._group.read()
        last, self._last = self._last, (now, time.monotonic_ns())
        if last is None:
            return Counter()
        before, answered_ns = last
        enabled_ns, running_ns = now.enabled_ns - before.enabled_ns, now.running_ns - before.running_ns
        if enabled_ns <= _CLOCKS_AGREE_TO * (asked_ns - answered_ns):
            raise OSError(errno.ENODEV, "it stopped for good when its CPU went offline")
        return _weigh(self._events, before, now) if running_ns >= _LEAST_COVERAGE * enabled_ns else None

    def close(self) -> None:
        self._group.close()


def _weigh(events: list[Event], before: Snapshot, now: Snapshot) -> Counter[str] | None:
    """What the events would have added had they been on the counters all the time."""
    enabled_ns, running_ns = now.enabled_ns - before.enabled_ns, now.running_ns - before.running_ns
    fields: Counter[str] = Counter()
    for event, first, last in zip(events, before.values, now.values, strict=True):
        growth = (last - first) % 2**64
        if growth >= 2**63:  # It fell: someone has written to the register.
            return None
        for field, weight in event.adds.items():
            fields[field] += weight * growth * enabled_ns // running_ns
    if TSC_TICKS in fields:
        if not (ticks := fields.pop(TSC_TICKS)):
            return None
        fields["unhalted_ns"] = fields["unhalted_ns"] * enabled_ns // ticks
    return fields

"""Time as the simulator sees it. Events are planned in advance, so nodes can be sampled in any order."""

import random
from collections import defaultdict
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from rackpulse.model.units import MICRO
from rackpulse.simulator.noise import poisson

HOUR_S = 3600
NEVER_US = 2**62
State = TypeVar("State", bound=Struct)


class TimeSpan(NamedTuple):
    start_us: int
    end_us: int = NEVER_US

    def has(self, at_us: int) -> bool:
        return self.start_us <= at_us < self.end_us

    def overlap_us(self, other: "TimeSpan") -> int:
        return max(min(self.end_us, other.end_us) - max(self.start_us, other.start_us), 0)

    @property
    def length_s(self) -> float:
        return (self.end_us - self.start_us) / MICRO


def lasting(start_us: int, length_s: float) -> TimeSpan:
    return TimeSpan(start_us, start_us + round(length_s * MICRO))


class StateTimeline(Generic[State]):
    """A part's usual state, and the spans in which some of its fields differ."""

    def __init__(self, usual: State) -> None:
        self._usual = usual
        self._changes: list[tuple[TimeSpan, dict[str, Any]]] = []

    def during(self, span: TimeSpan, **changes: Any) -> None:
        self._changes.append((span, changes))

    def repair(self, at_us: int) -> None:
        """End the changes that are in force."""
        self._changes = [(span, changes) for span, changes in self._changes if not span.has(at_us)]

    def at(self, at_us: int) -> State:
        state = self._usual
        for span, changes in self._changes:
            if span.has(at_us):
                state = replace(state, **changes)
        return state


class Moment:
    """The time of one sample, by each of the clocks that a node's parts need."""

    def __init__(self, tick: TimeSpan, ts_us: int, uptime_us: int) -> None:
        self.tick = tick
        """In true time, from the previous sample to this one."""
        self.ts_us = ts_us
        """By the node's wall clock, which may be wrong."""
        self.uptime_us = uptime_us
        """Since the node's boot."""
        self.at_us, self.elapsed_us, self.elapsed_s = tick.end_us, tick.end_us - tick.start_us, tick.length_s


class CounterSet:
    """A device's counters, and what is going to happen to them."""

    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.counts: defaultdict[str, int] = defaultdict(int)
        self._growths: list[tuple[TimeSpan, dict[str, float]]] = []
        self._jumps: list[tuple[int, dict[str, int]]] = []
        self._clearings_us: list[int] = []

    def grow(self, span: TimeSpan, **per_s: float) -> None:
        self._growths.append((span, per_s))

    def jump(self, at_us: int, **counts: int) -> None:
        self._jumps.append((at_us, counts))

    def clear_at(self, at_us: int) -> None:
        self._clearings_us.append(at_us)

    def repair(self, at_us: int) -> None:
        """Clear the counters, and end their growth."""
        self.clear_at(at_us)
        self._growths = [(span, per_s) for span, per_s in self._growths if not span.has(at_us)]

    def advance(self, tick: TimeSpan) -> None:
        if self._clearings_us and any(map(tick.has, self._clearings_us)):
            self.counts.clear()
        for at_us, counts in self._jumps:
            if tick.has(at_us):
                for name, count in counts.items():
                    self.counts[name] += count
        for span, rates in self._growths:
            if overlap_us := span.overlap_us(tick):
                for name, per_s in rates.items():
                    self.counts[name] += poisson(self._rng, per_s * overlap_us / MICRO)

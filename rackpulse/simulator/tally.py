"""A device's counters, and what is going to happen to them."""

import random
from collections import defaultdict

from rackpulse.model.readings import MICRO
from rackpulse.simulator.noise import poisson
from rackpulse.simulator.timeline import TimeSpan


class CounterSet:
    def __init__(self, rng: random.Random) -> None:
        self._rng = rng
        self.counts: defaultdict[str, int] = defaultdict(int)
        self._growths: list[tuple[TimeSpan, dict[str, float]]] = []
        self._jumps: list[tuple[int, dict[str, int]]] = []
        self._clearings_us: list[int] = []

    def grows(self, span: TimeSpan, **per_s: float) -> None:
        self._growths.append((span, per_s))

    def jumps(self, at_us: int, **counts: int) -> None:
        self._jumps.append((at_us, counts))

    def is_cleared(self, at_us: int) -> None:
        self._clearings_us.append(at_us)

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

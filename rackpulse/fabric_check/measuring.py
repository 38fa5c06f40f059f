"""Runs the tests of pairs and of OS noise, and retests whatever looks poor."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from rackpulse.analysis.checks.comparison import Comparison
from rackpulse.config.check import CheckSettings, CheckThresholds
from rackpulse.fabric_check.meters import Meter
from rackpulse.fabric_check.progress import Progress
from rackpulse.fabric_check.rails import Rail
from rackpulse.fabric_check.schedule import (
    Pair,
    controls,
    disjoint,
    further_pairs,
    round_count,
    rounds,
    to_retest,
)
from rackpulse.fabric_check.workers import RequestFailedError, WorkerLostError, WorkerPool
from rackpulse.model.checks import Measurement
from rackpulse.model.readings.base import wire_text
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.producers.check_worker.orders import Equipment, MeasureNoise, PairTest

_TESTS: tuple[PairTest, ...] = ("bandwidth", "latency")
_NOISE_START_S = 5


def _with_history(earlier: Measurement | None, latest: Measurement) -> Measurement:
    """A retest keeps the time and the value of the first attempt."""
    if earlier:
        latest.ts_us, latest.attempts = earlier.ts_us, earlier.attempts + 1
        latest.first_value = earlier.value if earlier.attempts == 1 else earlier.first_value
    return latest


def _pair(one: Measurement) -> Pair:
    return str(one.node), str(one.peer)


class PairTests:
    """Measures the pairs of one rail."""

    def __init__(
        self, rail: Rail, pool: WorkerPool, meter: Meter, limits: CheckThresholds, *, shares_cpus: bool
    ) -> None:
        self.rail, self._shares_cpus = rail, shares_cpus
        self.rounds_done = 0
        self._pool, self._meter, self._limits = pool, meter, limits
        self._results: dict[PairTest, dict[Pair, Measurement]] = {test: {} for test in _TESTS}

    @property
    def measurements(self) -> list[Measurement]:
        return [one for results in self._results.values() for one in results.values()]

    async def run(self, progress: Progress, *, is_quick: bool) -> None:
        total = round_count(len(self.rail.links), is_quick=is_quick)
        for pairs in rounds(list(self.rail.links), is_quick=is_quick):
            progress.begin(f"{self.rail.name}, round {self.rounds_done + 1} of {total}")
            await self._round("bandwidth", pairs)
            await self._round("latency", pairs)
            self.rounds_done += 1
        for test in _TESTS:
            while due := await asyncio.to_thread(self._due, test):  # In a thread, so that heartbeats go on.
                # Half as many pairs at once, in case they only slowed each other down.
                pairs = disjoint(due, max(1, len(self.rail.links) // 4))
                progress.begin(f"{self.rail.name}, retesting {test}", extra_steps=-(-len(due) // len(pairs)))
                await self._round(test, pairs)
                await self._round("latency", (one for one in pairs if one not in self._results["latency"]))

    def _due(self, test: PairTest) -> list[Pair]:
        """The pairs to measure next: retests and further partners, and once there are none, controls."""
        if not (results := list(self._results[test].values())):
            return []
        comparison = Comparison(results, self._limits, self._meter.source)
        alive = list(filter(self._pool.is_alive, self.rail.links))
        for pairs in (
            [*map(_pair, to_retest(comparison, alive)), *further_pairs(comparison, alive)],
            map(_pair, controls(comparison, alive)),
        ):
            if due := [pair for pair in dict.fromkeys(pairs) if self._can_measure(test, pair)]:
                return due
        return []

    def _can_measure(self, test: PairTest, pair: Pair) -> bool:
        """Whether both nodes are alive. A pair that failed on bandwidth is not also failed on latency."""
        bandwidth = self._results["bandwidth"].get(pair)
        has_failed = test == "latency" and bandwidth is not None and bandwidth.value is None
        return self._pool.is_alive(*pair) and not has_failed

    async def _round(self, test: PairTest, pairs: Iterable[Pair]) -> None:
        due = [pair for pair in pairs if self._can_measure(test, pair)]
        # Nodes on one machine take turns, or their waits for its CPUs would be measured as latency.
        for together in [[pair] for pair in due] if test == "latency" and self._shares_cpus else [due]:
            await asyncio.gather(*(self._measure(test, pair) for pair in together))

    async def _measure(self, test: PairTest, pair: Pair) -> None:
        (node, peer), meter = pair, self._meter
        one = Measurement(
            ts_us=wall_clock_us(),
            test=test,
            node=node,
            peer=peer,
            device=self.rail.name,
            size_bytes=meter.sizes_bytes.get(test),
        )
        with suppress(WorkerLostError):
            try:
                value = await meter.measure(test, self.rail, node, peer)
                if test == "bandwidth":
                    one.sent, one.directions = value, 1
                    one.received = await meter.measure(test, self.rail, peer, node)
                    value = min(value, one.received)
                one.value = value
            except RequestFailedError as error:
                one.error = wire_text(str(error), 500)
            self._results[test][pair] = _with_history(self._results[test].get(pair), one)


class NoiseTests:
    """Measures OS noise by timing fixed work on each node."""

    def __init__(self, equipment: Mapping[str, Equipment], pool: WorkerPool, settings: CheckSettings) -> None:
        self._machines = {node: one.boot_id for node, one in equipment.items()}
        self._pool, self._settings = pool, settings
        self._results: dict[str, Measurement] = {}
        self.failures: dict[str, str] = {}
        self.are_comparable = len(set(self._machines.values())) == len(equipment)
        """False if some nodes share a machine, and so share its noise."""

    @property
    def measurements(self) -> list[Measurement]:
        return list(self._results.values())

    async def run(self, progress: Progress) -> None:
        progress.begin("noise")
        await self._round(self._machines)
        while self.are_comparable and self._results and (due := self._due()):
            progress.begin("retesting noise", extra_steps=1)
            await self._round(due)

    def _due(self) -> list[str]:
        comparison = Comparison(self.measurements, self._settings.thresholds, "")
        able = [node for node in self._machines if self._pool.is_alive(node) and node not in self.failures]
        return [str(one.node) for one in to_retest(comparison, able)]

    async def _round(self, nodes: Iterable[str]) -> None:
        by_machine = defaultdict(list)
        for node in nodes:
            by_machine[self._machines[node]].append(node)
        await asyncio.gather(*map(self._in_turn, by_machine.values()))

    async def _in_turn(self, nodes: Iterable[str]) -> None:
        order = MeasureNoise(self._settings.seconds)
        for node in nodes:
            one = Measurement(ts_us=wall_clock_us(), test="noise", node=node)
            try:
                one.value = await self._pool.workers[node].ask(order, float, order.seconds + _NOISE_START_S)
                self._results[node] = _with_history(self._results.get(node), one)
            except WorkerLostError:
                pass
            except RequestFailedError as error:
                self.failures[node] = str(error)

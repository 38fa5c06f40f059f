"""Measures OS noise by timing fixed work on each node, and retests the noisy ones."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress

from rackpulse.analysis.checks.comparison import Comparison
from rackpulse.config.check import CheckSettings
from rackpulse.fabric_check.pairs import replacing
from rackpulse.fabric_check.progress import Progress
from rackpulse.fabric_check.retests import to_retest
from rackpulse.fabric_check.workers import RequestFailedError, WorkerLostError, WorkerPool
from rackpulse.model.checks import Measurement
from rackpulse.producers.check_worker.orders import Equipment, MeasureNoise

_START_S = 5


class NoiseTests:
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
        seconds = self._settings.seconds
        for node in nodes:
            one = Measurement(ts_us=time.time_ns() // 1000, test="noise", node=node)
            try:
                with suppress(WorkerLostError):
                    one.value = await self._pool.workers[node].ask(
                        MeasureNoise(seconds), float, seconds + _START_S
                    )
                    self._results[node] = replacing(self._results.get(node), one)
            except RequestFailedError as error:
                self.failures[node] = str(error)

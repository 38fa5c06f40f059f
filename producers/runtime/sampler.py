"""Runs a node's collectors on each tick, and returns their readings as one sample."""

import asyncio
import time
from pathlib import Path
from typing import Self

from rackpulse.config.agent import AgentSettings
from rackpulse.model import Sample
from rackpulse.producers.collectors.registry import create_collectors
from rackpulse.producers.host.system import read_boot_id
from rackpulse.producers.runtime.health import CollectionError, Health, HealthReporter
from rackpulse.producers.runtime.logs import AgentLog
from rackpulse.producers.runtime.read_queue import ReadQueue
from rackpulse.producers.runtime.size_limit import SizeLimiter
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import log

_FIRST_SLOW_TICKS = 2  # The first ticks all count as slow, so that slow collectors' rates are known soon.
_EXCLUDED = CollectionError("everything", "off", "the settings exclude it", "See exclude_sources.")


class Sampler:
    def __init__(self, settings: AgentSettings, spool_folder: Path | None = None) -> None:
        """If it is given the spool's folder, the sampler obeys `rackpulse pause`."""
        if not (settings.root / "proc").is_dir() and not (settings.root / "sys").is_dir():
            raise RackpulseError(f"the root {settings.root} holds neither a proc nor a sys folder")
        self._settings = settings
        self._boot_id = read_boot_id(settings.root)
        self.collectors = create_collectors(settings, spool_folder)
        for collector in self.collectors:
            if collector.name in settings.exclude_sources:
                collector.why_off = _EXCLUDED
        self._active = [collector for collector in self.collectors if not collector.why_off]
        # Two groups are read side by side, so that only the collectors that need the GPUs wait for them.
        sharing_s = min(0.05, settings.interval / 20)
        self._queues = {needs_gpus: ReadQueue(sharing_s) for needs_gpus in (False, True)}
        self._agent_log, self._health_reporter, self._limiter = AgentLog(), HealthReporter(), SizeLimiter()
        self._tick_count = self._slow_interval_number = 0

    async def __aenter__(self) -> Self:
        log.addHandler(self._agent_log)
        for collector in self._active:
            await collector.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        log.removeHandler(self._agent_log)
        for queue in self._queues.values():
            queue.close()
        for collector in self._active:
            await collector.close()

    @property
    def health(self) -> dict[str, Health]:
        """Each collector's health by its name. A collector that has not been read yet is left out."""
        return {
            collector.name: health
            for collector in self.collectors
            if (health := Health([collector.why_off]) if collector.why_off else collector.health())
        }

    async def sample(self, ts_us: int) -> Sample:
        settings, is_slow_tick = self._settings, self._is_slow_tick(ts_us)
        host_reads = asyncio.create_task(self._collect(is_slow_tick, needs_gpus=False))
        await self._collect(is_slow_tick, needs_gpus=True)
        await host_reads
        sample = Sample(
            node=settings.node,
            ts_us=ts_us,
            tick_ms=settings.tick_ms,
            slow_tick_ms=settings.slow_tick_ms,
            boot_id=self._boot_id,
        )
        for collector in self._active:
            collector.add_to(sample)
        self._health_reporter.report(sample, self.health, is_slow_tick)
        sample.logs += self._agent_log.take()
        self._limiter.fit(sample)
        return sample

    def _is_slow_tick(self, ts_us: int) -> bool:
        number = ts_us // (self._settings.slow_tick_ms * 1000)
        is_slow = number != self._slow_interval_number or self._tick_count < _FIRST_SLOW_TICKS
        self._slow_interval_number, self._tick_count = number, self._tick_count + 1
        return is_slow

    async def _collect(self, is_slow_tick: bool, *, needs_gpus: bool) -> None:
        deadline_s = time.monotonic() + 0.8 * self._settings.interval
        for collector in self._active:
            if collector.needs_gpus == needs_gpus:
                await collector.collect(is_slow_tick, self._queues[needs_gpus])
        await self._queues[needs_gpus].run(deadline_s)

"""Measures the CPU and memory that sampling this node takes, child processes included."""

import asyncio
import time
from contextlib import suppress
from typing import NamedTuple

import psutil
from msgspec.structs import replace

from rackpulse.config.agent import AgentSettings
from rackpulse.model.timestamps import wall_clock_us
from rackpulse.producers.runtime.sampler import Sampler

TICKS = 10
_WARM_UP_TICKS = 2  # The first ticks read everything, even what is seldom read.


class SamplingCost(NamedTuple):
    cpu_pct: float  # Of one core.
    memory_bytes: int


async def measure_cost(settings: AgentSettings) -> SamplingCost:
    """Sample once a second. Writing to the spool and sending to Kafka are not included."""
    async with Sampler(replace(settings, interval=1.0)) as sampler:
        for _ in range(_WARM_UP_TICKS):
            await sampler.sample(wall_clock_us())
        started_s, (cpu_before_s, _) = time.monotonic(), _resource_use()
        for tick in range(1, TICKS + 1):
            await sampler.sample(wall_clock_us())
            await asyncio.sleep(started_s + tick - time.monotonic())
        cpu_s, memory_bytes = _resource_use()
    return SamplingCost(100 * (cpu_s - cpu_before_s) / TICKS, memory_bytes)


def _resource_use() -> tuple[float, int]:
    """Return the CPU seconds, including those of children that have ended, and the resident bytes."""
    cpu_s, memory_bytes = 0.0, 0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            times = process.cpu_times()
            cpu_s += times.user + times.system + times.children_user + times.children_system
            memory_bytes += process.memory_info().rss
    return cpu_s, memory_bytes

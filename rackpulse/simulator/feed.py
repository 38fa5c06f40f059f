"""Writes a simulated cluster's samples into a spool, from where they take the real path."""

import asyncio
import time
from pathlib import Path

from rackpulse.model.settings import Settings
from rackpulse.simulator.cluster import build_cluster
from rackpulse.stream.spool import Spool
from rackpulse.system.logs import log
from rackpulse.system.waiting import ticks

_HISTORY_TICK_MS = 10_000
_HISTORY_TICKS = 360
_HISTORY_SAMPLES = 20_000
"""Shortens the history of a large cluster, so that the demo starts quickly."""


async def feed(
    settings: Settings, spool_folder: Path, node_count: int, seed: int, stop: asyncio.Event
) -> None:
    """Up to an hour of history, unless the spool was fed before, and then live samples until `stop`."""
    step_us = _HISTORY_TICK_MS * 1000
    now_us = time.time_ns() // 1000 // step_us * step_us
    with Spool(spool_folder, "writer", limit_bytes=settings.spool_limit_mb * 10**6) as spool:
        count = 0 if spool.end_offset() else min(_HISTORY_TICKS, _HISTORY_SAMPLES // node_count)
        nodes = build_cluster(node_count, seed, boot_us=now_us - count * step_us)
        log.info("Simulating %d nodes, with %d minutes of history", node_count, count * step_us // 60_000_000)
        past_us = range(now_us - (count - 1) * step_us, now_us + 1, step_us)
        history = (node.sample(ts_us, _HISTORY_TICK_MS) for ts_us in past_us for node in nodes)
        await asyncio.to_thread(spool.append_samples, history)
        async for ts_us in ticks(settings.tick_ms, stop, settings.duration):
            await asyncio.to_thread(
                spool.append_samples, [node.sample(ts_us, settings.tick_ms) for node in nodes]
            )

"""Writes a simulated cluster's samples into a spool, from where they take the real path."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from itertools import chain
from pathlib import Path

from rackpulse.analysis.alerts.revisions import AlertFollower
from rackpulse.config.drain import DrainSettings
from rackpulse.config.settings import Settings
from rackpulse.config.watching import CurrentSettings
from rackpulse.model import Alert, Sample
from rackpulse.model.messages import check_messages
from rackpulse.model.units import MICRO
from rackpulse.operations.actor import Actor
from rackpulse.operations.drains import Drains
from rackpulse.operations.service import DrainService
from rackpulse.presentation.formatting import counted
from rackpulse.simulator.checks import past_checks
from rackpulse.simulator.cluster import HISTORY_S, DemoCluster
from rackpulse.simulator.controller import SimulatedController
from rackpulse.sinks.storage.store import Store
from rackpulse.stream.spool.queue import Spool
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.errors import RackpulseError
from rackpulse.system.logs import log
from rackpulse.system.waiting import ticks

_FINE_S, _FINE_STEP_S = 900, 5
_HISTORY_SAMPLES = 6000
"""A large cluster gets coarser history, so that the demo starts as quickly."""
_DRAIN = DrainSettings(rules=("xid", "gpu_ecc", "gpu_lost"), dry_run=False, most_held_pct=25)
"""The demo drains for real, since only simulated nodes are at stake."""


def past_ticks(now_s: int, node_count: int) -> list[tuple[int, int]]:
    """Each tick of the history and its interval, in seconds: fine for the last minutes, and coarse before."""
    most = _HISTORY_SAMPLES // node_count // 2
    fine_from_s = now_s // _FINE_STEP_S * _FINE_STEP_S - min(_FINE_S, most * _FINE_STEP_S)
    step_s = 60 * math.ceil(HISTORY_S / 60 / most)
    coarse = range((now_s - HISTORY_S) // step_s * step_s, fine_from_s, step_s)
    fine = range(fine_from_s, now_s + 1, _FINE_STEP_S)
    return [(ts_s, part.step) for part in (coarse, fine) for ts_s in part]


async def feed(
    settings: Settings, spool_folder: Path, node_count: int, seed: int, stop: asyncio.Event
) -> None:
    """Hours of history, unless the spool was fed before, and then live samples until `stop`."""
    now_s = int(time.time())
    with Spool(spool_folder, "writer", limit_bytes=settings.spool_limit_mb * 10**6) as spool:
        past = [] if spool.end_offset() else past_ticks(now_s, node_count)
        cluster = DemoCluster(node_count, seed, (past[0][0] if past else now_s) * MICRO, now_s * MICRO)
        log.info(
            "Simulating %s%s",
            counted(node_count, "node"),
            f", with {HISTORY_S // 3600} hours of history" if past else "",
        )
        controller = SimulatedController(cluster.fleet)

        def samples(ts_us: int, tick_ms: int) -> list[Sample]:
            controller.report(of_tick := cluster.samples(ts_us, tick_ms))
            return of_tick

        history = (sample for ts_s, step_s in past for sample in samples(ts_s * MICRO, step_s * 1000))
        # They end before the history's jobs begin, as a check needs idle nodes.
        checks = past_checks(cluster, seed, past[0][0] * MICRO) if past else []
        await asyncio.to_thread(spool.append_samples, chain(*map(check_messages, checks), history))
        store = Store(settings.data)
        service = DrainService(
            store, Drains(controller, controller), CurrentSettings(settings.with_keys(drain=_DRAIN))
        )
        draining = asyncio.create_task(service.run(_firing_in(settings.data)))
        try:
            async for ts_us in ticks(settings.agent.tick_ms, stop, settings.duration):
                with suppress(RackpulseError):  # The bucket may be away.
                    controller.prepare_tick(ts_us, await asyncio.to_thread(Actor(store).read))
                await asyncio.to_thread(spool.append_samples, samples(ts_us, settings.agent.tick_ms))
        finally:
            draining.cancel()


def _firing_in(data: StoreAddress) -> Callable[[], Awaitable[list[Alert]]]:
    follower, latest = AlertFollower(data), dict[str, Alert]()

    async def firing() -> list[Alert]:
        for alert in await asyncio.to_thread(follower.poll):
            if alert.revision >= latest.get(alert.id, alert).revision:
                latest[alert.id] = alert
        return [alert for alert in latest.values() if alert.state == "firing"]

    return firing

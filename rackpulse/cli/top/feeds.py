"""The feeds of `top`: this machine, Kafka and the store. Each yields None while the node is unknown."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress
from datetime import UTC, datetime

from rackpulse.analysis.recent import VIEWS, LiveRows, RecentRows, stored_recent
from rackpulse.config.agent import AgentSettings
from rackpulse.stream.kafka.access import Brokers
from rackpulse.system.addresses import StoreAddress
from rackpulse.system.errors import repeated_after_damage
from rackpulse.system.waiting import ticks, wait_for_event

Feed = AsyncGenerator[RecentRows | None, None]
_NOT_SHOWN = ("disk", "filesystem", "sensor", "bmc", "process", "inference", "log_files")
_STORE_EVERY_S = 5


async def from_this_machine(settings: AgentSettings, stop: asyncio.Event) -> Feed:
    from rackpulse.producers.runtime.sampler import Sampler

    rows, has_rates = LiveRows(), False
    settings = settings.with_keys(exclude_sources=(*settings.exclude_sources, *_NOT_SHOWN))
    async with Sampler(settings) as sampler:
        async for ts_us in ticks(settings.tick_ms, stop):
            rows.add(await sampler.sample(ts_us))
            if has_rates:
                yield rows.recent()
            has_rates = True


async def from_kafka(brokers: Brokers, node: str, stop: asyncio.Event) -> Feed:
    from rackpulse.stream.kafka.follow import follow_node

    rows = LiveRows()
    async with follow_node(brokers, node) as (follower, samples):
        while not stop.is_set():
            for sample in samples:
                rows.add(sample)
            if samples:
                rows.note_arrival(datetime.now(UTC))
            yield rows.recent()
            await wait_for_event(stop, 1)
            samples = await follower.poll(0.1)


async def from_store(data: StoreAddress, node: str, stop: asyncio.Event) -> Feed:
    from rackpulse.sinks.storage.s3_access import BucketUnavailableError
    from rackpulse.sinks.views.create import opened_views

    @repeated_after_damage
    def read() -> RecentRows | None:
        with opened_views(data, VIEWS) as connection:
            return stored_recent(connection, node, datetime.now(UTC))

    recent = await asyncio.to_thread(read)
    while not stop.is_set():
        yield recent
        if not await wait_for_event(stop, _STORE_EVERY_S):
            with suppress(BucketUnavailableError):  # The screen shows how old its rows are.
                recent = await asyncio.to_thread(read)

"""Opens the store and the stream that the settings name, and builds a processor on them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from rackpulse.config.settings import Settings
from rackpulse.config.watching import SettingsWatcher
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.processors.rules.reloading import Reloader
from rackpulse.processors.service import Processor
from rackpulse.processors.store_copies import feeds_original, join_store, standing_by
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.retention import declaring_retention
from rackpulse.stream.interface import Stream
from rackpulse.stream.kafka.access import brokers_of
from rackpulse.stream.kafka.stream import open_kafka_stream
from rackpulse.stream.spool.last_reader import read_last_reader, save_last_reader
from rackpulse.stream.spool.stream import follow_local_stream, open_local_stream
from rackpulse.system.addresses import local_folder
from rackpulse.system.logs import log
from rackpulse.system.spool_safety import make_safe_parents


@asynccontextmanager
async def open_processor(
    settings: Settings, spool_folder: Path | None, watcher: SettingsWatcher | None = None
) -> AsyncIterator[Processor]:
    """The processor reads from Kafka if the settings name brokers, and otherwise from the spool."""
    store, rules = Store(settings.data), NodeRules(settings.alerts)
    identity = await asyncio.to_thread(store.prepare)
    brokers = brokers_of(settings.kafka) if settings.kafka.brokers else None
    last_reader = None
    if spool_folder and not brokers:
        make_safe_parents(spool_folder, local_folder(settings.data))
        last_reader = read_last_reader(spool_folder)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        location = await enter(join_store(store, identity.id, brokers, last_reader))
        await asyncio.to_thread(stack.enter_context, declaring_retention(store, settings.retention))
        stream: Stream
        if brokers:
            stream = await enter(open_kafka_stream(brokers, location.group, settings.kafka.partitions))
            stream = await enter(standing_by(stream, store, identity.id, location, brokers))
        else:
            assert spool_folder
            if location.is_standby:
                log.warning(
                    "Standing by as a copy of %s, which goes on reading the spool and publishing alerts. "
                    "To replace the original, rename or delete it and start again",
                    location.original,
                )
            is_shared = feeds_original(spool_folder, store, location)
            stream = await enter((follow_local_stream if is_shared else open_local_stream)(spool_folder))
            if not location.is_standby:
                save_last_reader(spool_folder, str(store))
        reloader = Reloader(store, settings.alerts, watcher)
        yield Processor(store, stream, rules, reloader, settings.retention, settings.heartbeat)

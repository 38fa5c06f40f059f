"""Opens a store and its input, and makes a processor of them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from pathlib import Path

from rackpulse.model.settings import Settings
from rackpulse.processors.rules.node.engine import NodeRules
from rackpulse.processors.service import Processor
from rackpulse.sinks.store import Store
from rackpulse.sinks.views_file import refresh_views_file
from rackpulse.stream.access import brokers_of
from rackpulse.stream.interface import Stream
from rackpulse.stream.kafka import open_kafka_stream
from rackpulse.stream.local import open_local_stream


@asynccontextmanager
async def open_processor(settings: Settings, spool_folder: Path | None) -> AsyncIterator[Processor]:
    """A processor on Kafka if the settings name it, and otherwise on the spool."""
    store, rules = Store(settings.data), NodeRules(settings)
    identity = await asyncio.to_thread(store.prepare)
    opening: AbstractAsyncContextManager[Stream]
    if settings.kafka:
        # A group for each store: its processors share the partitions, and another store gets them all too.
        opening = open_kafka_stream(brokers_of(settings), f"rackpulse-{identity.id}", settings.partitions)
    else:
        assert spool_folder
        opening = open_local_stream(spool_folder)
    async with opening as stream:
        await asyncio.to_thread(refresh_views_file, store)
        yield Processor(store, stream, settings, rules)

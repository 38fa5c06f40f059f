"""The spool as a stream of one partition, for a machine without a broker."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

from rackpulse.model import ALERTS_TOPIC, DEAD_LETTERS_TOPIC
from rackpulse.stream.feed import SpoolFeed
from rackpulse.stream.interface import Assignment, FeedBatch, Outgoing, Partition, Record
from rackpulse.stream.spool.queue import Spool
from rackpulse.system.errors import RackpulseError

_BATCH_BYTES = 4_000_000


class LocalStream:
    """Implements `Stream`. `outputs` has a spool for each topic that is published to."""

    def __init__(self, samples: Spool, outputs: Mapping[str, Spool]) -> None:
        self._samples = samples
        self._outputs = outputs
        self._partition = samples.partition
        self._announced = False
        self._position: int | None = None

    async def poll(self, timeout_s: float) -> Assignment | dict[Partition, list[Record]]:
        if not self._announced:
            self._announced = True
            return Assignment([self._partition])
        records = await self._read()
        if not records:
            await asyncio.sleep(timeout_s)
            records = await self._read()
        return {self._partition: records} if records else {}

    def seek(self, partition: Partition, offset: int) -> None:
        if offset > self._samples.end_offset():
            raise RackpulseError(
                f"the spool in {self._samples.folder} ends before offset {offset}, which the store already "
                "has: it is an older copy; delete it so that it starts anew"
            )
        self._position = offset

    def leave(self) -> None:
        self._position = None

    def join(self) -> None:
        self._announced = False

    def partition_count(self) -> int:
        return 1

    async def end_offsets(self) -> dict[Partition, int]:
        end = await asyncio.to_thread(self._samples.end_offset)
        holds_records = await asyncio.to_thread(self._samples.read, 0, 0)
        return {self._partition: end} if holds_records else {}

    async def release(self, offsets: Mapping[Partition, int]) -> None:
        await asyncio.to_thread(self._samples.release, offsets[self._partition])

    async def publish(self, messages: Sequence[Outgoing]) -> None:
        for topic, key, payload in messages:
            await asyncio.to_thread(self._outputs[topic].append, key, payload)

    async def read_dead_letters(self, offsets: Mapping[str, int]) -> FeedBatch:
        return await SpoolFeed(lambda: [self._samples.folder], DEAD_LETTERS_TOPIC).read(offsets)

    async def _read(self) -> list[Record]:
        if self._position is None:
            return []
        found = await asyncio.to_thread(self._samples.read, self._position, _BATCH_BYTES)
        records = [record for _, record in found]
        if records:
            self._position = records[-1].offset + 1
        return records


class _FollowedStream(LocalStream):
    async def release(self, offsets: Mapping[Partition, int]) -> None:
        """Release nothing, since the spool's own reader does that."""

    async def publish(self, messages: Sequence[Outgoing]) -> None:
        """Publish nothing, since the spool's own reader publishes the same messages."""


@asynccontextmanager
async def follow_local_stream(folder: Path) -> AsyncIterator[LocalStream]:
    """Open a spool that belongs to another processor, without changing it."""
    with Spool(folder, "follower") as samples:
        yield _FollowedStream(samples, {})


@asynccontextmanager
async def open_local_stream(folder: Path) -> AsyncIterator[LocalStream]:
    """Open a spool as its only reader. Alerts and dead letters go to separate spools in its folder."""
    with ExitStack() as stack:
        samples = stack.enter_context(Spool(folder, "reader"))
        topics = (ALERTS_TOPIC, DEAD_LETTERS_TOPIC)
        outputs = {topic: stack.enter_context(Spool(folder, "writer", topic)) for topic in topics}
        yield LocalStream(samples, outputs)

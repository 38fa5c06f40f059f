"""Reads the alerts or the dead letters, for a consumer that keeps its own offsets and ignores repeats.

A feed joins no consumer group, creates no topic and deletes nothing. Offsets are keyed by `Partition.id`, so
a recreated topic or spool is read from its start.
"""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from aiokafka import AIOKafkaClient, AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.errors import UnknownTopicOrPartitionError

from rackpulse.model import ALERTS_TOPIC
from rackpulse.stream.interface import FeedBatch, Partition, StreamUnavailableError
from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.kafka.broker import calling_kafka, stop_quickly
from rackpulse.stream.kafka.topic_ids import fetch_stream_name
from rackpulse.stream.spool.queue import Spool, has_spool
from rackpulse.system.logs import Warnings, log

BATCH_BYTES = 1_000_000
LIST_PARTITIONS_EVERY_S = 30


class SpoolFeed:
    def __init__(self, folders: Callable[[], Iterable[Path]], topic: str = ALERTS_TOPIC) -> None:
        """`folders` is called on each read, since the processor that creates a spool may start later."""
        self._folders, self._topic = folders, topic
        self._warnings = Warnings()

    async def read(self, offsets: Mapping[str, int]) -> FeedBatch:
        return await asyncio.to_thread(self._read, offsets)

    async def aclose(self) -> None:
        pass

    def _read(self, offsets: Mapping[str, int]) -> FeedBatch:
        wanted = list(self._folders())
        folders = [folder for folder in wanted if has_spool(folder, self._topic)]
        if not folders:
            self._warnings.warn("absent", f"Waiting: no processor has used the spool in {wanted[0]}")
        payloads: list[bytes | None] = []
        moved, is_last = {}, True
        for folder in folders:
            with Spool(folder, "follower", self._topic) as spool:
                name, end = spool.partition.id, spool.end_offset()
                if offsets.get(name, 0) == end:
                    continue
                oldest = next((record.offset for _, record in spool.read(0, 0)), end)
                start = _resume_at(self._topic, offsets.get(name), oldest, end)
                records = [record for _, record in spool.read(start, BATCH_BYTES)]
            payloads += [record.payload for record in records]
            moved[name] = records[-1].offset + 1 if records else end
            is_last &= moved[name] >= end
        return FeedBatch(payloads, moved, is_last)


class KafkaFeed:
    def __init__(self, brokers: Brokers, topic: str = ALERTS_TOPIC) -> None:
        self._brokers, self._topic = brokers, topic
        self._client: AIOKafkaClient | None = None
        self._consumer: AIOKafkaConsumer | None = None
        self._stream = ""
        self._list_again_at_s = 0.0
        self._warnings = Warnings()

    async def read(self, offsets: Mapping[str, int]) -> FeedBatch:
        try:
            async with calling_kafka(self._brokers):
                return await self._read(offsets)
        except (StreamUnavailableError, asyncio.CancelledError):
            await self.aclose()  # The clients may be half started, so the next read makes new ones.
            raise

    async def aclose(self) -> None:
        await self._stop_consumer()
        client, self._client = self._client, None
        if client:
            await stop_quickly(client.close())

    async def _read(self, offsets: Mapping[str, int]) -> FeedBatch:
        consumer = await self._consumer_of_topic()
        if consumer is None:
            self._warnings.warn("absent", f"Waiting: Kafka at {self._brokers} has no topic {self._topic}")
            return FeedBatch([], {}, True)
        payloads: list[bytes | None] = []
        moved, is_last = {}, True
        for partition, end in (await consumer.end_offsets(list(consumer.assignment()))).items():
            name = Partition(self._stream, partition.partition).id
            if offsets.get(name, 0) == end:
                continue
            oldest = (await consumer.beginning_offsets([partition]))[partition]
            start = _resume_at(self._topic, offsets.get(name), oldest, end)
            found, moved[name] = await _fetch(consumer, partition, start, end)
            payloads += found
            is_last &= moved[name] >= end
        return FeedBatch(payloads, moved, is_last)

    async def _consumer_of_topic(self) -> AIOKafkaConsumer | None:
        """Return a consumer with all of the topic's partitions paused, or None if there is no topic."""
        if self._client is None:
            self._client = AIOKafkaClient(**self._brokers.options)
            await self._client.bootstrap()
        try:
            stream = await fetch_stream_name(self._client, self._topic)
        except UnknownTopicOrPartitionError:
            await self._stop_consumer()
            return None
        if self._consumer and stream == self._stream and time.monotonic() < self._list_again_at_s:
            return self._consumer
        # Listing all topics is costly, but asking for only ours would make some brokers create it.
        numbers = (await self._client.fetch_all_metadata()).partitions_for_topic(self._topic) or ()
        partitions = {TopicPartition(self._topic, number) for number in numbers}
        self._list_again_at_s = time.monotonic() + LIST_PARTITIONS_EVERY_S
        if self._consumer is None or (stream, partitions) != (self._stream, self._consumer.assignment()):
            await self._stop_consumer()
            self._stream = stream
            if partitions:
                await self._start_consumer(partitions)
        return self._consumer

    async def _start_consumer(self, partitions: set[TopicPartition]) -> None:
        self._consumer = AIOKafkaConsumer(
            **self._brokers.options,
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            fetch_max_wait_ms=50,  # A waiting fetch holds up our other requests.
        )
        await self._consumer.start()
        self._consumer.assign(list(partitions))
        self._consumer.pause(*partitions)

    async def _stop_consumer(self) -> None:
        consumer, self._consumer = self._consumer, None
        if consumer:
            await stop_quickly(consumer.stop())


async def _fetch(
    consumer: AIOKafkaConsumer, partition: TopicPartition, start: int, end: int
) -> tuple[list[bytes | None], int]:
    """Return the next payloads from `start` on, and the offset after them."""
    consumer.seek(partition, start)
    consumer.resume(partition)
    records: list[ConsumerRecord] = []
    while not records and await consumer.position(partition) < end:
        records = (await consumer.getmany(partition, timeout_ms=200)).get(partition, [])
    consumer.pause(partition)
    return [record.value for record in records], await consumer.position(partition)


def _resume_at(topic: str, offset: int | None, oldest: int, end: int) -> int:
    """Return `offset` if the partition has it, and otherwise the oldest offset."""
    if offset is None:
        return oldest
    if offset < oldest:
        log.warning("%d messages of %s expired before they were read", oldest - offset, topic)
    elif offset > end:
        log.warning("%s has lost messages that were read, so it is read again from its start", topic)
    return offset if oldest <= offset <= end else oldest

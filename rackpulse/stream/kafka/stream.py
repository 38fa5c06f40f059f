"""The samples topic as a stream, whose partitions a consumer group shares among the processors."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import AsyncExitStack, aclosing, asynccontextmanager

from aiokafka import AIOKafkaConsumer, ConsumerRebalanceListener, TopicPartition
from aiokafka.errors import NoOffsetForPartitionError, OffsetOutOfRangeError

from rackpulse.model import DEAD_LETTERS_TOPIC, SAMPLES_TOPIC
from rackpulse.stream.feed import KafkaFeed
from rackpulse.stream.interface import (
    Assignment,
    FeedBatch,
    Outgoing,
    Partition,
    Record,
    StreamUnavailableError,
)
from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.kafka.broker import REQUEST_TIMEOUT_S, Sender, calling_kafka, stop_quickly
from rackpulse.stream.kafka.topic_ids import fetch_stream_name
from rackpulse.system.errors import RackpulseError

_BATCH_RECORDS = 1_000


class _RebalanceListener(ConsumerRebalanceListener):  # type: ignore[misc]
    """Records rebalances for `poll` to act on, because aiokafka swallows whatever a listener raises."""

    def __init__(self, consumer: AIOKafkaConsumer) -> None:
        self._consumer = consumer
        self.rebalancing = True
        self.announced = False
        """Whether `poll` has returned the current assignment."""

    def on_partitions_revoked(self, revoked: Iterable[TopicPartition]) -> None:
        self.rebalancing, self.announced = True, False

    def on_partitions_assigned(self, assigned: Iterable[TopicPartition]) -> None:
        self._consumer.pause(*assigned)
        self.rebalancing, self.announced = False, False


class KafkaStream:
    """Implements `Stream`."""

    def __init__(
        self, brokers: Brokers, consumer: AIOKafkaConsumer, sender: Sender, dead_letters: KafkaFeed
    ) -> None:
        self._brokers, self._consumer, self._sender = brokers, consumer, sender
        self._dead_letters = dead_letters
        self._listener = _RebalanceListener(consumer)
        self._name = ""
        self._partition_count = 0
        self.join()

    def join(self) -> None:
        self._consumer.subscribe([SAMPLES_TOPIC], listener=self._listener)

    def leave(self) -> None:
        self._listener.on_partitions_revoked([])
        self._consumer.unsubscribe()

    def partition_count(self) -> int:
        known = len(self._consumer.partitions_for_topic(SAMPLES_TOPIC) or ())
        self._partition_count = known or self._partition_count  # In an outage, the client may know none.
        return self._partition_count

    async def poll(self, timeout_s: float) -> Assignment | dict[Partition, list[Record]]:
        try:
            return await self._poll(timeout_s)
        except StreamUnavailableError:
            # Records may have been fetched but not returned, so make the reader seek again.
            self._listener.announced = False
            raise

    def seek(self, partition: Partition, offset: int) -> None:
        if self._listener.announced:  # Otherwise a new assignment is coming, and the reader will seek again.
            self._consumer.seek(_to_kafka(partition), offset)
            self._consumer.resume(_to_kafka(partition))

    async def end_offsets(self) -> dict[Partition, int]:
        numbers = self._consumer.partitions_for_topic(SAMPLES_TOPIC) or ()
        if not (partitions := [TopicPartition(SAMPLES_TOPIC, number) for number in numbers]):
            return {}
        async with calling_kafka(self._brokers):
            starts = await self._consumer.beginning_offsets(partitions)
            ends = await self._consumer.end_offsets(partitions)
        return {Partition(self._name, one.partition): end for one, end in ends.items() if end > starts[one]}

    async def release(self, offsets: Mapping[Partition, int]) -> None:
        """Commit the offsets to the group, for tools that monitor lag. We resume from the store's offsets."""
        owned = {
            _to_kafka(partition): offset
            for partition, offset in offsets.items()
            if partition.stream == self._name and _to_kafka(partition) in self._consumer.assignment()
        }
        if owned and self._listener.announced:
            async with calling_kafka(self._brokers, timeout_s=2):
                await self._consumer.commit(owned)

    async def publish(self, messages: Sequence[Outgoing]) -> None:
        await self._sender.send(messages)

    async def read_dead_letters(self, offsets: Mapping[str, int]) -> FeedBatch:
        batch = await self._dead_letters.read(offsets)
        if batch.is_last:
            await self._dead_letters.aclose()
        return batch

    async def _poll(self, timeout_s: float) -> Assignment | dict[Partition, list[Record]]:
        fetched, out_of_range = {}, {}
        async with calling_kafka(self._brokers, timeout_s + REQUEST_TIMEOUT_S):
            try:
                # During a rebalance, `getmany` ignores its own timeout.
                async with asyncio.timeout(timeout_s + 0.1):
                    fetched = await self._consumer.getmany(
                        timeout_ms=timeout_s * 1000, max_records=_BATCH_RECORDS
                    )
            except OffsetOutOfRangeError as error:
                out_of_range = error.args[0]
            # A partition has no offset until the reader seeks in it.
            except (TimeoutError, NoOffsetForPartitionError):
                pass
        # Ask after the fetch, so that no record of a recreated topic is returned under the old name.
        async with self._sender.connected() as producer:
            name = await fetch_stream_name(producer.client, SAMPLES_TOPIC)
        if self._listener.rebalancing:
            return {}
        if name != self._name or not self._listener.announced:
            return self._announce(name)
        for partition, offset in out_of_range.items():
            await self._skip_expired(partition, offset)
        return {
            Partition(name, partition.partition): [Record(record.offset, record.value) for record in records]
            for partition, records in fetched.items()
        }

    def _announce(self, name: str) -> Assignment:
        owned = sorted(self._consumer.assignment())
        self._consumer.pause(*owned)
        self._name, self._listener.announced = name, True
        return Assignment([Partition(name, partition.partition) for partition in owned])

    async def _skip_expired(self, partition: TopicPartition, offset: int) -> None:
        async with calling_kafka(self._brokers):
            oldest = (await self._consumer.beginning_offsets([partition]))[partition]
        if offset > oldest:
            raise RackpulseError(
                f"partition {partition.partition} of {SAMPLES_TOPIC} ends before offset {offset}, which the "
                "store already has: the broker has lost data; delete the topic so that it starts anew"
            )
        self.seek(Partition(self._name, partition.partition), oldest)


def _to_kafka(partition: Partition) -> TopicPartition:
    return TopicPartition(SAMPLES_TOPIC, partition.number)


@asynccontextmanager
async def open_kafka_stream(brokers: Brokers, group: str, partitions: int) -> AsyncIterator[KafkaStream]:
    """Join the group, after creating any missing topic with `partitions` partitions for samples."""
    async with AsyncExitStack() as stack:
        sender = Sender(brokers, partitions)
        stack.push_async_callback(sender.close)
        await sender.connect()
        consumer = AIOKafkaConsumer(
            **brokers.options,
            group_id=group,
            enable_auto_commit=False,
            auto_offset_reset="none",  # Otherwise records that expired unread would pass unnoticed.
            heartbeat_interval_ms=1000,
            metadata_max_age_ms=30_000,
        )
        stack.push_async_callback(lambda: stop_quickly(consumer.stop()))
        async with calling_kafka(brokers):
            await consumer.start()
        dead_letters = await stack.enter_async_context(aclosing(KafkaFeed(brokers, DEAD_LETTERS_TOPIC)))
        yield KafkaStream(brokers, consumer, sender, dead_letters)

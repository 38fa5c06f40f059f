"""Follows one node's samples in Kafka as they arrive, without joining a group or creating a topic."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiokafka import AIOKafkaConsumer, ConsumerRecord, TopicPartition
from aiokafka.partitioner import DefaultPartitioner

from rackpulse.model import SAMPLES_TOPIC, BadMessageError, Sample, decode_samples
from rackpulse.model.packed import decode_packed
from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.kafka.broker import REQUEST_TIMEOUT_S, calling_kafka, stop_quickly
from rackpulse.system.errors import RackpulseError

LOOK_BACK_S = 120
_CATCH_UP_S = 60
_TAIL_RECORDS = (2**8, 2**10, 2**12, 2**14, 2**16)


class NodeFollower:
    """Finds a node's samples by offset alone, since clocks may be wrong and records may have no timestamp."""

    def __init__(self, brokers: Brokers, consumer: AIOKafkaConsumer, node: str) -> None:
        self._brokers, self._consumer, self._node = brokers, consumer, node

    async def catch_up(self, numbers: list[int]) -> list[Sample]:
        """Return the node's latest samples.

        The partition that its name hashes to is read first. If partitions were added, it may use another.
        """
        likely = DefaultPartitioner()(self._node.encode(), numbers, numbers)
        for number in sorted(numbers, key=lambda number: number != likely):
            async with calling_kafka(self._brokers, _CATCH_UP_S):
                if samples := await self._read_tail(TopicPartition(SAMPLES_TOPIC, number)):
                    return samples
        return []

    async def poll(self, timeout_s: float) -> list[Sample]:
        async with calling_kafka(self._brokers, timeout_s + REQUEST_TIMEOUT_S):
            records = await self._fetch(timeout_s)
        samples: list[Sample] = []
        for record in records:
            with suppress(BadMessageError):
                samples += decode_samples(record.value) if record.key == self._node.encode() else ()
        return samples

    async def _read_tail(self, partition: TopicPartition) -> list[Sample]:
        """Read a growing tail of the partition, until it holds `LOOK_BACK_S` of samples from some node."""
        consumer = self._consumer
        consumer.assign([partition])
        oldest = (await consumer.beginning_offsets([partition]))[partition]
        end = (await consumer.end_offsets([partition]))[partition]
        for count in _TAIL_RECORDS:
            consumer.seek(partition, max(end - count, oldest))
            ours, sampled_ms = list[Sample](), Counter[str]()
            while await consumer.position(partition) < end:
                for record in await self._fetch(0.2):
                    # Unpack only our node's readings, since unpacking them all would take too long.
                    with suppress(BadMessageError):
                        message = decode_packed(record.value)
                        sampled_ms[message.node] += message.ticks * message.tick_ms
                        ours += decode_samples(record.value) if message.node == self._node else ()
            if end - count <= oldest or max(sampled_ms.values(), default=0) >= LOOK_BACK_S * 1000:
                break
        return ours

    async def _fetch(self, timeout_s: float) -> list[ConsumerRecord]:
        fetched = await self._consumer.getmany(timeout_ms=timeout_s * 1000)
        return [record for records in fetched.values() for record in records]


@asynccontextmanager
async def follow_node(brokers: Brokers, node: str) -> AsyncIterator[tuple[NodeFollower, list[Sample]]]:
    """Yield a follower, and the node's samples of about the last two minutes or more."""
    consumer = AIOKafkaConsumer(**brokers.options, enable_auto_commit=False)
    try:
        async with calling_kafka(brokers):
            await consumer.start()
            if SAMPLES_TOPIC not in await consumer.topics():
                cause = "no agent has sent to it" + (", or its ACLs hide it" if brokers.is_secured else "")
                raise RackpulseError(f"Kafka at {brokers} has no topic {SAMPLES_TOPIC}: {cause}")
            consumer.assign([TopicPartition(SAMPLES_TOPIC, 0)])
            await consumer.end_offsets([TopicPartition(SAMPLES_TOPIC, 0)])  # Fetches the topic's metadata.
        follower = NodeFollower(brokers, consumer, node)
        yield follower, await follower.catch_up(sorted(consumer.partitions_for_topic(SAMPLES_TOPIC)))
    finally:
        await stop_quickly(consumer.stop())

"""One node's samples from Kafka as they come. It joins no group and creates no topic."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.partitioner import DefaultPartitioner

from rackpulse.model import SAMPLES_TOPIC, BadMessageError, Sample, decode_sample
from rackpulse.stream.access import Brokers
from rackpulse.stream.broker import REQUEST_TIMEOUT_S, reaching, stop_quickly
from rackpulse.system.errors import RackpulseError

LOOK_BACK_S = 120
_CATCH_UP_S = 60


class NodeFollower:
    def __init__(self, brokers: Brokers, consumer: AIOKafkaConsumer, node: str) -> None:
        self._brokers, self._consumer, self._key = brokers, consumer, node.encode()

    async def catch_up(self, partitions: list[int]) -> list[Sample]:
        """The node's recent samples. It may have stayed in another partition than its name hashes to."""
        likely = DefaultPartitioner()(self._key, partitions, partitions)
        return await self._read_recent([likely]) or await self._read_recent(partitions)

    async def poll(self, timeout_s: float) -> list[Sample]:
        async with reaching(self._brokers, timeout_s + REQUEST_TIMEOUT_S):
            fetched = await self._consumer.getmany(timeout_ms=timeout_s * 1000)
        samples = []
        for partition, records in fetched.items():
            for record in records:
                if record.key == self._key:
                    with suppress(BadMessageError):
                        samples.append(decode_sample(record.value))
            if samples:
                self._consumer.pause(*self._consumer.assignment() - {partition})
                break
        return samples

    async def _read_recent(self, numbers: list[int]) -> list[Sample]:
        partitions = [TopicPartition(SAMPLES_TOPIC, number) for number in numbers]
        self._consumer.assign(partitions)
        async with reaching(self._brokers):
            ends = await self._consumer.end_offsets(partitions)
            since_ms = round((time.time() - LOOK_BACK_S) * 1000)
            starts = await self._consumer.offsets_for_times(dict.fromkeys(partitions, since_ms))
        for partition, start in starts.items():
            self._consumer.seek(partition, start.offset if start else ends[partition])
        samples: list[Sample] = []
        async with reaching(self._brokers, _CATCH_UP_S):
            while await self._is_behind(ends):
                samples += await self.poll(0.2)
        return samples

    async def _is_behind(self, ends: dict[TopicPartition, int]) -> bool:
        followed = ends.keys() - self._consumer.paused()
        return any([await self._consumer.position(partition) < ends[partition] for partition in followed])


@asynccontextmanager
async def follow_node(brokers: Brokers, node: str) -> AsyncIterator[tuple[NodeFollower, list[Sample]]]:
    """A follower, and the samples of the last two minutes."""
    consumer = AIOKafkaConsumer(**brokers.options, enable_auto_commit=False)
    try:
        async with reaching(brokers):
            await consumer.start()
            if SAMPLES_TOPIC not in await consumer.topics():
                cause = "no agent has sent to it" + (", or its ACLs hide it" if brokers.is_secured else "")
                raise RackpulseError(f"Kafka at {brokers} has no topic {SAMPLES_TOPIC}: {cause}")
            consumer.assign([TopicPartition(SAMPLES_TOPIC, 0)])
            await consumer.end_offsets([TopicPartition(SAMPLES_TOPIC, 0)])  # Makes it learn the partitions.
        follower = NodeFollower(brokers, consumer, node)
        yield follower, await follower.catch_up(sorted(consumer.partitions_for_topic(SAMPLES_TOPIC)))
    finally:
        await stop_quickly(consumer.stop())

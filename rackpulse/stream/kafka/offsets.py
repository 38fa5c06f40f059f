"""Finds the offsets that the samples topic holds, without creating or joining anything."""

import asyncio
from collections import defaultdict

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError
from aiokafka.protocol.offset import OffsetRequest

from rackpulse.model import SAMPLES_TOPIC
from rackpulse.stream.interface import Partition
from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.kafka.broker import calling_kafka, stop_quickly
from rackpulse.stream.kafka.topic_ids import fetch_stream_name

REQUEST_TIMEOUT_MS, _ALL_REQUESTS_S = 3000, 8
_EARLIEST, _LATEST = -2, -1


async def fetch_offset_ranges(brokers: Brokers) -> dict[Partition, range | None]:
    """Return each partition's offsets, or None if its leader does not answer. A missing topic gives {}."""
    client = AIOKafkaClient(**brokers.options, request_timeout_ms=REQUEST_TIMEOUT_MS)
    try:
        async with calling_kafka(brokers, _ALL_REQUESTS_S):
            await client.bootstrap()
            # Asking for our topic alone would make some brokers create it.
            cluster = await client.fetch_all_metadata()
            try:
                stream = await fetch_stream_name(client, SAMPLES_TOPIC)
            except UnknownTopicOrPartitionError:
                return {}
            numbers = sorted(cluster.partitions_for_topic(SAMPLES_TOPIC) or ())
            by_leader = defaultdict(list)
            for number in numbers:
                leader = cluster.leader_for_partition(TopicPartition(SAMPLES_TOPIC, number))
                if leader not in (None, -1):
                    by_leader[leader].append(number)
            answers = await asyncio.gather(*(_fetch_from_leader(client, *one) for one in by_leader.items()))
            held = {number: offsets for answer in answers for number, offsets in answer.items()}
            return {Partition(stream, number): held.get(number) for number in numbers}
    finally:
        await stop_quickly(client.close())


async def _fetch_from_leader(client: AIOKafkaClient, leader: int, numbers: list[int]) -> dict[int, range]:
    async def offsets(which: int) -> dict[int, int]:
        request = OffsetRequest(-1, 0, [(SAMPLES_TOPIC, [(number, which) for number in numbers])])
        [(_, partitions)] = (await client.send(leader, request)).topics
        return {number: offset for number, error_code, _, offset in partitions if not error_code}

    try:
        starts, ends = await offsets(_EARLIEST), await offsets(_LATEST)
    except KafkaError:  # Still report the other brokers' partitions.
        return {}
    return {number: range(starts[number], ends[number]) for number in starts.keys() & ends.keys()}

"""Finds the offsets that the samples topic and a spool hold, without creating or joining anything."""

import asyncio
import sqlite3
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from aiokafka import AIOKafkaClient, TopicPartition
from aiokafka.errors import KafkaError, UnknownTopicOrPartitionError
from aiokafka.protocol.offset import OffsetRequest

from rackpulse.model import SAMPLES_TOPIC, BadMessageError, decode_sample
from rackpulse.stream.interface import Partition
from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.kafka.broker import calling_kafka, stop_quickly
from rackpulse.stream.kafka.topic_ids import fetch_stream_name
from rackpulse.stream.spool.queue import has_spool, has_writer, read_version, spool_partition
from rackpulse.system.errors import RackpulseError, describe

REQUEST_TIMEOUT_MS, _ALL_REQUESTS_S = 3000, 8
_EARLIEST, _LATEST = -2, -1
# One statement gives a consistent view. Positions have no holes, so no slow count(*) is needed.
_SPOOL_QUERY = """SELECT id, end_offset, dropped, coalesce((SELECT min(position) FROM messages), end_offset),
    (SELECT payload FROM messages ORDER BY position LIMIT 1) FROM spool"""


class SpoolState(NamedTuple):
    folder: Path
    partition: Partition
    held: range
    dropped: int
    oldest_ts_us: int | None
    has_agent: bool


def inspect_spool(folder: Path) -> SpoolState | None:
    """Return the state of the spool, or None if there is none. Unlike `Spool`, this needs no write access."""
    path = folder / f"{SAMPLES_TOPIC}.sqlite"
    try:
        if not has_spool(folder, SAMPLES_TOPIC):
            return None
        # Even in read-only mode SQLite would create a missing log, and the agent may be unable to write ours.
        mode = "mode=ro" if path.with_suffix(".sqlite-wal").exists() else "immutable=1"
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?{mode}", timeout=2, uri=True)) as db:
            if read_version(db, path) == 0:  # The spool is still being created.
                return None
            [(spool_id, end, dropped, start, oldest)] = db.execute(_SPOOL_QUERY)
        partition = spool_partition(spool_id)
        return SpoolState(folder, partition, range(start, end), dropped, _ts_us(oldest), has_writer(folder))
    except (sqlite3.Error, OSError, ValueError) as error:
        raise RackpulseError(f"cannot read the spool {path}: {describe(error)}") from error


def _ts_us(payload: bytes | None) -> int | None:
    try:
        return decode_sample(payload).ts_us
    except BadMessageError:
        return None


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

"""What a processor relies on, from the spool and from Kafka alike."""

import asyncio
import shutil

import pytest
from aiokafka import TopicPartition
from aiokafka.admin import RecordsToDelete

from rackpulse.model import ALERTS_TOPIC, DEAD_LETTERS_TOPIC, SAMPLES_TOPIC
from rackpulse.stream.interface import Outgoing
from rackpulse.stream.kafka.stream import open_kafka_stream
from rackpulse.stream.spool.queue import Spool
from rackpulse.stream.spool.stream import open_local_stream
from rackpulse.system.errors import RackpulseError
from tests.support.streams import assignment, take

pytestmark = pytest.mark.slow


class OnSpool:
    def __init__(self, folder):
        self._folder = folder

    def open(self):
        return open_local_stream(self._folder)

    async def send(self, payloads):
        with Spool(self._folder, "writer") as spool:
            for payload in payloads:
                spool.append(b"key", payload)

    async def expire(self, offset):
        with Spool(self._folder, "writer") as spool:
            spool.release(offset)

    async def destroy(self):
        shutil.rmtree(self._folder)

    def published(self, topic):
        with Spool(self._folder, "reader", topic) as spool:
            return [key + b" " + record.payload for key, record in spool.read(0, 10**6)]


class OnKafka:
    def __init__(self, broker, group):
        self._broker, self._group = broker, group
        self.send, self.destroy = broker.send, broker.drop_topics

    def open(self):
        return open_kafka_stream(self._broker.access, self._group, partitions=1)

    async def expire(self, offset):
        async with self._broker.admin() as admin:
            await admin.delete_records({TopicPartition(SAMPLES_TOPIC, 0): RecordsToDelete(offset)})

    def published(self, topic):
        return self._broker.kcat(topic, "%k %s\\n")


@pytest.fixture(params=["spool", "kafka"])
def backend(request, tmp_path):
    if request.param == "spool":
        return OnSpool(tmp_path / "spool")
    return OnKafka(request.getfixturevalue("broker"), tmp_path.name)


async def test_records_come_in_order_from_the_sought_offset_and_not_before(backend):
    async with backend.open() as stream:
        await backend.send([b"a", b"b", b"c"])
        [partition] = await assignment(stream)
        assert await stream.poll(0.3) == {}
        stream.seek(partition, 1)
        assert await take(stream, partition, 2) == [(1, b"b"), (2, b"c")]
        await backend.send([b"d"])
        assert await take(stream, partition, 1) == [(3, b"d")]


async def test_a_later_reader_finds_the_same_partition_and_all_that_was_not_released(backend):
    async with backend.open() as stream:
        await backend.send([b"a", b"b"])
        [partition] = await assignment(stream)
        stream.seek(partition, 0)
        await take(stream, partition, 2)
        await stream.release({partition: 1})
    async with backend.open() as stream:
        assert await assignment(stream) == [partition]
        stream.seek(partition, 1)
        assert await take(stream, partition, 1) == [(1, b"b")]


async def test_expired_records_show_as_a_jump_in_the_offsets(backend):
    async with backend.open() as stream:
        await backend.send([b"a", b"b", b"c"])
        await backend.expire(2)
        [partition] = await assignment(stream)
        stream.seek(partition, 0)
        assert await take(stream, partition, 1) == [(2, b"c")]


async def test_end_offsets_name_only_partitions_that_hold_records(backend):
    async with backend.open() as stream:
        [partition] = await assignment(stream)
        assert await stream.end_offsets() == {}
        await backend.send([b"a", b"b"])
        assert await stream.end_offsets() == {partition: 2}
        await backend.expire(2)
        assert await stream.end_offsets() == {}


async def test_a_recreated_stream_has_another_name(backend):
    async with backend.open() as stream:
        before = await assignment(stream)
    await backend.destroy()
    async with backend.open() as stream:
        assert await assignment(stream) != before


async def test_published_messages_reach_their_topics(backend):
    async with backend.open() as stream:
        await stream.publish([Outgoing(ALERTS_TOPIC, b"1", b"a"), Outgoing(DEAD_LETTERS_TOPIC, b"2", b"b")])
    assert await asyncio.to_thread(backend.published, ALERTS_TOPIC) == [b"1 a"]
    assert await asyncio.to_thread(backend.published, DEAD_LETTERS_TOPIC) == [b"2 b"]


async def test_a_stream_that_ends_before_the_stored_offset_stops_the_reader(backend):
    async def resume_at_10(stream):
        [partition] = await assignment(stream)
        stream.seek(partition, 10)
        await take(stream, partition, 1)

    async with backend.open() as stream:
        with pytest.raises(RackpulseError, match="ends before offset 10"):
            await resume_at_10(stream)

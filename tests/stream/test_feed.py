import asyncio
import shutil
from contextlib import aclosing

import pytest
from aiokafka import AIOKafkaProducer
from aiokafka.admin import NewPartitions

from rackpulse.model import ALERTS_TOPIC
from rackpulse.stream import feed as feed_module
from rackpulse.stream.feed import KafkaFeed, SpoolFeed
from rackpulse.stream.interface import StreamUnavailableError
from rackpulse.stream.kafka.broker import create_missing_topics
from rackpulse.stream.spool.queue import Spool


async def read_all(feed, offsets):
    """Read all new messages and advance `offsets`. Failures are retried, since a new topic takes a moment."""
    found, is_last = [], False
    async with asyncio.timeout(90):
        while not is_last:
            try:
                payloads, moved, is_last = await feed.read(offsets)
            except StreamUnavailableError:
                await asyncio.sleep(0.1)
            else:
                found += payloads
                offsets |= moved
    return found


def append(folder, *payloads):
    with Spool(folder, "writer", ALERTS_TOPIC) as spool:
        for payload in payloads:
            spool.append(b"key", payload)


async def produce(broker, *payloads, partition=0):
    await create_missing_topics(broker.access, 1)
    async with AIOKafkaProducer(bootstrap_servers=broker.address, acks="all") as producer:
        for payload in payloads:
            await producer.send_and_wait(ALERTS_TOPIC, payload, b"key", partition)


async def test_a_spool_is_awaited_followed_and_read_anew_when_recreated(tmp_path, monkeypatch):
    monkeypatch.setattr(feed_module, "BATCH_BYTES", 1)
    folder, offsets = tmp_path / "spool", {}
    feed = SpoolFeed(lambda: [folder])
    assert await read_all(feed, offsets) == [] and not folder.exists()
    append(folder, b"1", b"2")
    assert await read_all(feed, offsets) == [b"1", b"2"]
    append(folder, b"3")
    assert await read_all(feed, offsets) == [b"3"]
    assert await read_all(feed, {}) == [b"1", b"2", b"3"]
    shutil.rmtree(folder)
    append(folder, b"4", b"5", b"6")
    assert await read_all(feed, offsets) == [b"4", b"5", b"6"]


@pytest.mark.parametrize(
    ("offset", "warning"), [(1, "2 messages of rackpulse.alerts expired"), (9, "has lost")]
)
async def test_an_offset_that_the_topic_lacks_is_reported(tmp_path, caplog, offset, warning):
    append(tmp_path, b"0", b"1", b"2", b"3")
    with Spool(tmp_path, "reader", ALERTS_TOPIC) as spool:
        spool.release(3)
    assert await read_all(SpoolFeed(lambda: [tmp_path]), {f"spool-{spool.id}.0": offset}) == [b"3"]
    assert warning in caplog.text


async def test_a_topic_is_awaited_followed_as_it_grows_and_read_anew_when_recreated(broker, monkeypatch):
    offsets = {}
    async with aclosing(KafkaFeed(broker.access)) as feed, broker.admin() as admin:
        assert await read_all(feed, offsets) == [] and ALERTS_TOPIC not in await admin.list_topics()
        await produce(broker, b"1", None)
        assert await read_all(feed, offsets) == [b"1", None]
        await produce(broker, b"2")
        assert await read_all(feed, offsets) == [b"2"]
        assert await read_all(feed, {}) == [b"1", None, b"2"]

        monkeypatch.setattr(feed_module, "LIST_PARTITIONS_EVERY_S", 0)
        await broker.drop_topics()
        await produce(broker, b"3", b"4", b"5")
        assert await read_all(feed, offsets) == [b"3", b"4", b"5"]
        await admin.create_partitions({ALERTS_TOPIC: NewPartitions(2)})
        await produce(broker, b"6", partition=1)
        assert await read_all(feed, offsets) == [b"6"]

import asyncio
from contextlib import suppress

import pytest

from rackpulse.stream.interface import Assignment, StreamUnavailableError
from rackpulse.stream.kafka.stream import open_kafka_stream
from tests.support.streams import assignment, take


async def test_missing_topics_are_created(broker):
    async with open_kafka_stream(broker.access, "create", partitions=5), broker.admin() as admin:
        topics = {topic["topic"]: len(topic["partitions"]) for topic in await admin.describe_topics()}
    assert (
        topics.items() >= {"rackpulse.samples": 5, "rackpulse.alerts": 1, "rackpulse.dead-letters": 1}.items()
    )


async def test_members_of_a_group_share_the_partitions_and_take_over(broker):
    async with open_kafka_stream(broker.access, "share", partitions=4) as first:
        everything = await assignment(first)
        async with open_kafka_stream(broker.access, "share", partitions=4) as second:
            halves = await asyncio.gather(assignment(first), assignment(second))
            await broker.send([b"a"])
            assert await first.end_offsets() == await second.end_offsets() == {everything[0]: 1}
        assert [len(half) for half in halves] == [2, 2]
        assert sorted(halves[0] + halves[1]) == everything == await assignment(first)


@pytest.mark.slow
async def test_a_topic_recreated_under_a_reader_is_never_read_under_the_old_name(broker):
    async with open_kafka_stream(broker.access, "recreate", partitions=1) as stream:
        [old] = await assignment(stream)
        await broker.send([b"old"])
        stream.seek(old, 0)
        await take(stream, old, 1)
        await broker.drop_topics()
        async with open_kafka_stream(broker.access, "other", partitions=1):
            await broker.send([b"new 0", b"new 1"])
        found = []
        while len(found) < 2:
            with suppress(StreamUnavailableError):
                polled = await stream.poll(0.1)
                if isinstance(polled, Assignment):
                    for partition in polled.partitions:
                        stream.seek(partition, 0)
                else:
                    assert old not in polled
                    found += [record for records in polled.values() for record in records]
        assert found == [(0, b"new 0"), (1, b"new 1")]


async def test_a_member_that_leaves_hands_over_its_partitions_until_it_joins_again(broker):
    async with open_kafka_stream(broker.access, "leave", partitions=4) as first:
        await assignment(first)
        async with open_kafka_stream(broker.access, "leave", partitions=4) as second:
            await asyncio.gather(assignment(first), assignment(second))
            first.leave()
            assert len(await assignment(second)) == second.partition_count() == 4
            first.join()
            assert list(map(len, await asyncio.gather(assignment(first), assignment(second)))) == [2, 2]

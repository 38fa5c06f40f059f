import asyncio
import sys
import time

import pytest
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from rackpulse.model import SAMPLES_TOPIC
from rackpulse.stream.kafka.broker import Sender
from tests.support.clocks import WrongClock
from tests.support.kafka import STRICT_TIMESTAMPS, TOPICS
from tests.support.programs import wait_until

YEAR_S = 365 * 86_400
PUBLISH = """
import asyncio, sys
from rackpulse.stream.kafka.access import Brokers
from rackpulse.stream.interface import Outgoing
from rackpulse.stream.kafka.stream import open_kafka_stream

async def main(address, *topics):
    async with open_kafka_stream(Brokers(address), "clock", 1) as stream:
        await stream.publish([Outgoing(topic, b"key", b"value") for topic in topics])

asyncio.run(main(*sys.argv[1:]))
"""


def timestamps_ms(broker, topic):
    return list(map(int, broker.kcat(topic, "%T\\n")))


@pytest.mark.parametrize("offset_s", [YEAR_S, pytest.param(-YEAR_S, marks=pytest.mark.slow)])
async def test_a_strict_topic_takes_all_that_is_sent_under_a_wrong_clock(
    broker, programs, tmp_path, offset_s
):
    await broker.create_topics(STRICT_TIMESTAMPS)
    wrong = WrongClock(tmp_path / "clock", offset_s).environment
    options = ["--kafka", broker.address, "--spool", tmp_path / "spool"]
    agent = programs.rackpulse("agent", *options, env=wrong)
    programs.start(sys.executable, "-c", PUBLISH, broker.address, *TOPICS[1:], env=wrong).finish()
    wait_until(lambda: timestamps_ms(broker, SAMPLES_TOPIC) or "Invalid" in agent.output or agent.poll())
    agent.interrupt()
    # With no timestamp, retention goes by when the broker last wrote the segment.
    assert [set(timestamps_ms(broker, topic)) for topic in TOPICS] == [{-1}] * 3


@pytest.mark.parametrize("exists", [False, True])
async def test_the_broker_stamps_the_records_of_new_and_existing_topics(broker, exists):
    if exists:
        await broker.create_topics({"retention.ms": "123456789"})
    sender, began_ms = Sender(broker.access, 1), time.time() * 1000
    async with asyncio.timeout(60):
        for topic in TOPICS:
            newest_ms = -1
            while newest_ms == -1:  # A changed setting takes the broker a moment.
                await sender.send_in_order(topic, 0, [(b"key", b"value")])
                newest_ms = timestamps_ms(broker, topic)[-1]
            assert began_ms < newest_ms < time.time() * 1000
    await sender.close()
    async with broker.admin() as admin:
        retention = ConfigResource(ConfigResourceType.TOPIC, SAMPLES_TOPIC, {"retention.ms": None})
        [answer] = await admin.describe_configs([retention])
    [(*_, [(_, retention_ms, *_)])] = answer.resources
    assert int(retention_ms) == (123456789 if exists else 7 * 86_400_000)

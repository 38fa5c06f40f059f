import pytest

from rackpulse.model import SAMPLES_TOPIC, encode
from rackpulse.stream.kafka.broker import Sender
from rackpulse.stream.kafka.follow import LOOK_BACK_S, follow_node
from tests.support.kafka import STRICT_TIMESTAMPS
from tests.support.samples import sample


@pytest.mark.parametrize("config", [STRICT_TIMESTAMPS, {}], ids=["no timestamps", "the broker's"])
async def test_the_last_two_minutes_are_found_without_any_clock_and_without_reading_all(broker, config):
    await broker.create_topics(config)
    nodes, seconds = [f"n{number}" for number in range(5)], range(1000)
    samples = [sample(0, "gone"), *(sample(second, node) for second in seconds for node in nodes)]
    messages = [(b"junk", b"junk"), *((one.node.encode(), encode(one)) for one in samples)]
    sender = Sender(broker.access, 1)
    assert await sender.send_in_order(SAMPLES_TOPIC, 0, messages) == len(messages)
    await sender.close()
    async with follow_node(broker.access, "n3") as (_, found):
        assert LOOK_BACK_S <= len(found) < len(seconds)
        assert found == [sample(second, "n3") for second in seconds[-len(found) :]]
    async with follow_node(broker.access, "gone") as (_, found):
        assert found == []

import asyncio

from aiokafka.admin import NewPartitions

from rackpulse.model import SAMPLES_TOPIC
from rackpulse.stream.forwarder import Forwarder
from rackpulse.stream.kafka.follow import follow_node
from rackpulse.stream.spool.queue import Spool
from rackpulse.system.errors import RackpulseError
from tests.support.samples import sample


async def forward(broker, spool, samples):
    spool.append_samples(samples)
    forwarder = Forwarder(spool, broker.access, partitions=2)
    forwarder.finish()
    await forwarder.run()
    assert spool.waiting() == 0


async def test_nodes_are_keyed_and_stay_in_their_partitions_when_more_are_added(broker, tmp_path):
    nodes = [f"n{number}" for number in range(8)]
    with Spool(tmp_path, "writer") as spool:
        await forward(broker, spool, [sample(0, node) for node in nodes])
        async with broker.admin() as admin:
            await admin.create_partitions({SAMPLES_TOPIC: NewPartitions(7)})
        await forward(broker, spool, [sample(1, node) for node in nodes])
    placed = [tuple(line.decode().split()) for line in broker.kcat(SAMPLES_TOPIC, "%k %p\\n")]
    assert len(placed) == 16
    assert sorted(node for node, _ in set(placed)) == nodes
    assert {partition for _, partition in placed} == {"0", "1"}


async def test_a_backlog_larger_than_a_request_arrives_whole(broker, tmp_path):
    ports = [{"device": f"mlx5_{number}", "tx_bytes": 2**50} for number in range(100)]
    with Spool(tmp_path, "writer") as spool:
        await forward(broker, spool, (sample(second, nic=ports) for second in range(1000)))
    async with follow_node(broker.access, "n1") as (_, arrived):
        assert [one.sequence for one in arrived] == list(range(1000))


async def test_a_spool_that_cannot_be_written_neither_stops_nor_repeats_the_sending(
    broker, tmp_path, monkeypatch
):
    def refuse(offset):
        raise RackpulseError("the disk is full")

    with Spool(tmp_path, "writer") as spool:
        spool.append_samples([sample(0), sample(9)])
        monkeypatch.setattr(spool, "release", refuse)
        forwarder = Forwarder(spool, broker.access, partitions=1)
        forwarder.finish()
        await forwarder.run()
    assert broker.kcat(SAMPLES_TOPIC, "%o\\n") == [b"0", b"1"]


async def test_samples_wait_for_their_period_to_end_unless_they_bring_news(broker, tmp_path):
    async def spool_one(second, symbol_errors, is_sent):
        spool.append_samples([one := sample(second, nic={"symbol_errors": symbol_errors})])
        forwarder.notify(one)
        while is_sent and spool.waiting():
            await asyncio.sleep(0.01)

    with Spool(tmp_path, "writer") as spool:
        forwarder = Forwarder(spool, broker.access, partitions=1)
        running = asyncio.create_task(forwarder.run())
        for second in range(10):
            await spool_one(second, symbol_errors=int(second >= 7), is_sent=second in (0, 4, 7, 9))
        forwarder.finish()
        await running
    sizes = list(map(int, broker.kcat(SAMPLES_TOPIC, "%S\\n")))
    # The messages hold 1, 4, 3 and 2 samples, each of two numbers.
    assert [size - sizes[0] for size in sizes] == [0, 3 * 16, 2 * 16, 16]
    async with follow_node(broker.access, "n1") as (_, arrived):
        assert [one.sequence for one in arrived] == list(range(10))

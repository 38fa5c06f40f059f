import asyncio

from aiokafka.admin import RecordsToDelete
from aiokafka.structs import TopicPartition

from rackpulse.config.settings import Settings
from rackpulse.model import SAMPLES_TOPIC
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.status.report import examine
from rackpulse.stream.kafka.broker import create_missing_topics
from rackpulse.stream.kafka.offsets import fetch_offset_ranges
from tests.support.samples import records, sample


async def test_lag_in_kafka_is_what_it_holds_beyond_the_checkpoints(broker, store):
    async def lags():
        report = await asyncio.to_thread(examine, Settings.from_keys(data=store.folder, kafka=broker.address))
        return {one.subject: one.value for one in report.figures if one.measure.name.endswith("lag_messages")}

    assert await lags() == {None: None}
    async with broker.admin() as admin:
        assert SAMPLES_TOPIC not in await admin.list_topics()
    await create_missing_topics(broker.access, partitions=3)
    await broker.send([b"x"] * 10, partition=0)
    await broker.send([b"x"] * 5, partition=1)
    async with broker.admin() as admin:
        await admin.delete_records({TopicPartition(SAMPLES_TOPIC, 1): RecordsToDelete(before_offset=2)})
    while None in (held := await fetch_offset_ranges(broker.access)).values():  # Until each has its leader.
        await asyncio.sleep(0.1)
    assert list(held.values()) == [range(10), range(2, 5), range(0)]

    first, pipeline = min(held), Pipeline(store)
    pipeline.assign([first])
    pipeline.process({first: records(map(sample, range(4)))})
    pipeline.commit_tables()
    pipeline.save_checkpoints()
    assert await lags() == {None: 9, "0": 6, "1": 3, "2": 0}

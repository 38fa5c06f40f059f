"""Hand-made samples, and the shortest real path from them to SQL."""

from datetime import UTC, datetime, timedelta

from rackpulse.model import CpuReading, GpuReading, NicReading, Sample, encode
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.sinks.views.create import connect_views, views_named_in
from rackpulse.stream.interface import Partition, Record
from rackpulse.stream.packing import to_messages

START = datetime(2026, 3, 1, 12, tzinfo=UTC)
PARTITION = Partition("test", 0)


def at(second):
    return START + timedelta(seconds=second)


def sample(second, node="n1", *, cpu=None, gpu=None, nic=None, clock_s=None, **envelope):
    """The node's sample `second` seconds after START. A reading is a dict of fields, or a list of them."""
    clock_us = round((1000 + second if clock_s is None else clock_s) * 1e6)

    def readings(struct, given, **defaults):
        listed = [given] if isinstance(given, dict) else given or []
        return [struct(clock_us, **defaults | fields) for fields in listed]

    defaults = {"tick_ms": 1000, "boot_id": "boot", "spool_id": "spool", "sequence": max(0, int(second))}
    return Sample(
        node=node,
        ts_us=round(at(second).timestamp() * 1e6),
        cpu=readings(CpuReading, cpu),
        gpu=readings(GpuReading, gpu, uuid="GPU-a", device="0"),
        nic=readings(NicReading, nic, kind="rdma", device="mlx5_0", port=1),
        **defaults | envelope,
    )


def records(messages, first_offset=0):
    payloads = (encode(one) if isinstance(one, Sample) else one for one in messages)
    return [Record(offset, payload) for offset, payload in enumerate(payloads, first_offset)]


def packed(*samples):
    """The messages that a forwarder would send for these samples of one node."""
    return [message.payload for message in to_messages(records(samples))]


def owner(store):
    pipeline = Pipeline(store)
    pipeline.assign([PARTITION])
    return pipeline


def ingest(store, *messages):
    """Process and store the messages as a newly started processor would, and give what it would publish."""
    pipeline = owner(store)
    outgoing = pipeline.process({PARTITION: records(messages, pipeline.offsets[PARTITION])})
    pipeline.commit_tables()
    pipeline.save_checkpoints()
    return outgoing


def views_for(store, text):
    return connect_views(getattr(store, "data", store), views_named_in(text))


def query(store, text):
    with views_for(store, text) as connection:
        return connection.sql(text).fetchall()


def column(store, name, view):
    return [value for (value,) in query(store, f"select {name} from {view} order by ts")]

from rackpulse.model import decode_alert
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.stream.interface import Partition
from tests.support.samples import query, records, sample


def test_partitions_that_share_a_poll_keep_their_own_baselines_and_episodes(store):
    """Even for one node's name, at the same offsets."""
    quiet, faulty, late = partitions = [Partition("test", number) for number in range(3)]

    def reading(second, spool_id, **counters):
        return records([sample(second, nic=counters, spool_id=spool_id)], second)

    for second in range(3):
        pipeline = Pipeline(store)
        pipeline.assign(partitions)
        poll = {
            quiet: reading(second, "quiet", tx_bytes=10 * second),
            late: records([b"junk"], second) if second == 1 else reading(second, "late", rx_bytes=second),
            faulty: reading(second, "faulty", tx_bytes=700 * second, local_link_integrity_errors=second // 2),
        }
        published = pipeline.process(poll)
        pipeline.commit_tables()
        pipeline.save_checkpoints()
    assert query(store, "select sum(tx_bytes), max(tx_bytes), sum(rx_bytes) from nic") == [(1420, 700, 2)]
    assert [decode_alert(one.payload).rule for one in published] == ["port_errors"]
    alerts = store.open_tables()["alerts"]
    assert [alerts.stored_offset(one.id) for one in partitions] == [0, 3, 0]

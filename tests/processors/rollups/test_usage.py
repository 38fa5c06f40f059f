import pytest

from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.stream.interface import Partition
from tests.support.jobs import rows, usage, with_jobs
from tests.support.samples import PARTITION, ingest, owner, records


def ticks(seconds, node="n1", busy=1):
    return [with_jobs(s, usage(s, busy=busy), node=node, cpu={"busy_us": s * busy * 10**6}) for s in seconds]


def core_seconds(store, view):
    sums = "sum(reserved_core_hours) * 3600, sum(used_core_hours) * 3600"
    query = f"select {sums} from {view} group by node order by node"
    return [tuple(row.values()) for row in rows(store, query)]


def test_a_replay_enters_nothing_twice_even_after_a_rollup(store):
    crashed = owner(store)
    crashed.process({PARTITION: records(ticks(range(50)))})
    crashed.commit_tables()
    roll_up_store(store)
    ingest(store, *ticks(range(101)))
    for view in ("efficiency", "efficiency_1h", "job_efficiency", "job_efficiency_1h"):
        assert core_seconds(store, view) == [pytest.approx((400, 100))]


def test_partitions_with_the_same_offsets_stay_apart(store):
    pipeline, other = Pipeline(store), Partition("test", 1)
    pipeline.assign([PARTITION, other])
    pipeline.process({PARTITION: records(ticks(range(11))), other: records(ticks(range(11), "n2", busy=3))})
    pipeline.commit_tables()
    assert core_seconds(store, "efficiency") == [pytest.approx((40, 10)), pytest.approx((40, 30))]


def test_a_silence_is_neither_reserved_nor_unused(store):
    ingest(store, *ticks([*range(11), *range(1001, 1011)]))
    assert (
        core_seconds(store, "efficiency_1h")
        == core_seconds(store, "job_efficiency_1h")
        == [pytest.approx((80, 20))]
    )


def test_a_new_jobs_first_reading_counts_and_an_old_ones_does_not(store):
    ingest(store, with_jobs(5, usage(5, busy=3)), with_jobs(500, usage(500, busy=3), node="n2"))
    assert core_seconds(store, "job_efficiency") == [pytest.approx((20, 15)), pytest.approx((4, None))]

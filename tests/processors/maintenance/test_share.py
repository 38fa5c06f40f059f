"""Processors divide maintenance by their partitions, and a dead one's share goes with its partitions."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from rackpulse.config.retention import RetentionSettings
from rackpulse.processors.ingest.pipeline import Pipeline
from rackpulse.processors.maintenance.share import Share
from rackpulse.processors.maintenance.tasks import Maintenance
from rackpulse.sinks.tables.maintenance.compaction import choose_files
from rackpulse.sinks.tables.snapshots import DataFile
from rackpulse.stream.interface import Partition
from tests.support.jobs import usage, with_jobs
from tests.support.samples import START, query, records

PARTITIONS = [Partition("test", number) for number in range(3)]
JOBS = [str(number) for number in range(12)]


def share(*numbers):
    return Share(frozenset(PARTITIONS[number] for number in numbers), len(PARTITIONS))


def fill(store):
    """Each partition has a node, and every job runs on all three."""
    for partition in PARTITIONS:
        pipeline = Pipeline(store)
        pipeline.assign([partition])
        node = f"n{partition.number}"
        samples = [
            with_jobs(second, *(usage(second, job) for job in JOBS), node=node, cpu={"cores": 1})
            for second in range(3)
        ]
        pipeline.process({partition: records(samples)})
        pipeline.commit_tables()


def pending(store):
    return len(store.open_tables()["cpu"].pending_files())


def summarised(store):
    return sorted(job for (job,) in query(store, "SELECT job_id FROM jobs"))


def test_each_name_and_the_lead_belong_to_exactly_one_processor():
    shares = [share(0, 2), share(1), share()]
    assert [sum(one.has(job) for one in shares) for job in JOBS] == [1] * len(JOBS)
    assert all(any(map(one.has, JOBS)) for one in shares[:2])
    assert [one.is_leader for one in shares] == [True, False, False]


@pytest.mark.slow
def test_a_survivor_does_its_own_work_and_then_that_of_the_dead(any_store):
    fill(any_store)
    survivor = Maintenance(any_store, RetentionSettings())
    survivor.finish(share(1))
    assert (pending(any_store), summarised(any_store)) == (2, sorted(filter(share(1).has, JOBS)))
    survivor.finish(share(0, 1, 2))
    assert (pending(any_store), summarised(any_store)) == (0, sorted(JOBS))
    assert query(any_store, "SELECT sum(samples) FROM cpu_1h") == [(9,)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "owned", [[[0], [1], [2]], [[0, 1], [1, 2], [0, 1, 2]]], ids=["apart", "overlapping"]
)
def test_processors_at_once_count_each_row_and_job_once(any_store, owned):
    fill(any_store)
    processors = [Maintenance(any_store, RetentionSettings()) for _ in owned]
    with ThreadPoolExecutor(len(owned)) as pool:
        list(pool.map(lambda one, numbers: one.finish(share(*numbers)), processors, owned))
    assert (pending(any_store), summarised(any_store)) == (0, sorted(JOBS))
    totals = "SELECT (SELECT count(*) FROM cpu), (SELECT sum(samples) FROM cpu_1m), sum(samples) FROM cpu_1h"
    assert query(any_store, totals) == [(9, 9, 9)]


def test_a_file_that_only_its_owner_leaves_out_holds_up_no_merge():
    files = [DataFile(f"{number}.parquet", START.date(), 1, 1, number) for number in range(9)]
    of_owner = choose_files(files, 9, lambda path: path == "0.parquet", left_out=files[:1])
    assert (of_owner, choose_files(files, 9, lambda path: path != "0.parquet")) == (files[1:], [])

import shutil

import pytest

from rackpulse.processors.rollups import summariser
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.sinks.tables.maintenance.compaction import replace_files
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.sinks.tables.schemas.catalogue import JOB_SUMMARIES, TABLES
from rackpulse.system.errors import RackpulseError
from tests.support.jobs import rows, summarise, told, usage, with_jobs
from tests.support.samples import at, ingest

pytestmark = pytest.mark.slow


def two_nodes(seconds):
    return [
        with_jobs(s, usage(s, busy=busy), node=node) for s in seconds for node, busy in [("a", 4), ("b", 1)]
    ]


def summary(store):
    query = "select run, state, elapsed_s, node_imbalance from jobs join job_metrics using (job_id, run)"
    return [tuple(row.values()) for row in rows(store, query)]


def test_a_summary_follows_its_job_and_outlives_the_samples(store):
    summaries, table = JobSummaries(store), store.open_tables()[JOB_SUMMARIES.name]
    ingest(store, *two_nodes(range(5)))
    summaries.catch_up(now=at(5))
    assert summary(store) == [(0, "RUNNING", 4, 0.75)]

    ingest(store, *two_nodes(range(5, 10)), with_jobs(10, node="a"), with_jobs(10, node="b"))
    summaries.catch_up(now=at(10))
    assert summary(store) == [(0, "ENDED", 9, 0.75)]

    roll_up_store(store)
    for spec in TABLES:
        if spec.name not in ("job_summaries", "job_records", "ledger_1h"):
            shutil.rmtree(store.folder / spec.key)
    store.prepare()
    assert summary(store) == [(0, "ENDED", 9, 0.75)]

    summarise(store, told(30, "7", "TIMEOUT", ended=10, run=2), now_s=30)  # The run's number was not known.
    assert summary(store) == [(2, "TIMEOUT", 10, 0.75)]

    summarise(store, now_s=99)
    table.refresh()
    assert [file.rows for file in table.files()] == [1, 1, 1]  # Nothing new, nothing written.
    replace_files(table, table.files())
    assert [file.rows for file in table.files()] == [1]
    assert summary(store) == [(2, "TIMEOUT", 10, 0.75)]


def test_jobs_that_a_round_leaves_are_taken_up_by_the_next(store):
    ingest(store, told(9, "7", "COMPLETED", ended=5))
    summaries = JobSummaries(store)
    summaries.catch_up(lambda *_: [])
    assert rows(store, "from jobs") == []
    summaries.catch_up()
    assert len(rows(store, "from jobs")) == 1


def test_one_nodes_nonsense_keeps_no_other_job_out(store):
    huge = {"mem_used_bytes": 2**63 - 1, "mem_limit_bytes": 2**63 - 1, "oom_kills": 2**63 - 1}
    ticks = [
        with_jobs(second, usage(second, "bad", **huge, busy_us=second * 2**62), node=node)
        for second in range(2)
        for node in "ab"
    ]
    ticks.append(with_jobs(0, node="e", gpu=[{"uuid": uuid, "mig_instances": 2**62} for uuid in "xy"]))
    ancient = with_jobs(0, usage(0, "old", began=-(10**12), busy=None), node="d")
    summarise(store, *ticks, ancient, with_jobs(0, usage(0, "good"), node="c"), now_s=2)
    assert rows(store, "select job_id, mem_limit_bytes from jobs order by job_id") == [
        {"job_id": "bad", "mem_limit_bytes": None},
        {"job_id": "good", "mem_limit_bytes": None},
    ]


def test_running_jobs_take_turns_when_rounds_are_short(store, monkeypatch):
    monkeypatch.setattr("rackpulse.processors.rollups.job_summaries.BATCH_JOBS", 1)
    ingest(store, told(0, "1"), told(0, "2"))
    summaries = JobSummaries(store)
    for second in (1, 2):
        summaries.catch_up(lambda batches, *_: batches[:1], now=at(second))
    assert len(rows(store, "from jobs")) == 2


def test_an_end_that_a_backlog_brings_late_is_noticed(store):
    summaries = JobSummaries(store)
    for sample in (with_jobs(0, usage(0)), with_jobs(1)):
        ingest(store, sample)
        summaries.catch_up(now=at(3600))
    assert rows(store, "select state from jobs") == [{"state": "ENDED"}]


def test_a_number_that_no_float_holds_exactly_keeps_no_job_out(store):
    summarise(store, told(9, "7", "COMPLETED", ended=9, suspended_s=2**53 + 1), told(9, "8"), now_s=9)
    assert rows(store, "select job_id from jobs order by job_id") == [{"job_id": "7"}, {"job_id": "8"}]


def summarised(store):
    return [row["job_id"] for row in rows(store, "select job_id from jobs order by job_id")]


def test_a_job_that_fails_keeps_no_other_out_and_is_tried_again(store, monkeypatch):
    real, summaries = summariser.summarise_run, JobSummaries(store)
    ingest(store, *(told(n, str(n), "COMPLETED", ended=n) for n in range(1, 6)))
    with monkeypatch.context() as patches:
        patches.setattr(
            summariser, "summarise_run", lambda job, *more: {}[0] if job == "3" else real(job, *more)
        )
        with pytest.raises(RackpulseError, match="job 3 fails with KeyError"):
            summaries.catch_up()
    assert summarised(store) == ["1", "2", "4", "5"]
    summaries.catch_up()
    assert summarised(store) == ["1", "2", "3", "4", "5"]


def test_a_damaged_file_keeps_only_its_own_jobs_out_until_it_is_restored(store):
    ingest(store, with_jobs(0, usage(0, "1")))
    roll_up_store(store)
    [bad] = store.folder.glob("tables/ledger_1h/period=*/*.parquet")
    backup, summaries = bad.read_bytes(), JobSummaries(store)
    bad.write_bytes(b"damaged")
    ingest(store, with_jobs(1, usage(1, "2")))
    for _ in range(2):
        with pytest.raises(RackpulseError, match=bad.name):
            summaries.catch_up()
    assert summarised(store) == ["2"]
    bad.write_bytes(backup)
    summaries.catch_up()
    assert summarised(store) == ["1", "2"]

"""Time in a hang is lost, and time in suspension is not idle."""

import shutil
from dataclasses import replace

import pyarrow as pa
import pytest

from rackpulse.analysis.jobs import layouts
from rackpulse.analysis.jobs.search import VIEWS, JobFilter, find_jobs
from rackpulse.config.jobs import JobThresholds
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.sinks.tables.schemas.catalogue import JOB_SUMMARIES, USAGE_HOURS, USAGE_MINUTES
from rackpulse.sinks.tables.snapshots import take_snapshot
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import rows, summarise, told
from tests.support.samples import at, ingest
from tests.support.stored_alerts import firing, store_alerts
from tests.support.tables import compact_all
from tests.support.timed_jobs import CORES, GPU_W, NODE_CORES, PACKAGE_W, TimedRun, samples_of

pytestmark = pytest.mark.slow

TICK_S = 10
# It works for 330 s at 80% of its GPU and half of its cores, and then spins for 530 s, across a full hour.
HUNG = TimedRun(3000, 3860, hang=range(3330, 3860))
HUNG_FIGURES = {
    "unused_gpu_hours": 330 * 0.2 + 530,
    "hung_gpu_hours": 530,
    "unused_core_hours": 330 * 2 + 530 * CORES,
    "hung_core_hours": 530 * CORES,
    "unused_kwh": ((330 * 0.2 + 530) * GPU_W + (330 * 2 + 530 * CORES) * PACKAGE_W / NODE_CORES) / 1000,
}
"""Each times 3,600."""
ALL_VIEWS = ("jobs", "job_efficiency", "job_efficiency_1h", "efficiency", "efficiency_1h")


def samples(*runs, until=3900):
    return list(samples_of(runs, "n1", range(2990, until + 1, TICK_S), TICK_S))


def assert_sums(store, expected, views=ALL_VIEWS):
    sums = ", ".join(f"3600 * sum({name}) AS {name}" for name in expected)
    found = rows(store, " UNION ALL ".join(f"SELECT '{view}' AS view, {sums} FROM {view}" for view in views))
    assert {row.pop("view"): row for row in found} == dict.fromkeys(views, pytest.approx(expected, abs=1e-3))


def minute_files(store):
    return len(take_snapshot(store.storage, USAGE_MINUTES).files())


def test_a_hang_is_lost_time_in_every_view_and_stays_so_without_the_minutes(store):
    summarise(store, *samples(HUNG), *HUNG.records(), now_s=4000)
    assert_sums(store, {"unused_gpu_hours": 330 * 0.2, "hung_gpu_hours": 0}, ["jobs"])

    store_alerts(store, HUNG.hang_alert())  # As from a backlog, it comes after the job's last summary.
    summarise(store, now_s=4000)
    assert_sums(store, HUNG_FIGURES)
    with connect_views(store.folder, VIEWS) as views:
        [job] = find_jobs(views, JobFilter(), JobThresholds())
    assert (job.row["hung_s"], job.row["gpu_efficiency_pct"]) == pytest.approx((530, 80 * 330 / 860))
    facts = dict(layouts.job_facts(job.row))
    assert facts["Hung"].startswith("00:08:50 (61.6% of the run)")
    assert facts["Lost in hangs"] == "0.589 core-hours, 0.147 GPU-hours"

    compact_all(store, "ledger_1m", "ledger_1h")
    summarise(store, told(4001, ended=3860, began=3000, state="FAILED", run=0), now_s=4002)
    assert minute_files(store) == 1  # Nothing more was due.

    shutil.rmtree(store.folder / USAGE_MINUTES.key)
    store.prepare()
    summarise(store, told(4003, ended=3860, began=3000, state="TIMEOUT", run=0), now_s=4004)
    assert_sums(store, HUNG_FIGURES, ["jobs", "job_efficiency_1h", "efficiency_1h"])


def test_a_hang_counts_from_its_start_once_it_is_critical_and_up_to_its_end(store):
    run, summaries = replace(HUNG, hang=range(3330, 3690)), JobSummaries(store)
    lasting, messages = {"state": "firing", "resolved_at": None}, samples(run)
    steps = [
        (3400, run.hang_alert(severity="warning", **lasting), 0),
        (3750, run.hang_alert(revision=2, **lasting), 420),  # Its end is not known yet.
        (3900, run.hang_alert(revision=3), 360),
    ]
    since_s = 0
    for now_s, alert, hung_s in steps:
        ingest(
            store,
            *(one for one in messages if at(since_s).timestamp() < one.ts_us / 1e6 <= at(now_s).timestamp()),
        )
        store_alerts(store, alert)
        summaries.catch_up(now=at(since_s := now_s))
        assert_sums(store, {"hung_gpu_hours": hung_s})
    assert_sums(store, {"unused_gpu_hours": 500 * 0.2 + 360})


def test_a_wait_before_the_job_went_quiet_is_not_hung_time(store):
    evidence = {"quiet_since_at": at(HUNG.hang.start).isoformat()}
    store_alerts(store, HUNG.hang_alert(started_at=at(HUNG.hang.start - 200), evidence=evidence))
    summarise(store, *samples(HUNG), *HUNG.records(), now_s=4000)
    assert_sums(store, HUNG_FIGURES)
    assert rows(store, "SELECT hung_s FROM jobs") == [{"hung_s": 530}]


def test_a_hang_whose_minutes_expired_before_it_was_counted_is_taken_from_the_hours(store):
    ingest(store, *samples(HUNG), *HUNG.records())
    compact_all(store)
    shutil.rmtree(store.folder / USAGE_MINUTES.key)
    store.prepare()
    store_alerts(store, HUNG.hang_alert())
    summarise(store, now_s=4000)
    assert_sums(store, HUNG_FIGURES, ["jobs", "job_efficiency_1h", "efficiency_1h"])


def test_two_processes_do_not_correct_twice(store):
    ingest(store, *samples(HUNG), *HUNG.records())
    store_alerts(store, HUNG.hang_alert())

    def after_another_process(batches, *_):
        summarise(store, now_s=4000)
        return batches

    late = JobSummaries(store)
    late.catch_up(after_another_process, now=at(4000))
    assert_sums(store, HUNG_FIGURES, ALL_VIEWS[1:])
    late.catch_up(now=at(4000))
    assert_sums(store, HUNG_FIGURES)


def test_a_store_of_an_older_release_is_put_right(store):
    """That release let a job's first GPU reading stand for the whole minute, and listed no allocations."""
    own = {"ts": at(0), "ts__max": at(0), "node": "n1", "samples__sum": 1, "origin__max": "measured"}
    own |= {"tick_s__max": 60, "judged_gpu_s__sum": 60, "used_gpu_s__sum": 15}
    job = own | {"job_id": "7", "cgroup_id": 1, "began__min": at(-20), "covered_s__sum": 20}
    parts = [
        own | {"kind": "node", "covered_s__sum": 60, "reserved_gpu_s__sum": 60},
        job | {"kind": "job", "reserved_gpu_s__sum": 20},
        job | {"kind": "host"},
    ]
    summary = {"job_id": "7", "run": 0, "started_at": at(-20), "state": "ENDED", "measured_pct": 100}
    tables = store.open_tables()
    for spec in (USAGE_MINUTES, USAGE_HOURS):
        tables[spec.name].add(pa.Table.from_pylist(parts, spec.schema))
    old = [summary | {"inputs": 1, "revision": 1}]
    tables[JOB_SUMMARIES.name].add(pa.Table.from_pylist(old, JOB_SUMMARIES.schema))
    summarise(store, now_s=4000)
    assert_sums(store, {"unused_gpu_hours": 20 * 0.75})
    assert_sums(store, {"reserved_gpu_hours": 20, "measured_gpu_hours": 20}, ALL_VIEWS[1:])


SUSPENDED = TimedRun(3000, 3860, busy_cores=(3,), suspension=range(3330, 3770))


@pytest.mark.parametrize("is_polled", [True, False], ids=["poller", "accounting"])
def test_time_in_suspension_is_neither_reserved_nor_unused(store, is_polled):
    store_alerts(store, firing("idle", "job_idle_gpus", SUSPENDED.suspension.start, job_id="7"))
    summarise(store, *samples(SUSPENDED), *SUSPENDED.records(is_polled=is_polled), now_s=4000)
    running_s = 860 - 440
    assert_sums(store, {"unused_core_hours": running_s, "unused_gpu_hours": running_s * 0.2})
    assert_sums(
        store, {"reserved_core_hours": running_s * CORES, "reserved_gpu_hours": running_s}, ALL_VIEWS[1:]
    )
    with connect_views(store.folder, VIEWS) as views:
        [job] = find_jobs(views, JobFilter(), JobThresholds())
    names = ("elapsed_s", "busy_cores", "cpu_efficiency_pct", "gpu_efficiency_pct", "avg_gpu_util")
    assert [job.row[name] for name in names] == pytest.approx([running_s, 3, 75, 80, 80])
    assert (job.verdict.findings, job.verdict.not_judged) == ([], None)


def test_a_job_that_is_still_suspended_gathers_no_unused_hours(store):
    suspended, *_ = SUSPENDED.records()
    summarise(store, *samples(SUSPENDED, until=3700), suspended, now_s=3700)
    assert_sums(store, {"unused_core_hours": 330})
    assert rows(store, "SELECT elapsed_s, suspended_s FROM jobs") == [{"elapsed_s": 330, "suspended_s": 370}]


def test_cores_that_another_job_takes_over_stay_reserved_for_the_node(store):
    urgent = TimedRun(3330, 3770, "8", busy_cores=(1,), gpu="shared")
    messages = samples(SUSPENDED, urgent)
    for message in messages:
        del message.gpu[1:]
    summarise(store, *messages, *SUSPENDED.records(), *urgent.records(), now_s=4000)
    assert_sums(store, {"reserved_core_hours": 860 * CORES}, ALL_VIEWS[1:])
    assert_sums(store, {"unused_core_hours": 420 + 440 * 3}, ALL_VIEWS[:3])


@pytest.mark.parametrize("is_late", [False, True], ids=["together", "one after the other"])
def test_cores_that_are_taken_over_count_once_among_several_suspended_jobs(store, is_late):
    other = replace(SUSPENDED, job_id="9", gpu="shared", slot=1)
    urgent = TimedRun(3330, 3770, "8", busy_cores=(4,), gpu="shared")
    messages = samples(SUSPENDED, other, urgent)
    for message in messages:
        del message.gpu[1:]
    ingest(store, *messages, *SUSPENDED.records(), *urgent.records())
    if is_late:
        summarise(store, now_s=4000)
    summarise(store, *other.records(), now_s=4000)
    # Both jobs run for 420 s, and the third for the 440 s in which they are suspended.
    expected = {"reserved_core_hours": (2 * 420 + 440) * CORES}
    assert_sums(store, expected, ALL_VIEWS[1:])
    summarise(store, told(4001, ended=3860, began=3000, state="FAILED", run=0), now_s=4002)
    assert_sums(store, expected, ALL_VIEWS[1:])


def test_they_also_count_once_if_two_processors_each_correct_one_of_the_jobs(store):
    other = replace(SUSPENDED, job_id="9", gpu="shared", slot=1)
    urgent = TimedRun(3330, 3770, "8", busy_cores=(4,), gpu="shared")
    messages = samples(SUSPENDED, other, urgent)
    for message in messages:
        del message.gpu[1:]
    ingest(store, *messages, *SUSPENDED.records(), *urgent.records(), *other.records())
    quick, slow = JobSummaries(store), JobSummaries(store)
    quick.start_over(lambda job_id: job_id != "9")
    slow.start_over(lambda job_id: job_id == "9")
    slow.catch_up(lambda batches, *_: quick.catch_up(now=at(4000)) or batches, now=at(4000))
    slow.catch_up(now=at(4000))
    assert_sums(store, {"reserved_core_hours": (2 * 420 + 440) * CORES}, ALL_VIEWS[1:])

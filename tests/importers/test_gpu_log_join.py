"""An imported GPU log gives its figures to the imported run that held the whole node, and to no other."""

import json
from datetime import UTC, datetime

import pytest

from rackpulse.importers.contents import ImportOptions
from rackpulse.importers.formats import read_all
from rackpulse.importers.storing import store_all
from tests.importers.logs import store_logs, write
from tests.importers.tacc.test_raw_files import day
from tests.importers.test_after_expiry import expire_all
from tests.support.programs import run
from tests.support.samples import query

pytestmark = pytest.mark.slow

NOON_S = int(datetime(2026, 3, 14, 12, tzinfo=UTC).timestamp())
DAY_S = 86_400
FIGURES = "select job_id, gpu_efficiency_pct, unused_gpu_hours from jobs order by job_id"
# For an hour, GPU 0 is 90% busy, and GPU 1 is 30% busy for the first half and idle for the second.
JOINED = ("7", pytest.approx((90 + 15) / 2), pytest.approx(0.1 + 0.85))


def gpu_log(since_s=-600, until_s=4200, gpus=(0, 1)):
    """Before and after the hour from noon, both GPUs are 100% busy."""

    def util_pct(second, gpu):
        return 100 if not 0 <= second < 3600 else 90 if gpu == 0 else 30 if second < 1800 else 0

    rows = (
        f"{NOON_S + second}, {gpu}, {util_pct(second, gpu)}, 200\n"
        for second in range(since_s, until_s, 30)
        for gpu in gpus
    )
    return "timestamp, index, utilization.gpu, power.draw\n" + "".join(rows)


def steady_log(seconds, util_pct):
    rows = (f"{NOON_S + second}, {gpu}, {util_pct}, 200\n" for second in seconds for gpu in (0, 1))
    return "timestamp, index, utilization.gpu, power.draw\n" + "".join(rows)


def job(job_id=7, since_s=0, until_s=3600, gpus=2, nodes=("n1",), state="COMPLETED", suspended_s=0):
    end = "Unknown" if state == "RUNNING" else NOON_S + until_s
    tres = f"cpu=4,node={len(nodes)}" + (f",gres/gpu={gpus}" if gpus else "")
    times = f"{NOON_S + since_s}|{end}|{until_s - since_s - suspended_s}"
    return f"{job_id}|ada|{state}|{times}|{','.join(nodes)}|{tres}|00:30:00\n"


def sacct(*jobs):
    return "JobID|User|State|Start|End|ElapsedRaw|NodeList|AllocTRES|TotalCPU\n" + "".join(jobs)


def notes_of_import(store, *contents):
    paths = [write(store.folder.parent, content, f"{n}.txt") for n, content in enumerate(contents)]
    files = read_all(paths, ImportOptions(zone=UTC))
    store_all(store, "n1", files)
    return " ".join(note for file in files for note in file.notes)


@pytest.mark.parametrize("step", [1, -1])
def test_either_order_gives_the_run_its_gpu_figures_once(store, step):
    for content in [*[gpu_log(), sacct(job())][::step], gpu_log()]:
        store_logs(store, content)
    assert query(store, FIGURES) == [JOINED]
    assert query(store, "select basis, cpu_efficiency_pct, elapsed_s from jobs") == [
        ("accounting", 12.5, 3600)
    ]
    assert query(store, "select label, util_pct from job_gpus") == [("GPU 0", 90), ("GPU 1", 15)]
    assert query(store, "select gpu_energy from job_metrics") == [(pytest.approx(2 * 0.2),)]
    assert query(store, "select count(logged_gpus) from job_records") == [(1,)]


def test_runs_that_follow_each_other_get_their_own_parts_and_runs_of_no_time_get_none(store):
    # One run of no time is listed before the run that starts with it, and one after.
    jobs = job(6, 0, 0, state="FAILED"), job(7, 0, 1800), job(8, 1800), job(9, 1800, 1800, state="FAILED")
    store_logs(store, gpu_log(), sacct(*jobs))
    assert [row[:2] for row in query(store, FIGURES) if row[1] is not None] == [("7", 60), ("8", 45)]


@pytest.mark.parametrize("expired", [(), ("gpu",), ("gpu", "gpu_1m")], ids=["raw", "minutes", "hours"])
def test_logs_of_mixed_intervals_count_each_second_once(store, expired):
    """Job 7 has a file for each interval. Job 8, a day later, has one file with both."""
    two_files = steady_log(range(0, 1800, 5), 100), steady_log(range(1800, 5400, 120), 0)
    one_file = steady_log([DAY_S + second for second in (*range(-6000, 0, 60), *range(0, 610, 10))], 0)
    store_logs(store, *two_files, one_file)
    expire_all(store, *expired)
    store_logs(store, sacct(job(7, 0, 7200), job(8, DAY_S, DAY_S + 7200)))
    seconds = "select 3600 * logged_gpu_hours, 3600 * unused_gpu_hours from jobs order by job_id"
    assert query(store, seconds) == [
        pytest.approx((2 * (busy_s + idle_s), 2 * idle_s)) for busy_s, idle_s in [(1800, 3600), (0, 600 + 60)]
    ]


def test_doubtful_runs_get_nothing_and_the_import_says_why(store):
    shared = job(1, 0, 600), job(2, 300, 400, gpus=0)
    with_gpus = sacct(*shared, job(3, 600, 1200, gpus=1), job(4, 1200, 1800, suspended_s=60))
    notes = notes_of_import(store, gpu_log(), with_gpus, sacct(job(5, 1800, 2400, gpus=0)))
    for reason in [
        "another job was on the node: 2, the first being job 1.",
        "every GPU of the node: 1, the first being job 3.",
        "suspended for a time: 1, the first being job 4.",
        "number of GPUs (AllocTRES): 1, the first being job 5.",
    ]:
        assert reason in notes
    assert {row[1:] for row in query(store, FIGURES)} == {(None, None)}


@pytest.mark.parametrize(
    ("log", "jobs"),
    [
        (gpu_log(gpus=[0]), [job()]),
        (gpu_log(gpus=[2, 3]), [job()]),
        (gpu_log(), [job(), job(8, -9000, -8000), job(9, -9000, -8000)]),
    ],
    ids=["partial log", "upper half", "node has four"],
)
def test_a_log_that_may_lack_a_gpu_is_joined_to_no_run(store, log, jobs):
    assert "every GPU" in notes_of_import(store, log, sacct(*jobs))
    assert {row[1:] for row in query(store, FIGURES)} == {(None, None)}


def test_a_join_is_taken_back_when_a_later_file_shows_that_the_node_was_shared(store):
    assert "GPU figures from a GPU log: 1" in notes_of_import(store, gpu_log(), sacct(job()))
    store_logs(store, sacct(job(8, 600, 900, gpus=0)))
    assert query(store, FIGURES) == [("7", None, None), ("8", None, None)]


def test_a_running_job_is_joined_as_far_as_sacct_saw_it_and_wholly_once_it_ends(store):
    store_logs(store, gpu_log(), sacct(job(until_s=1800, state="RUNNING")))
    assert query(store, FIGURES) == [("7", 60, pytest.approx(0.4))]
    store_logs(store, sacct(job()))
    assert query(store, FIGURES) == [JOINED]


def test_minutes_stand_in_for_expired_rows_and_a_join_outlives_them_all(store):
    store_logs(store, gpu_log())
    expire_all(store, "gpu")
    store_logs(store, sacct(job(until_s=1800)))
    expire_all(store, "gpu_1m")
    store_logs(store, sacct(job(8, 9000, 9600)))
    assert query(store, FIGURES)[0] == ("7", 60, pytest.approx(0.4))


def test_the_commands_show_a_run_of_two_nodes_with_a_log_of_one(store):
    store_logs(store, gpu_log(until_s=3540), sacct(job(gpus=4, nodes=["n1", "n2"])))
    data = "--data", store.folder
    [now] = json.loads(run("efficiency", "--by", "user", "--format", "json", *data).stdout)
    assert (now["reserved_gpus"], now["reserved_cores"]) == (pytest.approx(4), pytest.approx(4))
    [ever] = json.loads(run("efficiency", "--by=user", "--since=2026-03-14", "--format=json", *data).stdout)
    assert ever["unused_gpu_hours"] == pytest.approx((0.1 * 3540 + 0.7 * 1800 + 1740) / 3600)
    text = " ".join(run("job", "7", *data).stdout.split())
    assert "an imported log of 2 GPUs, over 98% of the run" in text
    assert "Not checked for GPUs: 2 of its 4 were not measured" in text
    assert "Not checked for a hang" in text


def test_a_short_log_gives_figures_but_no_finding(store):
    store_logs(store, gpu_log(3000, 3600), sacct(job()))
    assert query(store, FIGURES) == [("7", 45, pytest.approx(1.1 / 6))]
    text = " ".join(run("job", "7", "--data", store.folder).stdout.split())
    assert "Idle GPUs" not in text and "the GPU log covers too little of the run" in text


def test_no_command_calls_imported_samples_clear(store):
    store_logs(store, day(*range(0, 4800, 600)))
    text = " ".join(run("job", "7", "--data", store.folder).stdout.split())
    assert "No alert names this run" not in text and "alert rules do not run on imported data" in text
    assert "--backtest" in run("alerts", "--data", store.folder).stdout

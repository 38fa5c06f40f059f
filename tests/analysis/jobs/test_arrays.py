import pytest

from rackpulse.analysis.jobs import arrays, search
from rackpulse.analysis.jobs.findings import judge
from rackpulse.analysis.jobs.search import Job
from rackpulse.config.jobs import JobThresholds
from rackpulse.sinks.tables.schemas.jobs import JOB_COLUMNS
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import summarise, told
from tests.support.summaries import job

LIMITS = JobThresholds()
BRIEF = {"elapsed_s": 400, "time_efficiency_pct": 5.6}


def array_of(*tasks):
    rows = [dict.fromkeys(JOB_COLUMNS) | task | {"alias": f"5_{n}"} for n, task in enumerate(tasks, 1)]
    return arrays.summarise_array("5", [Job(row, judge(row, LIMITS)) for row in rows], LIMITS)


@pytest.mark.parametrize(
    ("tasks", "kinds", "options"),
    [
        ([job(peak_gib=5), job(peak_gib=20), job(peak_gib=10)], ["memory_over_requested"], "--mem=24G"),
        ([job(peak_gib=5), job(peak_gib=60)], ["memory_over_requested"], ""),
        ([job(peak_gib=5), job(peak_gib=30, elapsed_s=9)], ["memory_over_requested"], ""),
        ([job(peak_gib=5), job(peak_gib=1, state="FAILED")], ["memory_over_requested"], ""),
        ([job(**BRIEF), job(**BRIEF)], ["time_over_requested"], "--time=00:15:00"),
        ([job(peak_gib=5), job(peak_gib=1, state="RUNNING", ended_at=None)], ["memory_over_requested"], ""),
        ([job(peak_gib=5), job(state="OUT_OF_MEMORY")], ["out_of_memory"], "--mem=128G"),
        ([job(busy=[1]), job(busy=[15])], ["serial_code"], ""),
        (
            [job(busy=[1]), job(busy=[4])],
            ["serial_code", "low_cpu_use"],
            "--nodes=1 --ntasks=1 --cpus-per-task=5 --mem=64G",
        ),
        (
            [job(gpus_pct=[90, 0, 0]), job(gpus_pct=[90, 90, 0])],
            ["idle_gpus"],
            "--nodes=1 --gpus=2 --mem=64G",
        ),
    ],
)
def test_advice_suits_every_task(tasks, kinds, options):
    array = array_of(*tasks)
    assert [finding.kind for finding in array.verdict.findings] == kinds
    assert " ".join(array.script.options) == options
    assert not any("other tasks first" in finding.change for finding in array.verdict.findings)


@pytest.mark.parametrize(
    ("known", "unknown", "reason"),
    [
        (job(peak_gib=5), job(per_node=[]), "its peak on some node is unknown"),
        (job(**BRIEF), job(elapsed_s=9, state="FAILED"), "only a job that completed"),
        (job(**BRIEF), job(**BRIEF, run=1), "an earlier run"),
        (job(busy=[1]), job(basis=None, busy_cores=None, per_node=[]), "its use of cores is unknown"),
        (job(gpus_pct=[90, 0]), job(gpus_pct=[90, None]), "not all its GPUs"),
    ],
)
def test_less_is_not_advised_while_a_task_hides_its_need(known, unknown, reason):
    assert array_of(known, known).script.options
    array = array_of(known, unknown)
    [finding] = array.verdict.findings
    assert array.script.options == [] and f"5_2: {reason}" in finding.change and "--" not in finding.change


def test_the_id_gives_all_tasks_with_totals_over_their_runs(store):
    def ended(job_id, alias, state, began, lasted_s, busy, **more):
        use = {"cores": 4, "nodes": 1, "cpu_time_us": busy * lasted_s * 10**6, "user": "ann"}
        return told(9000, job_id, state, began=began, ended=began + lasted_s, alias=alias, **use | more)

    summarise(
        store,
        ended("6", "5_2", "NODE_FAIL", 0, 900, 4, run=0),
        ended("6", "5_2", "COMPLETED", 1000, 1800, 4, run=1),
        ended("5", "5_10", "FAILED", 0, 3600, 1),
        ended("55", "55_1", "COMPLETED", 0, 60, 1),
        ended("55", None, "COMPLETED", 5000, 60, 1),
        now_s=9000,
    )
    with connect_views(store.folder, search.VIEWS + arrays.VIEWS) as views:
        array, *others = (arrays.find_array(views, id, LIMITS) for id in (" 5", "5_2", "6", "55"))
    assert others == [None] * 3
    assert [(run.row["alias"], run.row["run"]) for run in array.runs] == [("5_2", 0), ("5_2", 1), ("5_10", 0)]
    assert array.states == {"COMPLETED": 1, "FAILED": 1}
    used_s, reserved_s = 4 * 2700 + 3600, 4 * (2700 + 3600)
    assert (array.row["cpu_time_s"], array.row["unused_core_hours"]) == (used_s, 3)
    assert array.row["cpu_efficiency_pct"] == pytest.approx(100 * used_s / reserved_s)
    assert (array.row["user"], array.row["state"]) == ("ann", None)

import pytest

from tests.support.jobs import GIB, rows, summarise, told, usage, with_jobs
from tests.support.samples import at

pytestmark = pytest.mark.slow


def stay(job_id, began, ended, node="n1", **fields):
    """The job's samples on a node, and the one after its end."""
    ticks = [
        with_jobs(s, usage(s, job_id, began=began, **fields), node=node) for s in range(began, ended + 1)
    ]
    return [*ticks, with_jobs(ended + 1, node=node)]


def runs(store, job_id, columns="run, state, started_at, ended_at, node_list"):
    return [
        tuple(row.values())
        for row in rows(store, f"select {columns} from jobs where job_id = '{job_id}' order by run")
    ]


def test_a_requeued_job_is_a_new_run_whoever_tells(store):
    summarise(
        store,
        *stay("counted", 0, 5, run=0),
        *stay("counted", 7, 9, run=1, cgroup_id=2, busy=3),
        *stay("uncounted", 20, 25),
        *stay("uncounted", 150, 155, node="n2"),
        *stay("recorded", 200, 205),
        *stay("recorded", 208, 215, cgroup_id=2),
        told(201, "recorded", began=200, run=3),
        told(207, "recorded", "REQUEUED", began=200, run=3),
        told(230, "recorded", "FAILED", began=208, ended=216, run=4),
        now_s=240,
    )
    assert runs(store, "counted", "run, state, elapsed_s, busy_cores") == [
        (0, "ENDED", 5, 1),
        (1, "ENDED", 2, 3),
    ]
    assert runs(store, "uncounted") == [
        (0, "ENDED", at(20), at(25), "n1"),
        (1, "ENDED", at(150), at(155), "n2"),
    ]
    assert runs(store, "recorded") == [
        (3, "REQUEUED", at(200), at(205), "n1"),
        (4, "FAILED", at(208), at(216), "n1"),
    ]


def test_a_jobs_nodes_and_steps_make_one_run(store):
    summarise(
        store,
        *stay("7", 0, 30, run=0, mem_used_bytes=GIB, mem_limit_bytes=4 * GIB),
        *stay("7", 2, 10, node="n2", busy=2, mem_used_bytes=3 * GIB, mem_limit_bytes=4 * GIB),
        *stay("7", 20, 28, node="n2", busy=2, cgroup_id=2, mem_used_bytes=GIB, mem_limit_bytes=4 * GIB),
        now_s=40,
    )
    columns = "node_list, cores, cpu_time_s, mem_peak_bytes, mem_efficiency_pct, cpu_efficiency_pct"
    used_s, reserved_s = 30 * 1 + 16 * 2, (30 + 16) * 4
    assert runs(store, "7", columns) == [
        ("n[1-2]", 8, used_s, 4 * GIB, 75, pytest.approx(100 * used_s / reserved_s))
    ]


def test_a_run_that_nobody_sees_end_does_not_run_for_ever(store):
    summarise(store, *stay("crashed", 0, 5)[:-1], told(3, "unsampled", cores=2), now_s=300)
    assert runs(store, "crashed", "state, ended_at") == [("RUNNING", None)]
    assert runs(store, "unsampled", "state, elapsed_s, basis") == [("RUNNING", 300, None)]
    summarise(store, now_s=3 * 3600)
    assert runs(store, "crashed", "state, ended_at") == [("UNKNOWN", at(5))]
    assert runs(store, "unsampled", "state, ended_at") == [("UNKNOWN", at(3))]

    summarise(store, *stay("crashed", 0, 9)[6:], now_s=4 * 3600)  # It was only a backlog.
    assert runs(store, "crashed", "state, ended_at") == [("ENDED", at(9))]


def test_a_clock_that_once_ran_ahead_ends_no_job(store):
    summarise(store, with_jobs(86_400), *stay("7", 0, 5)[:-1], now_s=6)
    assert runs(store, "7", "state") == [("RUNNING",)]


def test_accounting_stands_in_where_the_nodes_saw_too_little(store):
    facts = {"cores": 8, "nodes": 2, "cpu_time_us": 600 * 10**6, "time_limit_s": 400, "name": "x"}
    summarise(
        store,
        told(1, began=0, run=0, account="first"),
        told(101, "7", "COMPLETED", began=0, ended=100, **facts),
        *stay("7", 0, 10),
        now_s=200,
    )
    columns = (
        "basis, cpu_efficiency_pct, unused_core_hours * 3600, time_efficiency_pct, measured_pct, account"
    )
    assert runs(store, "7", columns) == [("accounting", 75, pytest.approx(200), 25, 5, "first")]


def test_slurm_knows_better_than_a_node_between_steps_or_with_a_wrong_clock(store):
    summarise(
        store,
        *stay("salloc", 0, 5),
        told(1, "salloc"),
        *stay("skewed", 300, 310, node="n2"),
        told(20, "skewed", "COMPLETED", ended=10, node_list="n[1-2]"),
        now_s=400,
    )
    assert runs(store, "salloc", "state") == [("RUNNING",)]
    assert runs(store, "skewed", "run, state, basis") == [(0, "COMPLETED", "samples")]


def test_time_in_suspension_is_not_waste(store):
    accounted = {"cores": 8, "cpu_time_us": 8 * 3600 * 10**6, "suspended_s": 3 * 3600}
    summarise(
        store,
        told(4 * 3600, "accounted", "COMPLETED", ended=4 * 3600, **accounted),
        *(
            told(second, "polled", state)
            for second, state in [(1, "RUNNING"), (30, "SUSPENDED"), (90, "RUNNING")]
        ),
        told(101, "polled", "COMPLETED", ended=100),
        now_s=5 * 3600,
    )
    assert runs(store, "accounted", "elapsed_s, cpu_efficiency_pct") == [(3600, 100)]
    assert runs(store, "polled", "suspended_s, elapsed_s") == [
        (pytest.approx(60, abs=1), pytest.approx(40, abs=1))
    ]


def test_a_peak_of_memory_that_the_samples_missed_is_still_needed(store):
    def ticks(node, seconds, kernels_gib):
        memory = {"mem_used_bytes": 4 * GIB, "mem_with_cache_bytes": 30 * GIB}
        peak = {"mem_peak_bytes": kernels_gib and kernels_gib * GIB}
        return [with_jobs(second, usage(second, **memory, **peak), node=node) for second in seconds]

    summarise(
        store,
        *ticks("cached", range(3), 30),
        *ticks("spiked", range(3), 36),
        *ticks("unwatched", [0, 1, 600], 30),
        *ticks("unwatched-on-an-old-kernel", [0, 1, 600], None),
        now_s=600,
    )
    needed = rows(store, "select mem_needed_bytes / 2**30 as gib from job_nodes order by node")
    assert [row["gib"] for row in needed] == [4, 4 + 6, 30, None]


def test_a_gap_makes_no_imbalance(store):
    def tick(node, second):
        user_us = max(second - 600, 0) * 10**6 + min(second, 600) * 10**5  # Slow at first, on both nodes.
        return with_jobs(second, usage(second, user_us=user_us), node=node, tick_s=60)

    seconds = range(0, 1201, 60)
    summarise(
        store, *(tick("a", s) for s in seconds), *(tick("b", s) for s in seconds if not 60 < s < 900), now_s=0
    )
    assert rows(store, "select node_imbalance from job_metrics") == [{"node_imbalance": 0}]


@pytest.mark.parametrize("cores", [4, None])
def test_cpu_time_from_before_an_undated_start_is_not_taken_for_load(store, cores):
    def tick(second):
        cpu_us = (1036 + 2 * second) * 10**6
        return with_jobs(second, usage(second, began=-0.004, cores=cores, busy_us=cpu_us, cpu_time_us=cpu_us))

    summarise(store, *map(tick, range(21)), now_s=21)
    assert runs(store, "7", "busy_cores, cpu_time_s") == [(pytest.approx(2), 1036 + 2 * 20)]


def test_a_kill_after_the_last_sample_is_counted_and_the_nodes_memory_is_kept(store):
    ticks = [with_jobs(s, usage(s, oom_kills=0), cpu={"mem_total_bytes": 1024 * GIB}) for s in range(3)]
    summarise(store, *ticks, told(4, "7", "OUT_OF_MEMORY", ended=3), now_s=5)
    assert runs(store, "7", "oom_kills") == [(1,)]
    assert rows(store, "select mem_total_bytes from job_nodes") == [{"mem_total_bytes": 1024 * GIB}]

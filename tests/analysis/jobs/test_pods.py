"""Kubernetes' jobs, from their pods' records and usage to their advice."""

import pytest

from rackpulse.analysis.jobs import search
from rackpulse.analysis.jobs.script import script_change
from rackpulse.config.jobs import JobThresholds
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import GIB, epoch_us, rows, summarise, told, usage, with_jobs

JOB = "ml/fit"


def pod(name, node, began, ended=None, state="COMPLETED", gpus=0):
    """Its records, each as its own node's agent sends it."""
    fields = {
        "pod": name,
        "workload": "Job",
        "node_list": node,
        "nodes": 1,
        "gpus": gpus,
        "submitted_us": epoch_us(began - 5),
    }
    yield told(began, JOB, began=began, **fields)
    if ended:
        yield told(ended, JOB, state, began=began, ended=ended, **fields)


@pytest.mark.parametrize(
    ("pods", "runs"),
    [
        ([("a", "n1", 0, 100), ("b", "n2", 3)], [("RUNNING", 2)]),
        ([("launcher", "n1", 9, 100), ("worker", "n2", 0, 110, "CANCELLED")], [("COMPLETED", 2)]),
        ([("a", "n1", 0, 100, "FAILED"), ("b", "n1", 120, 300)], [("FAILED", 1), ("COMPLETED", 1)]),
        ([("a", "n1", 0, 100, "FAILED"), ("b", "n2", 0, 300), ("a2", "n1", 120, 300)], [("COMPLETED", 2)]),
        ([("lost", "n1", -20_000), ("b", "n2", 0, 300)], [("UNKNOWN", 1), ("COMPLETED", 1)]),
    ],
    ids=["one still runs", "workers are deleted", "a retry", "one pod is replaced", "an end that nobody saw"],
)
def test_pods_make_runs(store, pods, runs):
    records = [record for one in pods for record in pod(*one)]
    summarise(store, *sorted(records, key=lambda one: one.ts_us), now_s=400)
    assert [(row["state"], row["pods"]) for row in rows(store, "from jobs order by run")] == runs


def test_requests_are_the_reservation_and_advice_speaks_of_resources(store):
    own = {
        "cores": 3,
        "requested_millicores": 2500,
        "workload": "Job",
        "mem_limit_bytes": 64 * GIB,
        "mem_used_bytes": 4 * GIB,
    }
    ticks = [
        with_jobs(second, usage(second, JOB, busy=0.25, **own), tick_s=10) for second in range(10, 3601, 10)
    ]
    summarise(store, *ticks, *pod("a", "n1", 0, 3600), *(told(1, "7", ended=9, state="FAILED"),), now_s=4000)
    for view in ("job_efficiency", "efficiency"):
        [hours] = rows(
            store, f"select sum(reserved_core_hours) as reserved, sum(used_core_hours) as used from {view}"
        )
        assert hours == pytest.approx({"reserved": 2.5, "used": 0.25})
    with connect_views(store.folder, search.VIEWS) as connection:
        slurms, job = sorted(
            search.find_jobs(connection, search.JobFilter(), JobThresholds()),
            key=lambda one: one.row["job_id"],
        )
    assert (slurms.row["workload"], job.row["cpu_efficiency_pct"]) == (None, pytest.approx(10))
    assert (
        script_change(job.row, job.verdict.findings).lines
        == "resources:\n  requests:\n    cpu: 300m\n    memory: 5Gi"
    )
    assert not any("--" in finding.change for finding in job.verdict.findings)


def test_a_pod_that_moves_makes_the_job_no_larger_and_its_oom_kill_is_kept(store):
    pods = [("a", "n1", 0, 100, "OUT_OF_MEMORY"), ("b", "n2", 0, 300), ("a2", "n3", 120, 300)]
    ticks = [
        with_jobs(second, usage(second, JOB, began=began, gpus=8, oom_kills=0), node=node, tick_s=10)
        for _, node, began, ended, *_ in pods
        for second in range(began + 10, ended, 10)
    ]
    records = [record for one in pods for record in pod(*one, gpus=8)]
    summarise(store, *ticks, *sorted(records, key=lambda one: one.ts_us), now_s=400)
    [job] = rows(store, "select state, nodes, gpus, oom_kills, measured_pct > 85 as is_measured from jobs")
    assert job == {"state": "COMPLETED", "nodes": 2, "gpus": 16, "oom_kills": 1, "is_measured": True}

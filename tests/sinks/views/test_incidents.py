import pytest

from rackpulse.analysis.reliability.report import VIEWS, report
from rackpulse.model import NodeStateRecord
from rackpulse.model.actions import Action
from rackpulse.sinks.tables.actions import action_log
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import epoch_us, rows, summarise, told, usage, with_jobs
from tests.support.samples import at, ingest, sample
from tests.support.stored_alerts import firing, resolved, store_alerts

HOUR = 3600
GPUS = [{"uuid": f"GPU-{index}", "device": str(index)} for index in range(4)]


@pytest.fixture
def store(store):
    """Two nodes of 4 GPUs, which are seen for two days."""
    for second in (-24 * HOUR, 24 * HOUR):
        ingest(
            store,
            *(
                sample(second, node, gpu=GPUS, cpu={}, spool_id="", clock_s=10**6 + second)
                for node in ("n1", "n2")
            ),
        )
    return store


def fault(id, rule, since, until, **fields):
    return resolved(firing(id, rule, since, **{"severity": "critical"} | fields), until)


def act(store, kind, second, node="n1"):
    action_log(store.storage).add(Action(ts=at(second), kind=kind, author="ada", reason=kind, node=node))


def hours(store):
    found = rows(store, "from incidents order by started_at")
    return [(row["cause"], row["repair_hours"], row["down_hours"], row["down_gpu_hours"]) for row in found]


def test_a_cascade_is_one_incident_from_its_first_alert_to_its_repair_and_return(store):
    xid = fault("a", "xid", 2, 1200, evidence={"cause": "memory", "uuid": "GPU-1"}, silenced=True)
    store_alerts(store, fault("b", "gpu_lost", 0, 600), xid, fault("c", "port_down", 2 * HOUR, 3 * HOUR))
    for kind, second in [("drain", 10), ("repair", 5 * HOUR), ("undrain", 6 * HOUR)]:
        act(store, kind, second)
    assert hours(store) == [("GPU memory", 5, 6, 24)]


def test_without_a_repair_it_ends_when_an_administrator_resumes_the_node(store):
    store_alerts(store, fault("a", "gpu_lost", 0, 600), fault("b", "port_down", 10 * HOUR, 11 * HOUR))
    for second, state in [(900, "drained"), (2 * HOUR, "idle"), (20 * HOUR, "drained"), (21 * HOUR, "idle")]:
        record = NodeStateRecord("n1", state, state, may_have_returned=state == "idle")
        ingest(store, sample(second, "head", spool_id="", node_states=[record]))
    assert hours(store) == [("GPU", 2, 2, 8), ("Network", 1, 1, 4)]


def test_what_is_no_failure_of_the_node(store):
    others = [fault(rule, rule, 0, 60) for rule in ("xid_application", "oom_kill", "job_hang", "clock_skew")]
    store_alerts(store, *others, fault("w", "gpu_thermal", 0, 60, severity="warning"))
    assert hours(store) == []
    act(store, "repair", 5 * HOUR)
    assert hours(store) == []
    act(store, "drain", 4 * HOUR)  # Now the warning has cost something.
    act(store, "undrain", 6 * HOUR)
    assert hours(store) == [("Power or cooling", 1, 2, 8)]


def test_a_late_note_and_a_long_warning_add_no_downtime(store):
    escalated = {"escalated_at": at(0).isoformat()}
    store_alerts(store, fault("a", "disk_full", -20 * HOUR, 600, evidence=escalated))
    for kind, second in [
        ("drain", 10),
        ("drain_taken", HOUR),
        ("drain_ended", 2 * HOUR),
        ("repair", 20 * HOUR),
    ]:
        act(store, kind, second)
    assert hours(store) == [("Disk", 2, 2, 8)]
    assert rows(store, "select repaired_by from incidents") == [{"repaired_by": "ada"}]


def test_an_idle_node_that_the_scheduler_gives_up_on_has_failed(store):
    dead = NodeStateRecord("n1", "down", "down+not_responding", "Not responding", "slurm", epoch_us(0))
    planned = NodeStateRecord("n2", "down", "down", "new BIOS", "root", epoch_us(0))
    back = NodeStateRecord("n1", "idle", "idle", may_have_returned=True)
    for second, states in [(20, [dead, planned]), (HOUR, [dead, planned]), (3 * HOUR, [back])]:
        ingest(store, sample(second, "head", spool_id="", node_states=states))
    assert hours(store) == [("Node died", 3, 3, 12)]


def test_only_jobs_that_died_of_it_count_as_stopped(store):
    def ran(job_id, state, ended):
        return told(
            ended, job_id, state, began=-2 * HOUR, ended=ended, node_list="n1", nodes=1, gpus=1, cores=1
        )

    store_alerts(store, fault("a", "gpu_lost", 0, 2 * HOUR))
    jobs = [("1", "FAILED", -600), ("2", "NODE_FAIL", 30), ("3", "COMPLETED", 40), ("4", "FAILED", HOUR)]
    seen = [
        with_jobs(
            second, *(usage(second, one, began=-2 * HOUR, gpus=1, cgroup_id=int(one)) for one in "1234")
        )
        for second in (-700, -699)
    ]
    summarise(store, *seen, *(ran(*job) for job in jobs), now_s=3 * HOUR)
    [incident] = rows(store, "from incidents")
    assert (incident["stopped_jobs"], incident["stopped_gpu_hours"]) == (["2"], 0.5)
    assert incident["down_gpu_hours"] == pytest.approx(8 - (30 + 40 + HOUR) / HOUR)


def test_a_period_loses_only_the_gpu_hours_that_were_lost_in_it(store):
    """The node is down for 8 hours. Jobs hold all 4 GPUs for 2 hours, and 1 GPU for 2 more."""
    store_alerts(store, fault("a", "gpu_ecc", 0, 8 * HOUR))
    jobs = [("1", 3, 2 * HOUR), ("2", 1, 4 * HOUR)]
    seen = [
        with_jobs(
            second,
            *(usage(second, one, began=-HOUR, gpus=gpus, cgroup_id=int(one)) for one, gpus, _ in jobs),
        )
        for second in (-700, -699)
    ]
    records = [
        told(end, one, "COMPLETED", began=-HOUR, ended=end, node_list="n1", nodes=1, gpus=gpus, cores=1)
        for one, gpus, end in jobs
    ]
    summarise(store, *seen, *records, now_s=9 * HOUR)
    with connect_views(store.folder, VIEWS) as connection:
        lost = [
            report(connection, at(since * HOUR), at(until * HOUR), at(24 * HOUR)).total.down_gpu_hours
            for since, until in [(-1, 2), (2, 5), (5, 24)]
        ]
    assert lost == [0, 3 * 2 + 4 * 1, 4 * 3]
    assert hours(store) == [("GPU memory", 8, 8, sum(lost))]


def test_a_running_job_holds_its_gpus_past_its_latest_summary(store):
    store_alerts(store, fault("a", "gpu_ecc", 0, 360))
    seen = [with_jobs(second, usage(second, "1", gpus=3)) for second in (59, 60)]
    summarise(store, *seen, now_s=61)
    assert rows(store, "select state from jobs") == [{"state": "RUNNING"}]
    assert hours(store) == [("GPU memory", 0.1, 0.1, 0.1)]


def test_the_report_follows_a_gpu_to_another_node(store):
    gpu = {"evidence": {"uuid": "GPU-x"}}
    store_alerts(
        store,
        fault("a", "gpu_ecc", -10 * HOUR, -9 * HOUR, **gpu),
        fault("b", "gpu_remap", 0, 2 * HOUR, node="n2", **gpu),
        fault("c", "port_down", 5 * HOUR, 8 * HOUR, node="n2"),
    )
    with connect_views(store.folder, VIEWS) as connection:
        found = report(connection, at(-100 * HOUR), at(24 * HOUR), at(24 * HOUR))
    total = found.total
    assert (total.node_days, total.failures_per_1000_node_days, total.mean_repair_hours) == (4, 750, 2)
    assert (total.availability_pct, total.down_gpu_hours) == (100 * (1 - 6 / 96), 24)
    assert [(row["node"], row["failures"]) for row in found.nodes] == [("n2", 2), ("n1", 1)]
    assert [(row["uuid"], row["failed_in"]) for row in found.gpus] == [("GPU-x", ["n1", "n2"])]
    assert sum(one.failures for one in found.periods) == 3

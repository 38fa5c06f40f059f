import pytest
from msgspec.structs import replace

from rackpulse.analysis.jobs import error_counts, search
from rackpulse.analysis.jobs.alerted import with_alerts
from rackpulse.analysis.jobs.findings import JobFinding, Verdict
from rackpulse.config.jobs import JobThresholds
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import summarise, told
from tests.support.samples import at, sample
from tests.support.stored_alerts import firing, resolved, store_alerts
from tests.support.summaries import job

RUN = job(started_at=at(1000), ended_at=at(2000), elapsed_s=1000)
MAY_HANG = firing("a", "job_hang", 1500, job_id="7")
HANG = replace(MAY_HANG, severity="critical")


def findings(*alerts, judged=(), **changes):
    return with_alerts(Verdict(list(judged)), RUN | changes, alerts).findings


def test_the_jobs_own_alerts_come_first_with_their_cause_and_cost():
    evidence = {"cause": "heat", "job_slowed_pct": 18.4}
    slow = resolved(firing("slow", "job_straggler", 1100, job_id="7", evidence=evidence), 1700)
    first, second, third = findings(
        firing("xid", "xid", 1200, severity="critical"), slow, judged=[JobFinding("low_cpu_use", "", "", "")]
    )
    assert (first.kind, second.kind, third.kind) == ("job_straggler", "xid", "low_cpu_use")
    assert (first.alert, first.options) == (slow, ("--exclude=n1",))
    assert all(part in first.evidence for part in (slow.summary, "heat", "18%", "resolved after 10 min"))


@pytest.mark.parametrize(
    ("alert", "counts"),
    [
        (firing("since before the run", second=0), True),
        (resolved(firing("over before the run", second=0), 900), False),
        (firing("after the run", second=2100), False),
        (firing("of an earlier run", "job_hang", 500, job_id="7"), False),
        (firing("of the telemetry", "clock_skew", 1500), False),
        (firing("mild", "pcie_replays", 1500, severity="info"), False),
        (firing("the program's", "xid_application", 1500, severity="info"), True),
        (firing("silenced, yet true", second=1500, silenced=True), True),
    ],
    ids=lambda value: getattr(value, "id", None),
)
def test_which_alerts_bear_on_a_run(alert, counts):
    assert len(findings(alert)) == counts


def test_idle_gpus_are_told_once_with_the_advice_that_fits_the_request():
    alert = firing("idle", "job_idle_gpus", 1100, job_id="7")
    [finding] = findings(alert, judged=[JobFinding("idle_gpus", "Idle GPUs", "7 of 8.", "Ask for --gpus=1.")])
    assert (finding.change, finding.alert) == ("Ask for --gpus=1.", alert)
    assert [one.kind for one in findings(alert)] == ["idle_gpus"]


def test_many_alerts_of_one_rule_are_counted():
    shown = findings(*(firing(str(n), second=1000 + n) for n in range(10)))
    assert f"{10 - len(shown)} more" in shown[-1].evidence and len(shown) == 3


@pytest.mark.parametrize(
    ("alert", "change", "options"),
    [
        (firing("a", "gpu_lost", 1500), "Tell the administrators", ("--exclude=n1",)),
        (resolved(firing("a", "gpu_lost", 1500), 1600), "is over", ()),
        (firing("a", "gpu_lost", 1500, node="n1.example.org"), "Tell the administrators", ()),
        (firing("a", "xid_application", 1500), "compute-sanitizer", ()),
        (HANG, "`scancel 7`", ()),
        (MAY_HANG, "do not end it yet", ()),
        (resolved(MAY_HANG, 1600), "may only have been a pause", ()),
        (firing("a", "a_sites_rule", 1500), "Action for a.", ()),
    ],
)
def test_the_owner_is_told_what_an_owner_can_do(alert, change, options):
    [finding] = findings(alert, ended_at=None)
    assert change in finding.change and finding.options == options


def test_what_a_hang_or_a_straggler_explains_is_not_blamed_on_the_request():
    kinds = ["out_of_time", "idle_gpus", "gpu_imbalance"]
    judged = [JobFinding(kind, "", "", "", options=("--any=1",)) for kind in kinds]
    _, timeout = findings(HANG, judged=judged, hung_s=500)
    assert (timeout.kind, timeout.options) == ("out_of_time", ()) and "It hung" in timeout.change
    assert findings(resolved(HANG, 1550), judged=judged, hung_s=50)[1:] == judged
    assert findings(MAY_HANG, judged=judged)[1:] == judged
    assert findings(firing("a", "job_straggler", 1500, job_id="7"), judged=judged)[1:] == judged[:2]


def test_a_job_that_completed_just_as_a_process_was_killed_is_not_told_of_it():
    alert = firing("a", "oom_kill", 2001, evidence={"ended_jobs": ["7"]})
    assert (len(findings(alert)), len(findings(alert, state="ENDED"))) == (0, 1)
    less = [JobFinding("memory_over_requested", "", "", "")]
    assert [one.kind for one in findings(alert, judged=less, state="ENDED")] == ["oom_kill"]


def test_a_run_is_shown_the_errors_that_fell_in_it(store):
    """The link makes one error a second for 748 s, and its neighbour two."""
    spans = {"7": (20, 133), "8": (140, 150), "9": (170, 420)}
    ticks = [
        sample(second, nic=[{"symbol_errors": second}, {"device": "mlx5_1", "symbol_errors": 2 * second}])
        for second in range(749)
    ]
    records = [told(end, id, "COMPLETED", began=start, ended=end) for id, (start, end) in spans.items()]
    summarise(store, *ticks, *records, told(749, "10", "COMPLETED", began=-900, ended=30), now_s=750)
    evidence = {"increases": {"symbol_errors": 748}, "kind": "rdma", "port": 1}
    facts = {"summary": "n1 mlx5_0: symbol_errors grew by 748", "device": "mlx5_0", "jobs": (*spans, "10")}
    store_alerts(store, firing("a", "port_errors", 1, evidence=evidence, **facts))
    with connect_views(store.folder, search.VIEWS + error_counts.VIEWS) as views:
        shown = {
            id: search.runs_of(views, id, JobThresholds())[0].verdict.findings[0].evidence
            for id in facts["jobs"]
        }
    for id, (start, end) in spans.items():
        assert shown[id].startswith(f"n1 mlx5_0: symbol_errors grew by {end - start} during this run.")
    assert "748 over the whole alert" in shown["10"]  # No samples are left of its start.

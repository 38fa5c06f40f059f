import pytest

from rackpulse.analysis.jobs.alerted import with_alerts
from rackpulse.analysis.jobs.findings import Finding, Verdict
from tests.support.samples import at
from tests.support.stored_alerts import firing, resolved

RUN = {"job_id": "7", "started_at": at(1000), "ended_at": at(2000)}


def findings(*alerts, judged=()):
    return with_alerts(Verdict(list(judged)), RUN, alerts).findings


def test_the_jobs_own_alerts_come_first_with_their_cause_and_cost():
    evidence = {"cause": "heat", "job_slowed_pct": 18.4}
    slow = resolved(firing("slow", "job_straggler", 1100, job_id="7", evidence=evidence), 1700)
    first, second, third = findings(
        firing("xid", "xid", 1200, severity="critical"), slow, judged=[Finding("low_cpu_use", "", "", "")]
    )
    assert (first.kind, second.kind, third.kind) == ("job_straggler", "xid", "low_cpu_use")
    assert (first.alert, first.change) == (slow, slow.action)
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
    [finding] = findings(alert, judged=[Finding("idle_gpus", "Idle GPUs", "7 of 8.", "Ask for --gpus=1.")])
    assert (finding.change, finding.alert) == ("Ask for --gpus=1.", alert)
    assert [one.kind for one in findings(alert)] == ["idle_gpus"]


def test_many_alerts_of_one_rule_are_counted():
    told = findings(*(firing(str(n), second=1000 + n) for n in range(10)))
    assert f"{10 - len(told)} more" in told[-1].evidence and len(told) == 3

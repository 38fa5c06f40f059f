import pytest

from benchmarks.alerts.scoring import judge
from tests.support.verdicts import STRAGGLER, published


def counts(outcome):
    return len(outcome.true_alerts), len(outcome.false_alarms)


def test_a_consequence_is_true_but_does_not_find_the_fault():
    heat = published(60, "gpu_thermal")
    assert judge("", 0, STRAGGLER, [heat]).detection is None
    outcome = judge("", 0, STRAGGLER, [heat, published(90)])
    assert (outcome.delay_s, outcome.has_right_culprit, counts(outcome)) == (90, True, (2, 0))


def test_the_culprit_is_judged_on_the_first_revision():
    outcome = judge("", 0, STRAGGLER, [published(90, id="a", device="4"), published(99, id="a", revision=2)])
    assert (outcome.delay_s, outcome.has_right_culprit, counts(outcome)) == (90, False, (1, 0))


@pytest.mark.parametrize(
    "alert",
    [
        published(-5),
        published(90, job_id="8"),
        published(90, "job_hang"),
        published(90, "gpu_thermal", node="n2"),
    ],
    ids=["too early", "another job", "another rule", "another node"],
)
def test_what_the_fault_does_not_explain_is_a_false_alarm(alert):
    outcome = judge("", 0, STRAGGLER, [alert])
    assert (outcome.detection, counts(outcome)) == (None, (0, 1))


def test_a_second_episode_is_false_unless_it_is_of_another_device_of_a_failing_node():
    assert counts(judge("", 0, STRAGGLER, [published(90), published(400, device="4")])) == (1, 1)
    heat = [published(after_s, "gpu_thermal", device=device) for after_s, device in enumerate("011")]
    assert counts(judge("", 0, STRAGGLER._replace(device=None), heat)) == (2, 1)


def test_info_is_never_false_and_finds_only_what_is_not_urgent():
    alerts = [published(90, severity="info"), published(95, "xid_application", severity="info")]
    urgent = judge("", 0, STRAGGLER, alerts)
    assert (urgent.detection, counts(urgent)) == (None, (0, 0))
    assert judge("", 0, STRAGGLER._replace(kind="idle_gpus"), alerts).delay_s == 90


def test_an_episode_has_the_gravest_severity_of_its_revisions():
    revisions = [published(1, id="a", severity=severity) for severity in ("info", "critical", "warning")]
    assert [episode.severity for episode in judge("", 0, None, revisions).false_alarms] == ["critical"]


@pytest.mark.parametrize(("named", "is_right"), [("ba", True), ("a", False), ("abc", False)])
def test_idle_gpus_have_to_be_named_exactly(named, is_right):
    label = STRAGGLER._replace(detected_by=["job_idle_gpus"], idle_gpus=["a", "b"])
    alert = published(900, "job_idle_gpus", evidence={"gpus": list(named)})
    assert judge("", 0, label, [alert]).has_right_culprit == is_right

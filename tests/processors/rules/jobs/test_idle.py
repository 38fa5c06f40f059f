from tests.support.job_steps import IDLE, Job, trained
from tests.support.samples import at


def test_gpus_left_idle_for_fifteen_minutes_are_listed_until_they_are_used():
    job, unused = Job(), {"n1 2": IDLE, "n2 3": IDLE}
    assert job.run(890, odd=unused) == []
    [alert] = job.run(10, odd=unused)
    assert (alert.rule, alert.node, alert.started_at) == ("job_idle_gpus", None, at(0))
    assert alert.evidence["gpus"] == ["n1 GPU 2", "n2 GPU 3"]
    assert [(one.id, one.state) for one in job.run(120)] == [(alert.id, "resolved")]


def test_any_work_starts_the_wait_anew():
    job = trained()
    assert job.run(800, gpus=IDLE) + job.run(10) + job.run(800, gpus=IDLE) == []


def test_an_unknown_load_is_not_idleness():
    assert Job().run(1200, gpus=IDLE | {"util_pct": None, "least_util_pct": None}) == []

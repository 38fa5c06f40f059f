import msgspec

from rackpulse.processors.rules.cluster.engine import ClusterState
from tests.support.job_steps import IDLE, WAITING, trained
from tests.support.samples import at


def test_a_jobs_alert_ends_with_its_last_sample():
    job = trained()
    [_, hang] = job.run(200, **WAITING)
    [over] = job.run(60, has_ended=True)
    assert (over.id, over.resolved_at, over.evidence["closed"]) == (hang.id, at(500), "the job ended")
    assert job.rules.state.jobs == {}


def test_a_job_whose_nodes_are_all_silent_is_given_up_after_an_hour():
    job = trained()
    job.run(200, **WAITING)
    assert job.run(3600, has_ended=True, without=job.nodes) == []
    [over] = job.run(10, has_ended=True, without=job.nodes)
    assert over.state == "resolved"


def test_a_requeued_job_starts_afresh():
    job = trained()
    assert job.run(30, **WAITING) + job.run(300, **WAITING, run=1) == []


def test_time_without_samples_does_not_count_as_hanging():
    job = trained()
    job.run(30, **WAITING)
    job.second += 600
    assert job.run(30, **WAITING) == []


def test_a_state_that_is_saved_and_loaded_after_each_step_gives_the_same_alerts():
    def alerts(is_restarted):
        job, found = trained(), []
        for phase in [{"odd": {"n1 0": {"clock_mhz": 900}}}] * 20 + [WAITING] * 20 + [{}] * 20:
            found += job.run(10, **phase)
            if is_restarted:
                saved = msgspec.msgpack.encode(job.rules.state)
                job.rules.state = msgspec.msgpack.decode(saved, type=ClusterState)
        return found

    assert [(one.rule, one.state) for one in alerts(False)] == [
        *(("job_straggler", "firing"), ("job_hang", "firing"), ("job_hang", "firing")),
        *(("job_hang", "resolved"), ("job_straggler", "resolved")),
    ]
    assert alerts(True) == alerts(False)


def test_a_suspended_job_neither_hangs_nor_idles():
    job = trained()
    job.run(40, **WAITING)
    [over] = job.run(1200, **WAITING, is_suspended=True)
    assert (over.severity, over.evidence["closed"]) == ("warning", "the job is suspended")
    assert job.run(1200, gpus=IDLE, is_suspended=True) + job.run(300) == []

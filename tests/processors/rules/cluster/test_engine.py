import pytest

from rackpulse.model.timestamps import microseconds
from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules.history import StoredHistory
from tests.support.job_steps import WAITING, trained
from tests.support.samples import at


@pytest.mark.parametrize("others", [["login"], []])
def test_a_jobs_alert_ends_even_if_no_gpu_ever_reports_again(store, others):
    job, later_us = trained(), microseconds(at(4200))
    [_, hang] = job.run(200, **WAITING)
    job.rules.state.judged_until_us = microseconds(at(4000))
    job.rules.judge_nodes({node: LastSample(later_us, 1000, "measured", ()) for node in others}, later_us)
    [over] = [one.alert for chunk in job.rules.follow_jobs(StoredHistory(store)) for one in chunk]
    assert (over.id, over.state) == (hang.id, "resolved")

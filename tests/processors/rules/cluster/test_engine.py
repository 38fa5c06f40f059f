import pytest

from rackpulse.config.alerts import AlertSettings
from rackpulse.model.timestamps import microseconds
from rackpulse.processors.ingest.summary import LastSample
from rackpulse.processors.rules.cluster import engine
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


@pytest.mark.parametrize(("nodes", "chunk_s"), [(2, 300), (1000, 100), (5000, 20)])
def test_a_larger_cluster_catches_up_in_shorter_chunks_and_misses_no_step(monkeypatch, nodes, chunk_s):
    rules, now_us, read = engine.ClusterRules(AlertSettings()), microseconds(at(700)), []
    monkeypatch.setattr(engine, "read_steps", lambda _, *span_us, without: read.append(span_us) or [])
    rules.judge_nodes({f"n{n}": LastSample(now_us, 1000, "measured", ()) for n in range(nodes)}, now_us)
    rules.state.judged_until_us = microseconds(at(0))
    list(rules.follow_jobs(history=None))
    expected = [(start, start + chunk_s) for start in range(0, 600, chunk_s)]
    assert read[: len(expected)] == [tuple(microseconds(at(one)) for one in span) for span in expected]

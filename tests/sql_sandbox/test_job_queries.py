import pytest

from rackpulse.analysis.jobs import search
from rackpulse.config.jobs import JobThresholds
from rackpulse.sinks.views.create import connect_views
from rackpulse.sql_sandbox.job_queries import job_metric, job_query
from tests.support.explored import explored_store
from tests.support.jobs import rows


@pytest.mark.parametrize(
    ("job_id", "user", "metric", "column", "values"),
    [
        ("9", "ann", "gpu.util_pct", "util_pct", {40}),
        ("9", "bob", "gpu.util_pct", "util_pct", {90}),
        ("11", "cy", "job_usage.busy_cores", "busy_cores", {1, None}),
        ("30", "eve", "job_usage.busy_cores", "node_list", {"far[1-2]"}),
    ],
)
def test_a_job_starts_with_its_own_runs_rows(tmp_path_factory, job_id, user, metric, column, values):
    store = explored_store(tmp_path_factory.getbasetemp())
    with connect_views(store.folder, search.VIEWS) as connection:
        jobs = search.find_jobs(connection, search.JobFilter(), JobThresholds(), "gpus")
        [job] = (one.row for one in jobs if (one.row["job_id"], one.row["user"]) == (job_id, user))
    assert job_metric(job) == metric
    assert {row[column] for row in rows(store, job_query(job))} | ({None} & values) == values

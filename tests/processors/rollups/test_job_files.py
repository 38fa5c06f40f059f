"""A job's summary, and a report of efficiency, fetch none of the hours of other months."""

import re
import shutil
from datetime import timedelta

import pytest

from rackpulse.analysis import efficiency
from rackpulse.processors.rollups.job_summaries import JobSummaries
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.sinks.views import age_groups
from rackpulse.sinks.views.create import opened_views
from rackpulse.system.addresses import cache_folder
from tests.support.jobs import rows, usage, with_jobs
from tests.support.samples import at, ingest

pytestmark = pytest.mark.slow
APRIL_S, MAY_S = (int(timedelta(days=days).total_seconds()) for days in (31, 76))


def ticks(job_id, began_s, seconds):
    return [with_jobs(began_s + one, usage(began_s + one, job_id, began=began_s)) for one in seconds]


@pytest.fixture
def store(proxy, bucket):
    """One job ran in March and one in April. A third, in May, has not ended."""
    store = Store(bucket)
    store.prepare()
    for job_id, began_s in [("11", 0), ("12", APRIL_S)]:
        ingest(store, *ticks(job_id, began_s, range(3)), with_jobs(began_s + 3))
    ingest(store, *ticks("13", MAY_S, range(3)))
    roll_up_store(store)
    return store


def months_fetched(proxy):
    fetched = proxy.matching("GET .*/ledger_1h/period.*parquet")
    return {re.search(r"2026-(\d\d)-01", one.path)[1] for one in fetched}


def test_a_running_job_is_summarised_from_its_own_hours(store, proxy):
    summaries = JobSummaries(store)
    summaries.catch_up(now=at(MAY_S + 3))
    summaries.catch_up(now=at(MAY_S + 3))
    ingest(store, *ticks("13", MAY_S, range(3, 6)))
    shutil.rmtree(cache_folder())
    proxy.requests.clear()
    summaries.catch_up(now=at(MAY_S + 6))
    assert [tuple(row.values()) for row in rows(store, "select job_id, elapsed_s from jobs order by 1")] == [
        ("11", 2),
        ("12", 2),
        ("13", 5),
    ]
    assert months_fetched(proxy) == {"05"}


def test_the_present_efficiency_is_read_from_the_present_hours(store, proxy, monkeypatch):
    monkeypatch.setattr(age_groups, "FEW_FILES", 0)
    shutil.rmtree(cache_folder())
    proxy.requests.clear()
    with opened_views(store.data, efficiency.VIEWS) as views:
        period = efficiency.choose_period(views, None, None, at(MAY_S + 3))
        assert [row["node"] for row in efficiency.report(views, period, "node").rows] == ["n1"]
    assert months_fetched(proxy) == {"05"}

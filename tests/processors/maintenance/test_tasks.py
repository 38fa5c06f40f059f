"""What is left, and what readers say, once rows have expired."""

import itertools
import time

import pytest

from rackpulse.analysis import efficiency
from rackpulse.analysis.jobs import timeline
from rackpulse.config.retention import RetentionSettings
from rackpulse.model import LogLine
from rackpulse.processors.maintenance.tasks import Maintenance
from rackpulse.sinks.tables.maintenance.retention import declaring_retention, ensure_record
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import epoch_us, rows, summarise, told, usage, with_jobs
from tests.support.samples import at, ingest, query, sample

pytestmark = pytest.mark.slow

HOUR, DAY = 3600, 86_400
MIDNIGHT = 12 * HOUR
A_DAY_EACH = RetentionSettings(keep_raw_days=1, keep_minutes_days=1)


@pytest.fixture
def set_clock(monkeypatch):
    return lambda second: monkeypatch.setattr(time, "time", at(second).timestamp)


@pytest.fixture
def maintain_at(store, set_clock):
    set_clock(0)
    ensure_record(store)
    days = itertools.count()

    def run(second, settings=A_DAY_EACH):
        """After a processor has started on each day until then."""
        while (day := next(days)) < second // DAY:
            set_clock(day * DAY)
            with declaring_retention(store, settings):
                pass
        set_clock(second)
        with declaring_retention(store, settings):
            Maintenance(store, settings).run_round(lambda: True)

    return run


def test_each_tier_goes_in_its_turn_and_the_hours_stay(store, set_clock, maintain_at):
    set_clock(0)
    line = LogLine(epoch_us(0), "agent", "hello")
    ingest(store, sample(0, cpu={"busy_us": 0}, logs=[line]), sample(1, cpu={"busy_us": 500_000}))
    views = ("logs", "cpu", "cpu_1m", "efficiency", "cpu_1h", "efficiency_1h")
    counts = "select " + ", ".join(f"(select count(*) from {view})" for view in views)
    for day, left in [
        (2, (1, 2, 1, 1, 1, 1)),
        (7, (0, 2, 1, 1, 1, 1)),
        (90, (0, 0, 1, 1, 1, 1)),
        (91, (0, 0, 0, 0, 1, 1)),
    ]:
        maintain_at(day * DAY, RetentionSettings())
        assert query(store, counts) == [left]
    assert query(store, "select busy_s from cpu_1h") == [(0.5,)]


def test_an_efficiency_report_takes_in_the_whole_hour_whose_minutes_are_gone(
    store, set_clock, maintain_at, caplog
):
    def reported():
        with connect_views(store.folder, efficiency.VIEWS) as views:
            period = efficiency.choose_period(views, at(1800), at(2 * HOUR + 1800), at(9 * DAY))
            return *period[:2], efficiency.report(views, period, "cluster").cluster["reserved_core_hours"]

    for node, arrived_s in [("prompt", 0), ("late", 5 * DAY)]:
        set_clock(arrived_s)
        ingest(
            store, *(with_jobs(s, usage(s, node), node=node, tick_s=600) for s in range(-600, 3 * HOUR, 600))
        )
    assert reported() == (at(1800), at(2 * HOUR + 1800), pytest.approx(2 * 4 * 2))
    assert "expired" not in caplog.text
    for day in (5, 9):  # First only one node's minutes are left, and then none.
        maintain_at(day * DAY)
        assert reported() == (at(0), at(3 * HOUR), pytest.approx(2 * 4 * 3))
    assert "Those minutes have expired" in caplog.text


def over_midnight(store, set_clock):
    """Node b idles in the 4 minutes before midnight, and keeps up with node a in the 4 after."""
    for first_s in (MIDNIGHT - 300, MIDNIGHT):
        set_clock(first_s)
        ticks = []
        for second in range(first_s, first_s + (300 if first_s < MIDNIGHT else 240), 60):
            worked_s = {"a": second - MIDNIGHT + 300, "b": max(second - MIDNIGHT + 60, 0)}
            for node, busy_s in worked_s.items():
                job = usage(second, began=MIDNIGHT - 300, busy_us=busy_s * 10**6, user_us=busy_s * 10**6)
                ticks.append(with_jobs(second, job, node=node, tick_s=60))
        summarise(store, *ticks, now_s=first_s + 300)


def imbalance(store):
    [row] = rows(store, "select node_imbalance from job_metrics")
    return row["node_imbalance"]


def test_a_job_that_has_lost_some_minutes_keeps_its_imbalance_until_it_gains_samples(
    store, set_clock, maintain_at
):
    over_midnight(store, set_clock)
    assert imbalance(store) == 0.5
    maintain_at(2 * DAY)
    ended = told(2 * DAY, state="COMPLETED", began=MIDNIGHT - 300, ended=MIDNIGHT + 300)
    summarise(store, ended, now_s=2 * DAY)
    assert rows(store, "select state from jobs") == [{"state": "COMPLETED"}]
    assert imbalance(store) == 0.5

    backlog = [with_jobs(MIDNIGHT + s, usage(s, began=-300), node="c", tick_s=60) for s in (0, 60)]
    summarise(store, *backlog, now_s=2 * DAY)
    assert imbalance(store) is None


def test_a_timeline_that_has_lost_its_first_day_is_drawn_from_the_hours(store, set_clock, maintain_at):
    def drawn():
        with connect_views(store.folder, timeline.VIEWS) as views:
            found = timeline.job_timeline(views, job, most_steps=100)
        return found.step_s, min(found.nodes["ts"].to_pylist()) < at(MIDNIGHT)

    over_midnight(store, set_clock)
    [job] = rows(store, "select *, (select list(node) from job_nodes) as per_node from jobs")
    assert drawn() == (60, True)
    maintain_at(2 * DAY)
    assert drawn() == (3600, True)

import pytest

from rackpulse.analysis import clocks
from rackpulse.analysis.jobs.inputs import VIEWS, load_runs, node_imbalances
from rackpulse.analysis.jobs.summary import summarise_run
from rackpulse.analysis.jobs.timing import NodeClocks
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import usage, with_jobs
from tests.support.samples import at
from tests.support.skewed import HOUR_S, YEAR_S, deliver, skew_alert, skewed
from tests.support.stored_alerts import resolved, store_alerts

pytestmark = pytest.mark.slow

TICK_S, BEGAN_S, ENDED_S = 5, 100, 400


def ticks(node, last_s, ahead_s=lambda _: 0):
    """From BEGAN_S to ENDED_S, a job keeps 1 of its 4 cores busy."""
    for second in range(0, last_s + 1, TICK_S):
        jobs = [usage(second, began=BEGAN_S)] if BEGAN_S < second <= ENDED_S else []
        numbered = {"spool_id": node, "sequence": second // TICK_S}
        yield skewed(with_jobs(second, *jobs, node=node, tick_s=TICK_S, **numbered), ahead_s(second))


def summary(store, now_s):
    with connect_views(store.folder, [*VIEWS, *clocks.VIEWS]) as views:
        runs = load_runs(views, ["7"], {}, NodeClocks(views, at(now_s)))
        [run], imbalance = runs["7"], node_imbalances(views, runs).get(("7", 0))
    return summarise_run("7", run, imbalance, at(now_s))


def times(row):
    return row["state"], row["started_at"], row["ended_at"], row["elapsed_s"]


ENDED = ("ENDED", at(BEGAN_S), at(ENDED_S), ENDED_S - BEGAN_S)


@pytest.mark.parametrize("ahead_s", [600, 8 * HOUR_S, YEAR_S, -600, -YEAR_S])
def test_five_samples_from_a_wrong_clock_change_no_figure(store, ahead_s):
    deliver(store, [*ticks("n1", 500), *ticks("n2", 500, lambda s: ahead_s * (200 <= s <= 220))])
    row = summary(store, 500)
    assert times(row) == ENDED
    assert (row["cpu_efficiency_pct"], row["measured_pct"]) == pytest.approx((25, 100))
    assert row["node_imbalance"] is None


@pytest.mark.parametrize(
    ("ahead_s", "now_s"), [(8 * HOUR_S, 405), (YEAR_S, 900), (-HOUR_S, 405), (-600, 900)]
)
def test_a_node_whose_clock_stays_wrong_is_in_the_same_run(store, ahead_s, now_s):
    deliver(store, [*ticks("n1", now_s), *ticks("n2", now_s, lambda _: ahead_s)])
    store_alerts(store, skew_alert("n2", ahead_s))
    row = summary(store, now_s)
    assert (times(row), row["nodes"], row["cpu_efficiency_pct"]) == (ENDED, 2, pytest.approx(25))


def test_a_clock_that_was_wrong_for_most_of_a_job(store):
    deliver(store, ticks("n1", 900, lambda s: 8 * HOUR_S * (s < 350)))
    store_alerts(store, resolved(skew_alert("n1", 8 * HOUR_S), 350))
    assert times(summary(store, 900)) == ENDED


def test_a_list_of_jobs_from_a_clock_that_was_ahead_ends_no_later_job(store):
    deliver(store, ticks("n1", 300, lambda s: 600 * (s < 25)))
    assert times(summary(store, 300)) == ("RUNNING", at(BEGAN_S), None, 300 - BEGAN_S)


def test_a_job_does_not_run_on_after_its_node_died_with_its_clock_ahead(store):
    deliver(store, [*ticks("n1", 300, lambda s: 8 * HOUR_S * (s > 275)), *ticks("idle", 50)])
    assert times(summary(store, 1200)) == ("UNKNOWN", at(BEGAN_S), at(300), 300 - BEGAN_S)


def test_the_processors_own_clock_moves_no_job(store):
    deliver(store, [*ticks("n1", 405), *ticks("n2", 405)], processor_ahead_s=-YEAR_S)
    assert times(summary(store, 405 - YEAR_S)) == ENDED

from rackpulse.analysis.alerts.failing import failing_nodes
from rackpulse.analysis.jobs.search import VIEWS, runs_of
from rackpulse.config.jobs import JobThresholds
from rackpulse.sinks.views.create import connect_views
from tests.support.jobs import summarise, usage, with_jobs
from tests.support.samples import at
from tests.support.stored_alerts import firing, resolved, store_alerts

SILENCES_S = {"brief": (600, 720), "long": (3000, 7300)}


def ticks(is_wanted):
    return [
        with_jobs(second, usage(second, node), node=node, tick_s=20)
        for node, (since_s, until_s) in SILENCES_S.items()
        for second in range(0, 7500, 20)
        if is_wanted(second, since_s, until_s)
    ]


def blamed(store):
    with connect_views(store.folder, VIEWS) as views:
        jobs = [node for node in SILENCES_S if runs_of(views, node, JobThresholds())[0].verdict.alerted]
        return jobs, sorted(row["node"] for row in failing_nodes(views, at(0), 10))


def test_a_silence_is_blamed_only_until_its_samples_are_stored(store):
    summarise(store, *ticks(lambda second, since_s, until_s: not since_s < second < until_s), now_s=7500)
    for node, (since_s, until_s) in SILENCES_S.items():
        store_alerts(store, resolved(firing(node, "node_silent", since_s, node=node, jobs=(node,)), until_s))
    assert blamed(store) == (["brief", "long"], ["brief", "long"])
    summarise(store, *ticks(lambda second, since_s, until_s: since_s < second < until_s), now_s=7500)
    assert blamed(store) == ([], [])

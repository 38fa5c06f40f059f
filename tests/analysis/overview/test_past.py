from msgspec.structs import replace

from rackpulse.analysis.alerts.revisions import firing_at
from rackpulse.analysis.nodes import list_nodes
from rackpulse.analysis.overview import past
from rackpulse.analysis.overview.heat import HEATS, heat_by_node
from rackpulse.sinks.views.create import connect_views
from tests.support.samples import at, ingest, sample
from tests.support.skewed import HOUR_S, skew_alert, skewed
from tests.support.stored_alerts import firing, resolved, store_alerts


def cluster_at(store, second):
    with connect_views(store.folder, ["nodes", "alerts", *past.VIEWS], past.COLUMNS) as connection:
        alerts = firing_at(store.folder, at(second))
        return past.past(connection, list_nodes(connection), alerts, at(second), at(7200))


def figures(store, cluster, name):
    heat = HEATS[name]
    with connect_views(store.folder, heat.views(cluster.resolution), heat.columns) as connection:
        return heat_by_node(connection, heat, cluster)


def tick(second, node):
    """Its GPU is 20% busy for five minutes and then 90%, and its port counts an error a second."""
    readings = {"gpu": {"util_pct": 20 if second < 300 else 90}, "nic": {"symbol_errors": second}}
    return sample(second, node, cpu={"cores": 4}, tick_ms=10_000, spool_id="", **readings)


def test_nodes_and_figures_are_those_of_the_moment_and_nothing_later(store):
    seconds = range(0, 600, 10)
    ingest(
        store,
        *(tick(second, "steady") for second in seconds),
        *(tick(second, "paused") for second in seconds if not 100 < second < 400),
        *(tick(second, "later") for second in seconds if second > 400),
        *(skewed(tick(second, "ahead"), HOUR_S) for second in seconds),
    )
    store_alerts(store, resolved(skew_alert("ahead", HOUR_S), 600))
    cluster = cluster_at(store, 300)
    assert [node["node"] for node in cluster.nodes] == ["ahead", "paused", "steady"]
    assert (cluster.state, cluster.silent) == ("past", ["paused"])
    assert figures(store, cluster, "gpu_busy") == {"ahead": {"GPU 0": 20}, "steady": {"GPU 0": 20}}
    assert figures(store, cluster, "port_errors")["steady"] == {"mlx5_0": 290}

    after_the_end = cluster_at(store, 1000)
    assert (after_the_end.state, after_the_end.silent) == ("unsampled", [])
    assert cluster_at(store, -100).nodes == []


def test_an_alert_is_as_severe_as_it_was_then(store):
    warning = firing("hang", second=100)
    critical = replace(warning, revision=2, severity="critical", updated_at=at(200))
    store_alerts(store, replace(warning, updated_at=at(130)), critical, resolved(critical, 300))
    expected = {99: [], 110: ["warning"], 199: ["warning"], 200: ["critical"], 300: []}
    assert {s: [one.severity for one in firing_at(store.folder, at(s))] for s in expected} == expected

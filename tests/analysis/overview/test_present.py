from unittest.mock import patch

from rackpulse.analysis.nodes import list_nodes
from rackpulse.analysis.overview.present import VIEWS, present
from rackpulse.sinks.views.create import connect_views
from tests.support.samples import at, ingest, sample
from tests.support.stored_alerts import firing, resolved, store_alerts

WEEK_S = 7 * 86_400


def test_silence_is_judged_by_each_nodes_tick_and_against_the_newest_sample(store):
    ages_s = [("retired", WEEK_S), ("broken", WEEK_S), ("silent", 100), ("n10", 0), ("n2", 30)]
    ingest(
        store,
        *(sample(WEEK_S - age_s, node, cpu={"cores": 1}) for node, age_s in ages_s),
        sample(WEEK_S - 100, "slow", cpu={"cores": 1}, tick_ms=60_000),
        sample(WEEK_S + 500, "from-a-file", cpu={"cores": 1}, origin="imported"),
    )
    store_alerts(
        store,
        firing("gone", "node_silent", node="broken"),
        firing("muted", node="n2", silenced=True),
        resolved(firing("over", node="retired"), 1),
    )
    with connect_views(store.folder, ["nodes", *VIEWS]) as connection:
        cluster = present(
            connection, list_nodes(connection), at(WEEK_S + 3600)
        )  # The pipeline stopped an hour ago.
    assert cluster.as_of == at(WEEK_S)
    assert [node["node"] for node in cluster.nodes] == ["broken", "n2", "n10", "silent", "slow"]
    assert cluster.silent == ["broken", "silent"]
    alerts, hidden = cluster.firing
    assert ([alert.id for alert in alerts], hidden, cluster.has("gpus")) == (["gone"], 1, False)


def test_a_node_whose_old_samples_are_still_being_stored_is_delayed_and_not_silent(store):
    for stored_s, node, taken_s in [(1, "silent", 0), (600, "delayed", 0), (600, "fresh", 599)]:
        with patch("time.time_ns", return_value=int(at(stored_s).timestamp()) * 10**9):
            ingest(store, sample(taken_s, node, cpu={"cores": 1}, spool_id=node, sequence=0))
    with connect_views(store.folder, ["nodes", *VIEWS]) as connection:
        cluster = present(connection, list_nodes(connection), at(605))
    assert (cluster.silent, cluster.delayed) == (["silent"], ["delayed"])

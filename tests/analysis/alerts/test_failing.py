from rackpulse.analysis.alerts.failing import VIEWS, failing_nodes
from rackpulse.sinks.views.create import connect_views
from tests.support.samples import at
from tests.support.stored_alerts import firing, resolved, store_alerts


def test_a_cascade_is_one_fault_and_a_nodes_own_count_even_if_silenced(store):
    store_alerts(
        store,
        *(firing(f"a{n}", rule, n) for n, rule in enumerate(["xid", "gpu_ecc", "gpu_remap"])),
        *(firing(f"b{n}", "port_down", n * 3600, node="n2") for n in range(2)),
        resolved(firing("old", second=-900, node="n3"), -800),
        firing("users", "oom_kill", node="n3"),
        firing("hushed", node="n4", silenced=True),
        firing("mild", node="n3", severity="info"),
    )
    with connect_views(store.folder, VIEWS) as connection:
        ranking = failing_nodes(connection, at(0), 10)
    assert [(row["node"], row["faults"]) for row in ranking] == [("n2", 2), ("n1", 1), ("n4", 1)]
    assert (ranking[0]["by_rule"], ranking[0]["last_at"]) == ({"port_down": 2}, at(3600))

from rackpulse.analysis.checks import stored
from rackpulse.analysis.checks.formatting import verdict
from rackpulse.analysis.checks.stored import list_runs, node_trends, size_curves
from rackpulse.sinks.tables.checks import store_checks
from rackpulse.sinks.views.create import connect_views
from tests.support.matrices import judged, pairs


def with_first_at(gbps, **fields):
    return pairs("abcde", lambda node, _: gbps if node == "a" else 100, **fields)


def test_the_list_calls_a_healthy_check_healthy(store):
    store_checks(store, [judged("even", with_first_at(100), 1)])
    with connect_views(store.folder, stored.VIEWS) as connection:
        [run], _ = list_runs(connection, 1)
    assert verdict(run) == "Healthy: no finding"


def test_a_trend_joins_only_like_figures(store):
    sweep = [one for size in (2, 4) for one in with_first_at(size, size_bytes=size)]
    checks = [
        judged("new", with_first_at(50), 9),
        judged("old", with_first_at(99), 1),
        judged("tcp", with_first_at(100), 2, "tcp"),
        judged("duplex", with_first_at(100, directions=2), 3),
        judged("other", with_first_at(None, device=None), 4),
        judged("write", sweep, 5, origin="imported", method="write"),
        judged("read", with_first_at(4, size_bytes=4), 6, origin="imported", method="read"),
    ]
    store_checks(store, checks)
    with connect_views(store.folder, stored.VIEWS) as connection:
        trends = node_trends(connection, "a")
        assert node_trends(connection, "z") == {}
        runs, count = list_runs(connection, 2)
        [curve] = size_curves(connection, "write")
        assert size_curves(connection, "read") == []
    lines = {tuple((row["check_id"], row["value"], row["usual"]) for row in rows) for rows in trends.values()}
    alone = [("tcp", 100), ("duplex", 100), ("other", None), ("write", 4), ("read", 4)]
    assert lines == {(("old", 99, 100), ("new", 50, 100)), *(((id, value, 100),) for id, value in alone)}
    assert ([run.id for run in runs], count, runs[0].findings) == (["new", "read"], 7, checks[0].findings)
    assert [row["size_bytes"] for row in curve] == [2] * 10 + [4] * 10

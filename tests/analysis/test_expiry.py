"""What readers say once rows have expired. Node `late` arrived five days after its time."""

import time

import pytest
from streamlit.testing.v1 import AppTest

import rackpulse
from rackpulse.analysis.alerts.incident import Incident
from rackpulse.analysis.history import HOURS, MINUTES, RAW
from rackpulse.analysis.nodes import list_nodes
from rackpulse.analysis.overview import past
from rackpulse.analysis.overview.heat import HEATS, heat_by_node
from rackpulse.config.alerts import AlertSettings
from rackpulse.processors.rules.backtest import backtest
from rackpulse.sinks.storage.store import Store
from rackpulse.sinks.tables.maintenance.retention import TIERS, drop_files
from rackpulse.sinks.tables.maintenance.rollup import roll_up_store
from rackpulse.sinks.views.create import connect_views
from tests.support.explored import ask
from tests.support.samples import at, ingest, sample
from tests.support.stored_alerts import firing, resolved

pytestmark = pytest.mark.slow

DAY = 86_400
NOW_S = 5 * DAY


@pytest.fixture(scope="module")
def aged(tmp_path_factory):
    """`prompt` has only its minutes left, and `ancient`, of ten days before, only its hours."""
    store = Store(tmp_path_factory.mktemp("aged"))
    store.prepare()
    with pytest.MonkeyPatch.context() as patch:
        for node, from_s, arrived_s in [
            ("ancient", -10 * DAY, -10 * DAY),
            ("prompt", 0, 0),
            ("late", 0, NOW_S),
        ]:
            patch.setattr(time, "time", at(arrived_s).timestamp)
            readings = {"cpu": {"cores": 4}, "gpu": {"util_pct": 50}, "tick_ms": 10_000, "spool_id": ""}
            ingest(store, *(sample(from_s + s, node, clock_s=s, **readings) for s in range(0, 1800, 10)))
        roll_up_store(store)
        tables = store.open_tables()
        for name, tier in TIERS.items():
            first_kept = at(NOW_S - (7 if tier == "keep_minutes_days" else 1) * DAY).date()
            files = tables[name].files()
            drop_files(tables[name], [file for file in files if file.kept_from < first_kept])
    return store


def test_explore_does_not_take_one_late_nodes_rows_for_all(aged):
    with rackpulse.connect(aged.folder) as views:
        plans = [ask(views, 605, 900, now_s=NOW_S, **chosen).plan for chosen in ({}, {"on": "late"})]
    assert [(plan.resolution, plan.fallback) for plan in plans] == [(MINUTES, "not kept"), (RAW, None)]


@pytest.mark.parametrize(
    ("node", "from_s", "tier"), [("late", 0, RAW), ("prompt", 0, MINUTES), ("ancient", -10 * DAY, HOURS)]
)
def test_a_nodes_history_and_an_alerts_charts_come_from_the_finest_rows_left(
    aged, monkeypatch, node, from_s, tier
):
    def history(node):
        from rackpulse.app.pages.node.history import show_history

        show_history(node)

    monkeypatch.setenv("RACKPULSE_DATA", str(aged.folder))
    page = AppTest.from_function(history, args=[node], default_timeout=60)
    page.query_params |= {"since": at(from_s + 600).isoformat(), "until": at(from_s + 900).isoformat()}
    page.run()
    assert not page.exception and not page.info
    assert tier.label in page.caption[0].value and ("expired" in page.caption[0].value) == (tier != RAW)

    alert = resolved(firing("hot", second=from_s + 600, node=node, device="0", rule="xid"), from_s + 700)
    incident = Incident(alert, at(NOW_S))
    with connect_views(aged.folder, incident.views) as views:
        [comparison] = incident.comparisons(views)
    assert set(comparison.rows["util_pct"].to_pylist()) == {50}
    assert incident.step_s == (tier.window_s or 5) and incident.has_expired == (tier != RAW)


@pytest.mark.parametrize(
    ("node", "second", "tier"), [("prompt", 630, MINUTES), ("ancient", 630 - 10 * DAY, HOURS)]
)
def test_the_overview_of_an_earlier_time_comes_from_the_finest_rows_left(aged, node, second, tier):
    with connect_views(aged.folder, ["nodes", "alerts", "gpu_inventory", *past.VIEWS]) as views:
        cluster = past.past(views, list_nodes(views), [], at(second), at(NOW_S))
        assert (cluster.resolution, cluster.silent) == (tier, [])
        assert heat_by_node(views, HEATS["gpu_busy"], cluster)[node] == {"GPU 0": 50}
    for heat in HEATS.values():
        with connect_views(aged.folder, heat.views(tier), heat.columns) as views:
            assert (node in heat_by_node(views, heat, cluster)) == (heat.family.name != "nic")


def test_a_backtest_says_up_to_when_rows_are_missing(aged, caplog):
    backtest(aged.folder, AlertSettings(), at(3600))
    assert "expired" not in caplog.text
    backtest(aged.folder, AlertSettings(), until=at(0))
    assert "Raw rows from before 2026-02-19 13:00" in caplog.text

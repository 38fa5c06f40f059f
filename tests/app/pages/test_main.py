"""What every page says about an empty store, a stopped pipeline and a cluster without GPUs."""

import time
from unittest.mock import patch

import pytest

from tests.support.pages import labelled, text_of, visit
from tests.support.samples import START, ingest, sample

pytestmark = pytest.mark.slow

ROUTES = ["", "alerts", "nodes", "node", "fabric", "efficiency", "jobs", "explore", "sql", "saved"]


def ingest_host(store, age_s, stored_ago_s=None, tick_s=60, **more):
    last_s = round(time.time() - START.timestamp()) - age_s
    seconds = range(last_s - 2 * tick_s, last_s + 1, tick_s)
    stored_ns = time.time_ns() - 10**9 * (age_s if stored_ago_s is None else stored_ago_s)
    with patch("time.time_ns", return_value=stored_ns):
        ingest(
            store, *(sample(second, cpu={"cores": 8}, tick_ms=tick_s * 1000, **more) for second in seconds)
        )


def test_an_empty_store_says_how_to_fill_it_and_which_folder_it_is(served):
    for route in ROUTES:
        app = visit(route)
        assert "No samples yet" in text_of(app) and "`rackpulse up`" in text_of(app), route
        assert app.code[0].value == str(served.folder)


def test_a_stopped_pipeline_is_announced_and_never_passes_for_health(served):
    ingest_host(served, age_s=7200)
    for route in ROUTES:
        assert "Check that `rackpulse process` runs" in visit(route).warning[0].value, route
    overview = text_of(visit())
    assert "of 1; not known now" in overview and "nothing is being judged" in overview
    assert not visit("alerts").success


def test_a_minute_after_the_last_sample_nodes_and_ports_are_neither_well_nor_down(served):
    ingest_host(served, age_s=60, tick_s=1, nic={"state": "ACTIVE"})
    overview, fabric = text_of(visit()), text_of(visit("fabric"))
    assert "of 1; not known now" in overview and "none is silent" not in overview
    assert "1 not known" in fabric and "0 of 1" not in fabric


def test_a_pipeline_that_stores_a_backlog_is_catching_up_and_not_stopped(served):
    ingest_host(served, age_s=7200, stored_ago_s=-25)  # It stays recent for longer, on a slow machine.
    app = visit("alerts")
    assert "Catching up" in app.info[0].value and not app.warning


def test_a_store_of_imports_alone_is_no_stopped_pipeline(served):
    ingest_host(served, age_s=7200, origin="imported")
    app = visit()
    assert "only imported data" in app.info[0].value and not app.warning


def test_a_cluster_without_gpus_is_shown_by_its_cores(served):
    ingest_host(served, age_s=0)
    app = visit()
    assert not app.warning
    assert "1 of 1" in text_of(app) and "No node reports a GPU" in text_of(app)
    assert "Cores busy" in text_of(app) and "GPUs busy" not in text_of(app)
    assert labelled(visit("explore").selectbox, "Metric").value.startswith("cpu.")
    assert "No node has ever reported gpu.util_pct" in text_of(visit("explore", metric="gpu.util_pct"))


@pytest.mark.parametrize(("sort", "is_usable"), [("cores", True), ("gpus", False), ("x", False)])
def test_a_cluster_without_gpus_warns_of_a_ranking_that_it_cannot_use(served, sort, is_usable):
    ingest_host(served, age_s=0)
    expected = [] if is_usable else ["The link's `sort` is not an option here (cores), so cores is used."]
    assert [warning.value for warning in visit(sort=sort).warning] == expected

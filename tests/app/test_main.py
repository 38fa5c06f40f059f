"""What every page says about an empty store, a stopped pipeline and a cluster without GPUs."""

import time

from tests.support.pages import text_of, visit
from tests.support.samples import START, ingest, sample

ROUTES = ["", "alerts", "nodes", "node", "fabric", "efficiency", "jobs", "explore", "sql"]


def ingest_host(store, age_s):
    last_s = round(time.time() - START.timestamp()) - age_s
    seconds = range(last_s - 120, last_s + 1, 60)
    ingest(store, *(sample(second, cpu={"cores": 8}, tick_ms=60_000) for second in seconds))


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
    assert "0 of 1" in overview and "nothing is being judged" in overview
    assert not visit("alerts").success


def test_a_cluster_without_gpus_is_shown_by_its_cores(served):
    ingest_host(served, age_s=0)
    app = visit()
    assert not app.warning
    assert "1 of 1" in text_of(app) and "No node reports a GPU" in text_of(app)
    assert "Cores busy" in text_of(app) and "GPUs busy" not in text_of(app)
    assert visit("explore").selectbox("explore metric").value.startswith("cpu.")
    assert "No node has ever reported gpu.util_pct" in text_of(visit("explore", metric="gpu.util_pct"))

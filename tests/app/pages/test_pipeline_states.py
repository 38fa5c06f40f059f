"""One store in a real browser: with imports alone, then catching up, and then just stopped."""

import re
import time
from unittest.mock import patch

from playwright.sync_api import expect

from tests.support.jobs import summarise, told
from tests.support.pages import expect_texts, open_by_menu, wait_until_drawn
from tests.support.programs import wait_until
from tests.support.samples import START, ingest, sample
from tests.support.stored_alerts import firing, store_alerts

SWEEP = "sweep_of_the_learning_rate_for_the_large_model_seed_"
READINGS = {"cpu": {"cores": 8}, "gpu": {"util_pct": 80}, "nic": {"state": "ACTIVE"}}


def seconds_now():
    return round(time.time() - START.timestamp())


def ingest_ticks(store, age_s, stored_ago_s):
    seconds = range(seconds_now() - age_s - 3, seconds_now() - age_s)
    with patch("time.time_ns", return_value=time.time_ns() - stored_ago_s * 10**9):
        ingest(store, *(sample(second, node, **READINGS) for second in seconds for node in ("n1", "n2")))


def reload_until(page, address, text):
    """The server keeps what it read for some seconds."""

    def shows_text():
        page.goto(address)
        expect(page.get_by_role("heading", level=1)).to_be_visible()
        wait_until_drawn(page)
        return text in page.get_by_test_id("stMain").inner_text()

    wait_until(shows_text)


def test_imports_and_a_backlog_are_no_outage_and_an_outage_is_neither_well_nor_down(store, dashboard, page):
    main, warnings = page.get_by_test_id("stMain"), page.get_by_test_id("stAlertContentWarning")
    job = {"ended": 1800, "origin": "imported", "user": "ann", "cores": 4, "cpu_time_us": 1800 * 10**6}
    summarise(
        store,
        *(
            sample(s, "logged", gpu={"util_pct": 80}, tick_ms=60_000, origin="imported")
            for s in range(0, 1800, 60)
        ),
        *(told(0, id, "COMPLETED", name=SWEEP + id, node_list="far1", **job) for id in ("71", "72")),
        now_s=3600,
    )
    page.goto(dashboard.address)
    expect_texts(page, "only imported data", "2026-03-01 12:00 to 12:31", "Reserved and unused")
    page.get_by_role("link", name="All jobs").click()
    expect_texts(page, "seed_71", "seed_72")
    page.goto(f"{dashboard.address}/node?node=far1")
    page.get_by_role("link", name="All jobs that had far1").click()
    expect_texts(page, "seed_71")
    open_by_menu(page, "explore")
    expect_texts(page, "Drag to zoom in")
    open_by_menu(page, "nodes")
    page.get_by_role("link", name="logged").click()
    expect_texts(page, "2026-03-01 12:00 to 12:30, showing 1-minute means")
    expect(page.get_by_test_id("stVegaLiteChart")).to_have_count(1)
    expect(warnings).to_have_count(0)

    ingest_ticks(store, age_s=7200, stored_ago_s=-25)  # It stays recent for longer, on a slow machine.
    evidence = {"nodes": ["n1", "n2"], "power_w": 71.0}
    store_alerts(store, firing("hung", "job_hang", seconds_now() - 7300, node=None, evidence=evidence))
    reload_until(page, f"{dashboard.address}/node?node=n2", "Last seen 2 h ago")
    for route, text in [("node", "summary of hung"), ("fabric", "2 of 2")]:
        ingest_ticks(store, age_s=7200, stored_ago_s=-25)
        open_by_menu(page, route)
        expect_texts(page, re.compile(text, re.IGNORECASE))
        expect(page.get_by_text("Catching up")).to_have_count(1)
        expect(main).not_to_contain_text(re.compile("stale", re.IGNORECASE))
        expect(warnings).to_have_count(0)

    ingest_ticks(store, age_s=60, stored_ago_s=60)
    page.goto(f"{dashboard.address}/alerts?alert=hung")
    expect(page.get_by_role("row").filter(has_text="71 W")).to_have_text("Power71 W")
    expect(page.get_by_role("link", name="n2", exact=True)).to_have_attribute("href", "node?node=n2")
    reload_until(page, dashboard.address, "Heat map, as last known")
    expect_texts(page, "of 2; not known now")
    expect(page.locator(".rp-heat .rp-alerted")).to_have_count(2)
    reload_until(page, f"{dashboard.address}/fabric", "2 not known")
    expect(main).not_to_contain_text(re.compile("0 of 2|Catching up"))

"""The fabric page in a real browser."""

import re
import time

from playwright.sync_api import expect

from rackpulse.model.checks import Measurement
from rackpulse.sinks.tables.checks import store_checks
from tests.support.matrices import judged, pairs
from tests.support.pages import AWKWARD_NAME, expect_texts, text_at
from tests.support.samples import START, ingest, sample
from tests.support.stored_alerts import firing, store_alerts

NODES = [AWKWARD_NAME, *(f"n{number}" for number in range(1, 70))]


def test_from_an_empty_store_to_a_slow_pair_and_a_trend(store, served, dashboard, page):
    empty = text_at("fabric")
    assert "No samples yet" in empty and "No checks yet" in empty

    now_s = round(time.time() - START.timestamp())
    up = {"state": "ACTIVE", "rate_mbps": 400_000, "fabric": AWKWARD_NAME}
    ticks = [("n1", -60, up), ("n1", 0, {"state": "DOWN"}), (AWKWARD_NAME, 0, up)]
    ingest(store, *(sample(now_s + ago_s, node, nic=nic, tick_ms=60_000) for node, ago_s, nic in ticks))
    measurements = pairs(NODES, lambda node, _: 50 if node == AWKWARD_NAME else 100, sent=7, received=8)
    measurements += [Measurement(ts_us=0, test="noise", node=node, value=0.9) for node in NODES]
    sweep = [Measurement(ts_us=0, test="collective", size_bytes=2**n, value=n) for n in range(21)]
    checks = [judged("abc", measurements, 9), judged("def", sweep, origin="imported", is_complete=False)]
    store_checks(store, checks)
    evidence = {"check_id": "abc", "test": "bandwidth", "nodes": NODES[:2]}
    store_alerts(store, firing("pair", "check_slow_pair", node=None, evidence=evidence))
    page.goto(f"{dashboard.address}/fabric")
    expect_texts(page, "1 of 2", "1 down", "DOWN was up", f"1 finding naming {AWKWARD_NAME}", "Interrupted")
    page.get_by_role("link", name="def").click()
    chart = page.get_by_test_id("stVegaLiteChart").first
    expect(chart).to_contain_text("1 MiB")

    page.goto(f"{dashboard.address}/alerts?alert=pair")
    page.get_by_role("link", name="Check abc on the fabric page").click()
    expect_texts(page, "50.0% below the usual 100.00 Gb/s", "up to 2 by 2 nodes", "Noise efficiency")
    cells = chart.locator(".mark-rect path")
    cells.nth(9).hover()
    expect(page.locator("#vg-tooltip-element")).to_contain_text(
        re.compile(f"4 of 4 tried, 2 slow.*7.000 Gb/s from {re.escape(AWKWARD_NAME)} to n.*Retested2 times")
    )
    cells.nth(35 + 2).click()
    expect(page).to_have_url(re.compile("on=n%5B2-5%5D"))
    expect(cells).to_have_count(16)

    page.get_by_role("link", name="(trend)").click()
    expect_texts(page, f"{AWKWARD_NAME} over its checks", "69 of 69")
    page.goto(f"{dashboard.address}/fabric?check=**9**")
    expect_texts(page, "no check whose id starts with '**9**'")

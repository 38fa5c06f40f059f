"""The page as served, in a real browser."""

import re
import shutil
import time
from urllib.parse import quote, urlparse

import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.programs import require
from tests.support.samples import START, ingest, sample
from tools.local_kafka import free_port

AWKWARD_NAME = "![x](http:x) **<b>'"


@pytest.fixture
def page():
    require("chromium")
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        expect.set_options(timeout=60_000)
        yield browser.new_page(timezone_id="Asia/Kathmandu", viewport={"width": 1400, "height": 2400})
        browser.close()


@pytest.fixture
def dashboard(store, programs):
    port = free_port()
    dashboard = programs.rackpulse("dashboard", "--data", store.folder, "--port", port)
    dashboard.address = f"http://127.0.0.1:{port}"
    dashboard.wait_for(f"Dashboard: {dashboard.address}")
    yield dashboard
    dashboard.interrupt()


def recent_samples():
    now = round(time.time() - START.timestamp())
    for second in range(now - 100, now):
        yield sample(second, "n1", cpu={"busy_us": second * 500_000})
        yield sample(second, AWKWARD_NAME, gpu={"util_pct": 80}, nic={"tx_bytes": second, "rx_bytes": second})


def test_from_an_empty_store_to_the_charts_of_a_chosen_node(store, dashboard, page):
    hosts = set()
    page.on("request", lambda request: hosts.add(urlparse(request.url).hostname))
    page.goto(f"{dashboard.address}/?node={quote(AWKWARD_NAME)}")
    expect(page.get_by_text("No samples yet")).to_be_visible()

    ingest(store, *recent_samples())  # The page refreshes by itself.
    charts = page.get_by_test_id("stVegaLiteChart")
    expect(charts).to_have_count(3)
    expect(charts.first).to_contain_text("GPU 0")
    expect(page.get_by_text("Not measured: memory in use, power, temperature.")).to_be_visible()
    # The axis is in UTC, whatever the browser's zone.
    utc_minutes = [time.strftime("%H:%M", time.gmtime(time.time() - back_s)) for back_s in range(0, 900, 60)]
    expect(charts.first).to_contain_text(re.compile("|".join(utc_minutes)))

    page.get_by_role("combobox").click()
    page.get_by_role("option", name="n1", exact=True).click()
    expect(charts).to_have_count(1)
    expect(charts).to_contain_text("Busy cores")
    expect(page).to_have_url(re.compile("node=n1"))
    page.get_by_text("24 h", exact=True).click()
    expect(page.get_by_text("Showing 1-minute means")).to_be_visible()

    page.goto(f"{dashboard.address}/?node={quote('**gone**')}")
    expect(page.get_by_text("The store has no node of this name")).to_be_visible()
    expect(page.get_by_text("**gone**", exact=True)).to_be_visible()
    expect(charts).to_have_count(0)
    expect(page.get_by_test_id("stException")).to_have_count(0)

    assert hosts - {None} == {"127.0.0.1"}  # So no usage statistics either.
    listening = [one for one in psutil.Process(dashboard.pid).net_connections() if one.status == "LISTEN"]
    assert [one.laddr.ip for one in listening] == ["127.0.0.1"]

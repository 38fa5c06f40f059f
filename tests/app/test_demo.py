"""The whole dashboard over `rackpulse demo`, in a real browser."""

import csv
import re
from urllib.parse import parse_qs, urlparse

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

from tests.support.pages import choose_range, expect_texts
from tests.support.programs import Programs
from tools.local_kafka import free_port

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("demo")]
# Each route with its heading, something from the store, and whether it has charts in SVG.
ROUTES = [
    ("", "Overview", "Reserved and unused", False),
    ("alerts", "Alerts", "sim001", False),
    ("nodes", "Nodes", "sim004", False),
    ("node", "sim001", "All jobs that had this node", False),
    ("fabric", "Fabric", "400 Gb/s", False),
    ("efficiency", "Efficiency", "Simulated H100 80GB", True),
    ("reliability", "Reliability", "Availability", False),
    ("jobs", "Jobs", "pretrain", False),
    ("explore", "Explore", "Drag to zoom in", False),
    ("sql", "SQL", "Worked questions", False),
]


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    port = free_port()
    with Programs(tmp_path_factory.mktemp("demo")) as programs:
        demo = programs.rackpulse("demo", "--nodes", 4, "--port", port)
        demo.wait_for(f"Dashboard: http://127.0.0.1:{port}")
        yield f"http://127.0.0.1:{port}"
        demo.interrupt()


def follow(page, link, *texts):
    link.click()
    expect_texts(page, *texts)


def expect_axes(page):
    labels = page.get_by_test_id("stVegaLiteChart").locator(".role-axis-label")
    expect(labels.first).to_contain_text(re.compile(r"\d"))
    expect(labels.filter(has_text=re.compile("NaN|undefined"))).to_have_count(0)


def test_every_route_renders_and_keeps_the_chosen_range(demo, page):
    hosts, errors = set(), []
    page.on("request", lambda request: hosts.add(urlparse(request.url).hostname))
    page.on("pageerror", errors.append)
    page.goto(f"{demo}/?tz=Europe/Berlin")
    choose_range(page, "6 h")
    for route, heading, text, has_charts in ROUTES:
        page.get_by_test_id("stTopNavLink").and_(page.locator(f'[href$="/{route}"]')).click()
        expect(page.get_by_role("heading", name=heading, exact=True).first).to_be_visible()
        expect_texts(page, text)
        expect(page.get_by_test_id("stAlertContentError")).to_have_count(0)
        expect(page.get_by_test_id("stAlertContentWarning")).to_have_count(0)
        expect(page).to_have_url(re.compile(r"(?=.*since=6h)(?=.*tz=Europe)"))
        if has_charts:
            expect_axes(page)
    page.goto(f"{demo}/node?tab=history")
    expect_texts(page, "Any other metric")
    expect_axes(page)
    assert (hosts - {None}, errors) == ({"127.0.0.1"}, [])


def test_from_the_overview_to_an_alert_its_node_a_job_and_a_download(demo, page):
    page.goto(demo)
    typed = page.get_by_role("textbox", name="Nodes")
    typed.fill("sim00")
    as_of = page.get_by_text("As of ")
    expect(as_of).not_to_have_text(as_of.inner_text())
    expect(typed).to_have_value("sim00")  # A refresh has come, and the half-typed name is still there.
    typed.clear()

    row = page.get_by_role("row").filter(has=page.get_by_role("link", name="sim001"))
    follow(page, row.locator('[href^="alerts?alert="]').first, "What to do:")
    follow(page, page.get_by_role("link", name="sim001").first, "All jobs that had this node")
    follow(page, page.locator('[href^="jobs?job="]:visible').first, "Why is my job slow?")
    [job_id] = parse_qs(urlparse(page.url).query)["job"]
    follow(page, page.get_by_role("link", name="Open in SQL"), "Ctrl+Enter")
    expect(page.get_by_role("textbox", name="Query")).to_have_value(re.compile(f"job_id = '{job_id}'"))

    downloads = {}
    for label in ("CSV", "Parquet"):
        with page.expect_download() as download:
            page.get_by_role("button", name=label, exact=True).click()
        downloads[label] = download.value.path()
    with downloads["CSV"].open(encoding="utf-8-sig") as text:
        rows = list(csv.DictReader(text))
    assert "sim001" in {row["node"] for row in rows}
    assert pq.read_table(downloads["Parquet"])["node"].to_pylist() == [row["node"] for row in rows]

"""The pages as served, in a real browser."""

import re
import time
from unittest.mock import patch
from urllib.parse import quote, urlparse

import psutil
import pytest
from playwright.sync_api import expect

from rackpulse.app.pages.node.plots import SECTIONS
from rackpulse.model import GpuInventory, Inventory, Link, LogLine, ProcessReading, SourceReading
from tests.support.pages import AWKWARD_NAME, choose_range, expect_texts, skip_to_refresh
from tests.support.samples import START, at, ingest, sample
from tests.support.simulated import build_cluster


def seconds_now():
    return round(time.time() - START.timestamp())


def choose_tab(page, name):
    page.get_by_role("radio", name=name, exact=True).click()


def awkward_node(second, line=AWKWARD_NAME):
    """Every text that a node sends is one that a page could mistake for markup."""
    gpus = [
        GpuInventory(f"GPU-{n}", str(n), AWKWARD_NAME, nvlink_domain="rack.7", nvlink_domain_state="joined")
        for n in range(2)
    ]
    return sample(
        second,
        AWKWARD_NAME,
        gpu={"uuid": "GPU-0", "util_pct": 80},
        nic={
            "device": AWKWARD_NAME,
            "state": "DOWN",
            "tx_bytes": second,
            "link_downed": 255,
            "saturated": "link_downed",
        },
        process=[ProcessReading(0, 7, AWKWARD_NAME, AWKWARD_NAME, busy_millicores=1500)],
        source=[SourceReading(0, "gpu", "stalled", AWKWARD_NAME)],
        logs=[LogLine(round((START.timestamp() + second) * 1e6), "agent", line)],
        inventory=Inventory(
            imex_state="up", imex_channels=1, gpus=gpus, links=[Link("0", "gpu", "1", "NV4")]
        ),
    )


def test_from_an_empty_store_to_a_node_whose_text_stays_text(store, dashboard, page):
    hosts = set()
    page.on("request", lambda request: hosts.add(urlparse(request.url).hostname))
    page.clock.install()
    page.goto(f"{dashboard.address}/nodes")
    expect_texts(page, "No samples yet")

    silent_since = seconds_now() - 7200
    # If they were stored just now, they would pass for a backlog for half a minute.
    with patch("time.time_ns", return_value=time.time_ns() - 7200 * 10**9):
        ingest(store, *map(awkward_node, range(silent_since - 100, silent_since)))
    skip_to_refresh(page)
    page.get_by_role("link", name=AWKWARD_NAME).click()
    expect(page.get_by_role("heading", name=AWKWARD_NAME)).to_be_visible()
    expect_texts(
        page,
        "Stale: this node's last figures are from 2 h ago",
        f"gpu source stalled {AWKWARD_NAME}",
        "1 no recent readings",
        "Which fabrics it is on now is not known",
        "link_downed 255 (stuck at its limit)",
        "In the NVLink domain rack.7",
        "IMEX: up, 1 channel",
    )
    choose_tab(page, "history")
    expect_texts(page, ", when the node was last seen", "Not measured: GPU power; GPU memory used")
    charts = page.get_by_test_id("stVegaLiteChart")
    expect(charts).to_have_count(3)
    expect(charts.last).to_contain_text(f"{AWKWARD_NAME} 7")
    # The axis is in UTC, whatever the browser's zone.
    utc_minutes = [f"{at(silent_since - back_s):%H:%M}" for back_s in range(0, 900, 60)]
    expect(charts.first).to_contain_text(re.compile("|".join(utc_minutes)))

    choose_tab(page, "logs")
    page.get_by_text("Follow, every 5 s").click()
    expect(page.get_by_test_id("stCode")).to_contain_text(AWKWARD_NAME)
    ingest(store, awkward_node(seconds_now(), "a newer line"))
    page.clock.fast_forward(5000)
    expect(page.get_by_test_id("stCode")).to_contain_text("a newer line", timeout=25_000)
    choose_tab(page, "now")
    expect_texts(page, "On no fabric")

    page.goto(f"{dashboard.address}/?node={quote('**gone**')}")
    expect_texts(page, "The store has no node of this name", "**gone**")
    expect(charts).to_have_count(0)

    assert hosts - {None} == {"127.0.0.1"}  # So no image from a name, and no usage statistics.
    listening = [one for one in psutil.Process(dashboard.pid).net_connections() if one.status == "LISTEN"]
    assert [one.laddr.ip for one in listening] == ["127.0.0.1"]


def test_back_brings_the_node_that_the_address_names(explored_dashboard, page):
    page.goto(f"{explored_dashboard}/node?node=n1")
    title = page.get_by_role("heading", level=1)
    expect(title).to_have_text("n1")
    page.get_by_role("combobox", name="Node").click()
    page.get_by_role("option", name="n2").click()
    expect(title).to_have_text("n2")
    page.go_back()
    expect(title).to_have_text("n1")
    assert page.url.endswith("node=n1")


@pytest.mark.slow
def test_every_section_of_each_kind_of_simulated_node(store, dashboard, page):
    now_s = int(time.time())
    moments_s = range(now_s - 3 * 3600, now_s + 1, 60)
    nodes = build_cluster(4, seed=0, boot_us=moments_s[0] * 10**6)
    ingest(store, *(node.sample(ts_s * 10**6, 60_000) for ts_s in moments_s for node in nodes))

    page.goto(f"{dashboard.address}/node?node=sim001")
    expect_texts(page, "This node is simulated", "96 cores", "Inlet air", "Disk free", "GPUs free", "Xid 48")
    expect_texts(
        page, "software thermal", "a row remap waits for a reset", "On compute, storage.", "(growing: +"
    )
    expect_texts(
        page,
        "NVLink reaches no further",
        "mlx5_7 (PIX)",
        "All jobs that had this node",
        "python3",
    )
    expect(page.get_by_text("NV18", exact=True)).to_have_count(8 * 7)
    choose_tab(page, "logs")
    expect_texts(page, "INFO Simulating sim001")
    choose_tab(page, "history")
    absent = {"SMs active, by instance", "Inference requests"}
    plots = [plot for plots in SECTIONS.values() for plot in plots if plot.title not in absent]
    expect(page.get_by_test_id("stVegaLiteChart")).to_have_count(len(plots))
    expect_texts(page, *(plot.hint for plot in plots))

    page.get_by_role("combobox", name="Node").click()
    page.get_by_role("option", name="sim003", exact=True).click()
    expect(page).to_have_url(re.compile("node=sim003"))
    choose_range(page, "6 h")
    expect_texts(page, "showing 1-minute means", "Inference requests")
    choose_tab(page, "now")
    expect_texts(page, "3g.40gb", "Requests waiting")

    page.goto(f"{dashboard.address}/node?node=sim004&tab=history&since=7d")
    expect_texts(page, "showing 1-hour means", "Load average")
    expect(page.get_by_role("heading", name="GPUs")).to_have_count(0)


@pytest.mark.slow
def test_an_amd_node_is_shown_in_amds_terms(store, dashboard, page):
    now_s = int(time.time())
    moments_s = range(now_s - 3 * 3600, now_s + 1, 60)
    node = build_cluster(11, seed=0, boot_us=moments_s[0] * 10**6)[-1]
    ingest(store, *(node.sample(ts_s * 10**6, 60_000) for ts_s in moments_s))

    page.goto(f"{dashboard.address}/node?node=sim011")
    expect_texts(page, "XGMI and topology", "Instinct MI300X", "7 of 7", "amdgpu hang", "amdgpu reset done")
    expect(page.get_by_text("XGMI", exact=True)).to_have_count(8 * 7)
    expect(page.get_by_text(re.compile("NVLink|IMEX|Xid|NVML"))).to_have_count(0)

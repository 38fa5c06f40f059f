import re
import time

import msgspec
from playwright.sync_api import expect

from rackpulse.model.inventory import Inventory
from tests.support.jobs import with_jobs
from tests.support.pages import expect_texts, labelled, links_of, markup_of, skip_to_refresh, text_of, visit
from tests.support.samples import START, ingest


def ingest_gpus(store):
    """Of four GPUs, two are fully busy, one does not tell, and one has fallen off the bus."""
    names = [{"uuid": f"GPU-{index}", "device": str(index)} for index in range(4)]
    gpus = [name | {"util_pct": pct} for name, pct in zip(names, [100, 100, None], strict=False)]
    inventory = msgspec.convert({"gpus": names}, Inventory)
    last_s = round(time.time() - START.timestamp())
    ticks = [with_jobs(second, gpu=gpus, nic={}, tick_s=10) for second in range(last_s - 180, last_s + 1, 10)]
    ingest(store, msgspec.structs.replace(ticks[0], inventory=inventory), *ticks[1:])


def test_a_gpu_without_a_figure_is_neither_idle_nor_gone(served):
    ingest_gpus(served)
    app = visit()
    assert re.search(r"GPUs busy 100(\.0)?% 2 of 2 GPUs; 1 more not measured", text_of(app))
    assert "GPU 1: 100%\nGPU 2: not measured\nGPU 3: not measured" in markup_of(app)


def test_a_heat_map_leads_to_the_history_of_the_same_figure(served):
    ingest_gpus(served)
    links = links_of(visit(metric="port_errors"))
    assert "explore?metric=nic.new_errors&kind=rdma&by=node" in links


def test_a_choice_in_a_link_is_taken_by_its_name_and_an_unknown_one_is_announced(served):
    ingest_gpus(served)
    assert labelled(visit(sort="cores").button_group, "Rank by").value == "cores"
    assert "`of` is not an option here (each, mean, highest, lowest)" in visit(of="max").warning[0].value


def test_the_first_node_brings_the_whole_page_before_its_slowest_part_is_due(store, dashboard, page):
    page.clock.install()
    page.goto(dashboard.address)
    expect_texts(page, "No samples yet")
    expect(page.get_by_test_id("stApp")).to_have_attribute("data-test-script-state", "notRunning")
    ingest(store, with_jobs(0), with_jobs(1))
    skip_to_refresh(page)
    expect(page.get_by_role("heading", name="Reserved and unused")).to_be_visible(timeout=35_000)

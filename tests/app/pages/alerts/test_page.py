"""The alerts page, and alerts on the other pages, in a real browser."""

import re
import time
from urllib.parse import quote, urlparse

from playwright.sync_api import expect

from tests.support.jobs import summarise, usage, with_jobs
from tests.support.pages import AWKWARD_NAME, expect_texts, text_at
from tests.support.samples import START
from tests.support.stored_alerts import firing, resolved, store_alerts


def test_from_the_list_to_a_straggler_its_job_and_its_node(store, served, dashboard, page):
    hosts = set()
    page.on("request", lambda request: hosts.add(urlparse(request.url).hostname))
    empty = text_at("alerts")
    assert "No alerts in this period" in empty and "No samples yet" in empty and "--backtest" in empty

    now_s = round(time.time() - START.timestamp())
    gpus = [{"uuid": f"GPU-{n}", "device": str(n), "power_mw": n * 10**5, "job_id": "7"} for n in range(3)]
    ticks = (
        with_jobs(second, usage(second, began=now_s - 200), node=AWKWARD_NAME, tick_s=20, gpu=gpus)
        for second in range(now_s - 200, now_s, 20)
    )
    summarise(store, *ticks, now_s=now_s)
    odd = dict.fromkeys(["node", "summary", "action"], AWKWARD_NAME)
    evidence = {"nodes": [AWKWARD_NAME], "cause": "heat", AWKWARD_NAME: AWKWARD_NAME}
    store_alerts(
        store,
        firing("slow", "job_straggler", now_s - 100, device="1", job_id="7", evidence=evidence, **odd),
        resolved(firing("down", "port_down", now_s - 3600, **odd), now_s - 3000),
        firing("hushed", second=now_s - 50, silenced=True),
    )
    page.goto(f"{dashboard.address}/alerts")
    expect_texts(page, "1 firing (1 warning), 1 resolved", "1 silenced alert", "Port down (1)")
    page.get_by_text("Silenced too").click()
    expect_texts(page, "firing (silenced)")

    page.get_by_role("link", name="slow").click()
    expect_texts(page, f"What to do: {AWKWARD_NAME}", "Not measured around this time: gpu.util_pct")
    chart = page.get_by_test_id("stVegaLiteChart")
    expect(chart).to_contain_text(re.compile(re.escape(f"{AWKWARD_NAME} GPU 1") + ".*peers' median"))

    page.get_by_role("link", name="7", exact=True).click()
    expect_texts(page, "Why is my job slow?", f"Straggler {AWKWARD_NAME}. Likely cause: heat.")
    page.get_by_role("link", name="Charts and evidence").click()
    page.get_by_role("link", name=AWKWARD_NAME).first.click()
    expect_texts(page, "Straggler warning, firing for", "1 alert resolved in the last 24 h")

    page.goto(f"{dashboard.address}/alerts?alert=**9**")
    expect_texts(page, "no alert whose id starts with '**9**'")
    for address, text in [
        ("alerts?on=n[1-2]&job=7", "No alert matches"),
        (f"alerts?on={quote(AWKWARD_NAME)}, n7", "1 firing (1 warning), 1 resolved"),
        ("alerts?on=n7", "No node here matches n7."),
        ("alerts?on=n[1-", "which is no hostlist"),
        ("alerts?rule=gpu_on_fire", "Nothing here has the rule gpu_on_fire."),
        ("alerts?severity=grave", "must be one of"),
    ]:
        assert text in text_at(address), address
    assert hosts - {None} == {"127.0.0.1"}

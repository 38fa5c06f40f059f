"""The pages about efficiency and jobs."""

import re
import time

import pytest
from playwright.sync_api import expect

from rackpulse.model.jobs.metrics import JOB_METRICS
from tests.support.jobs import summarise, told, usage, with_jobs
from tests.support.pages import AWKWARD_NAME, choose_range, expect_texts, text_at, visit
from tests.support.samples import START
from tests.support.simulated import build_cluster
from tests.support.stored_alerts import store_alerts
from tests.support.timed_jobs import TimedRun, samples_of


def test_from_the_clusters_waste_to_a_user_to_a_job_and_its_node(store, served, dashboard, page):
    assert "No jobs yet" in text_at("jobs")

    now_s = int(time.time())
    moments_s = range(now_s - 3 * 3600, now_s + 1, 60)
    nodes = build_cluster(8, seed=0, boot_us=moments_s[0] * 10**6)
    odd = dict.fromkeys(["name", "user", "account", "partition"], AWKWARD_NAME)
    summarise(
        store,
        *(node.sample(ts_s * 10**6, 60_000) for ts_s in moments_s for node in nodes),
        told(0, "7", "FAILED", ended=1, **odd),
        told(0, "5", "TIMEOUT", ended=60, alias="5_2", time_limit_s=60, partition="main"),
        told(0, "6", "COMPLETED", ended=30, alias="5_1", time_limit_s=3600, partition="main"),
        *(told(0, id, "COMPLETED", ended=30, user=id, time_limit_s=3600, partition="main") for id in "34"),
        now_s=now_s - START.timestamp(),
    )
    page.goto(f"{dashboard.address}/efficiency")
    expect_texts(
        page, "simulated", "weighted by cores", "Simulated H100 80GB", "1g.10gb", "Most unused GPU-hours"
    )
    choose_range(page, "24 h")
    page.get_by_text("user", exact=True).click()
    expect(page).to_have_url(re.compile("by=user"))
    page.get_by_role("link", name="user02").click()

    expect_texts(page, "finetune", "Idle GPUs", "Uneven GPUs")
    expect(page.get_by_role("cell", name="user01")).to_have_count(0)
    page.get_by_role("row").filter(has_text="Memory over-requested").get_by_role("link").first.click()
    expect_texts(
        page,
        "GPUs averaged under 1% busy",
        "--gpus=",
        "--mem=54G",
        *(metric.explanation for metric in JOB_METRICS),
    )
    expect(page.get_by_test_id("stCode")).to_contain_text("#SBATCH --mem=54G")
    expect(page.get_by_test_id("stVegaLiteChart")).to_have_count(4)
    expect(page.get_by_role("link", name="sim00").first).to_have_attribute(
        "href", re.compile(r"node\?node=sim00")
    )

    page.goto(f"{dashboard.address}/jobs?on=sim[001-003],sim9*&sort=cores")
    expect_texts(page, "No node here matches sim9*.", "Unused core-h", "user0")
    page.go_back()

    page.get_by_role("link", name="All jobs").click()
    page.get_by_role("combobox", name="State").click()
    page.get_by_role("option", name="FAILED").click()
    expect(page).to_have_url(re.compile("state=FAILED"))
    expect(page.get_by_role("cell", name="COMPLETED")).to_have_count(0)
    page.get_by_role("textbox", name="Go to job").fill("7")
    page.keyboard.press("Enter")
    expect_texts(page, f"Account{AWKWARD_NAME}", "Not judged", "no node has samples of this job")

    page.goto(f"{dashboard.address}/jobs?job=5")
    expect_texts(page, "Job array 5", "1 COMPLETED, 1 TIMEOUT", "Out of time")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_test_id("stCode").hover()
    page.get_by_test_id("stCode").get_by_role("button").click()
    assert page.evaluate("navigator.clipboard.readText()") == "#SBATCH --time=00:02:00"
    page.get_by_role("link", name="5_2").click()
    expect_texts(page, "Job 5_2", "All tasks of its array")

    page.goto(f"{dashboard.address}/jobs?job=**9**")
    expect_texts(page, "**9**")
    assert "No job matches" in text_at("jobs?user=nobody")
    assert "'soon' is neither" in text_at("efficiency?since=soon")


@pytest.mark.slow
def test_headlines_equal_their_rows_and_show_the_time_lost_in_a_hang(store, served):
    hung = TimedRun(0, 3600, hang=range(1800, 3600))  # Until then it uses 2 of 4 cores, and 80% of its GPU.
    hour = {"ended": 3600, "cores": 2, "cpu_time_us": 3600 * 10**6, "origin": "imported"}
    imported = [told(3600, f"1{n}", "COMPLETED", user=f"user{n}", **hour) for n in range(6)]
    store_alerts(store, hung.hang_alert())
    samples = samples_of([hung], "n1", range(0, 3661, 60), 60)
    summarise(store, *samples, *hung.records(), *imported, now_s=3700)
    period = "since=2026-03-01T12:00Z&until=2026-03-01T14:00Z"
    totals = ("9 core-hours, 0.6 GPU-hours", "lost in hangs: 2 core-hours, 0.5 GPU-hours")

    for address, expected in [
        (f"efficiency?by=user&{period}", [*totals, "Hung GPU-h"]),
        (f"?sort=cores&{period}", [*totals, "2 other users left 2 core-hours unused."]),
        ("jobs?job=7", ["00:30:00 (50.0% of the run)", "40.0% used"]),
    ]:
        text = text_at(address)
        assert [part for part in expected if part not in text] == [], address


@pytest.mark.parametrize(("job_id", "line"), [("7", "limit"), ("physics/train", "request")])
def test_the_memory_chart_calls_its_dashed_line_a_request_for_a_pod(served, job_id, line):
    memory = {"mem_used_bytes": 2**30, "mem_limit_bytes": 4 * 2**30}
    samples = [with_jobs(second, usage(second, job_id, **memory), tick_s=10) for second in range(0, 60, 10)]
    summarise(served, *samples, now_s=60)
    [heading] = (one.value for one in visit("jobs", job=job_id).markdown if "Memory in use" in one.value)
    assert f"A dashed line is the {line}." in heading

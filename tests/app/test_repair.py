"""From a fault to the node's return, by the controls of the demo's pages."""

import re

from playwright.sync_api import expect

from tests.support.jobs import rows
from tests.support.pages import AWKWARD_NAME, expect_texts, wait_until_drawn
from tests.support.programs import wait_until
from tools.local_kafka import free_port


def act(page, control, text=None):
    wait_until_drawn(page)
    page.get_by_test_id("stPopoverButton").filter(has_text=re.compile(f"^{control}")).click()
    form = page.get_by_test_id("stPopoverBody")
    if text:
        form.get_by_role("textbox").first.fill(text)
    form.get_by_role("textbox", name="Your name").fill("ada")
    form.get_by_role("button", name="Confirm").click()
    expect(form).to_have_count(0)


def test_a_drained_node_is_muted_repaired_checked_and_returned(page, programs, tmp_path):
    data = tmp_path / "store"
    demo = programs.rackpulse("demo", "--nodes", 16, "--seed", 0, "--port", free_port(), "--data", data)
    address = demo.link.partition("/?")[0]
    [drain] = wait_until(
        lambda: rows(data, "from actions where kind = 'drain' and is_automatic limit 1"), 240
    )
    node, alert = drain["node"], f"{address}/alerts?alert={drain['alert_ids'][0]}"

    page.goto(alert)
    expect_texts(page, "Log in to silence", "Drained:")
    expect(page.get_by_role("button", name="Record repair")).to_have_count(0)
    page.goto(demo.link)
    page.goto(alert)
    act(page, "Silence", AWKWARD_NAME)
    expect_texts(page, "Silenced: ", AWKWARD_NAME, "ada (shared token)")
    wait_until(lambda: rows(data, f"from alerts where id = '{drain['alert_ids'][0]}' and silenced"))

    page.goto(f"{address}/node?node={node}")
    expect_texts(page, "Scheduler:", "rackpulse: ")
    act(page, "Return to service")
    expect_texts(page, "Did not return:", "the check health has failed")
    act(page, "Record repair", "swapped the GPU")
    wait_until(lambda: rows(data, "from actions where kind = 'repair' and ts < now() - interval 16 seconds"))
    act(page, "Return to service")
    expect_texts(page, "Returned to service:")

    times = {row["kind"]: row["ts"] for row in rows(data, f"from actions where node = '{node}'")}
    [incident] = wait_until(lambda: rows(data, f"from incidents where node = '{node}' and back_at notnull"))
    assert abs((incident["ended_at"] - times["repair"]).total_seconds()) < 5
    assert incident["back_at"] == times["undrain"]
    page.goto(f"{address}/reliability")
    expect_texts(page, node, "swapped the GPU")
    demo.interrupt()

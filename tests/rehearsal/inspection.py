"""What an operator looks at while the site runs."""

import json
import re
import stat

import httpx
from playwright.sync_api import expect, sync_playwright

from tests.rehearsal.site import STATUS_PORT
from tests.support.pages import expect_texts
from tests.support.programs import find_chromium

_STALE_S = 30
"""And two ticks, as in docs/reference/status.md."""


def inspect_health(site):
    """`status` tells of a lag or of past trouble for a while, so it has time to come right."""
    if not site.until("`rackpulse status` is healthy", lambda: site.command("status").returncode == 0, 10):
        site.say(site.command("status").stdout)

    def is_healthy():
        metrics = httpx.get(
            f"http://127.0.0.1:{STATUS_PORT}/metrics", trust_env=False, timeout=site.timeout_s
        )
        return re.search(r"^rackpulse_healthy 1", metrics.text, re.MULTILINE)

    site.until("Prometheus is told that all is well", is_healthy, 2)


def inspect_nodes(site):
    def is_current(name):
        return "STALE" not in site.succeed("top", name, "--data", site.store, "--once")

    def are_current():
        ages_s = dict(site.query("SELECT node, abs(epoch(now()) - epoch(last_seen)) FROM nodes"))
        return ages_s.keys() == site.nodes.keys() and max(ages_s.values()) < _STALE_S

    site.until("the view `nodes` has every node as current", are_current, 3)
    site.until("`rackpulse top` shows every node as current", lambda: all(map(is_current, site.nodes)), 10)


def inspect_privacy(site):
    folders = [site.store, *(node.folder / "spool" for node in site.nodes.values())]
    site.audit.expect_none(
        "folders that are open to others", (str(one) for one in folders if one.stat().st_mode & stat.S_IRWXO)
    )


def inspect_dashboard(site):
    """A browser follows the printed link. One without it must see nothing."""
    link = re.findall(r"Dashboard: (http\S+)", site.dashboard.output)[-1]
    address = re.match(r"http://[^/?#]+", link)[0]
    names = list(site.nodes)
    pages = {
        "": [f"{len(names)} of {len(names)}"],
        "nodes": names,
        "jobs": ["COMPLETED"],
        "alerts?state=resolved": ["clock_skew"],
    }
    stranger = httpx.get(f"{address}/_stcore/host-config", trust_env=False, timeout=site.timeout_s)
    site.audit.expect_none("dashboards that are open to others", [address] if stranger.is_success else [])
    site.audit.expect_none("pages that failed", [])
    with sync_playwright() as playwright:
        quiet = ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
        browser = playwright.chromium.launch(executable_path=find_chromium(), args=quiet)
        expect.set_options(timeout=site.timeout_s * 1000)
        page = browser.new_page(viewport={"width": 1400, "height": 3000})
        page.set_default_timeout(site.timeout_s * 1000)
        page.goto(link)
        for route, texts in pages.items():
            try:
                if route:
                    page.goto(f"{address}/{route}")
                expect_texts(page, *texts)
            except AssertionError as error:
                site.fail("pages that failed", f"/{route}: {str(error)[:500]}")
        browser.close()


def backtest(site):
    """Gives the warnings and critical alerts that would have fired."""
    found = json.loads(site.succeed("alerts", "--backtest", "--since", "1d", "--format", "json") or "[]")
    return [alert["summary"] for alert in found if alert["severity"] != "info"]

from urllib.parse import urlencode

from playwright.sync_api import expect

from rackpulse.analysis.alerts.formatting import rule_title
from tests.support.pages import AWKWARD_NAME


def test_tabs_name_the_node_job_alert_metric_or_query(explored_dashboard, page):
    for address, title in [
        ("saved", "Saved"),
        (f"node?{urlencode({'node': AWKWARD_NAME, 'tab': 'logs'})}", f"{AWKWARD_NAME} · logs · Node"),
        ("jobs?job=20&run=1", "Job 20 · run 1 · Jobs"),
        ("alerts?alert=lost", f"{rule_title('gpu_thermal')} on n1 · lost · Alerts"),
        ("explore?metric=gpu.temp_c&on=n1&by=device", "gpu.temp_c · n1 · by device · Explore"),
        (f"sql?q=--+Heat%0A{'x' * 70}", f"Heat {'x' * 54}… · SQL"),
    ]:
        page.goto(f"{explored_dashboard}/{address}")
        expect(page).to_have_title(f"{title} · rackpulse")

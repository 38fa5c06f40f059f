"""`rackpulse report` on two hours whose figures follow from the jobs' definitions."""

import html
import re

import pytest
from click.testing import CliRunner

from rackpulse.cli.commands.period_report import report
from rackpulse.sinks.storage.store import Store
from rackpulse.system.errors import RackpulseError
from tests.support.jobs import epoch_us, summarise, told
from tests.support.samples import at
from tests.support.timed_jobs import TimedRun, samples_of

USER = "<script>bob</script>"
RATES = '[rates]\ncurrency = "EUR"\nper_gpu_hour = 3\nper_kwh = 10\nkg_co2e_per_kwh = 0.5\npue = 1.5\n'

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("period_report")]


@pytest.fixture(scope="module")
def two_hours(tmp_path_factory):
    """A sample stands for the minute before it, so the jobs change a minute before the hour."""
    first = TimedRun(-60, 3540, gpu_pct=(80,))
    second = TimedRun(3540, 7140, "8", user=USER, gpu_pct=(40,), busy_cores=(1,))
    queued = [
        told(7200 + n, f"2{n}", "FAILED", began=began, ended=began + 1, submitted_us=epoch_us(began - wait_s))
        for n, (began, wait_s) in enumerate([(100, 60), (4000, 60), (4100, 120), (4200, 720)])
    ]
    store = Store(tmp_path_factory.mktemp("store"))
    store.prepare()
    samples = samples_of([first, second], "n1", range(-60, 7201, 60), 60)
    summarise(store, *samples, *first.records(), *second.records(), *queued, now_s=7300)
    return store


@pytest.fixture
def written(two_hours, tmp_path):
    def written(since_s=3600, until_s=7200, settings=""):
        (tmp_path / "site.toml").write_text(settings)
        period = ["--since", at(since_s).isoformat(), "--until", at(until_s).isoformat()]
        flags = ["--data", two_hours.folder, "--config", tmp_path / "site.toml", "-o", tmp_path / "a.html"]
        CliRunner().invoke(report, list(map(str, period + flags)), catch_exceptions=False)
        return (tmp_path / "a.html").read_text()

    return written


def rows_of(page):
    rows = (re.findall("<t[dh][^>]*>(.*?)</t[dh]>", row) for row in re.findall("<tr>(.*?)</tr>", page))
    return {html.unescape(title): cells for title, *cells in rows}


def test_an_hour_against_the_one_before(written):
    text = written(settings=RATES)
    rows = rows_of(text)
    assert rows["GPU efficiency"] == ["40.0%", "80.0%", "-40.0 points"]
    assert rows["Unused GPU-hours"] == ["0.6", "0.2", "+200%"]
    assert rows["Share of cores reserved"] == ["25.0%", "25.0%", "+0.0 points"]  # 4 of 16.
    assert rows[USER] == ["0.6", "40.0%"]
    assert rows["Median"] == ["00:02:00", "00:01:00", "+100%"]
    assert rows["90th percentile"][0] == "00:10:00"  # Four fifths of the way from 120 s to 720 s.
    assert [rows[f"{name}, kWh"][0] for name in ("GPUs", "CPUs", "Together")] == ["0.36", "0.72", "1.08"]
    assert rows["Unused part of that GPU time"][0] == "1.80 EUR" and "Reserved core time" not in rows
    assert rows["Electricity"][0] == "16.20 EUR" and rows["Emissions, kg CO₂e"][0] == "0.81"
    assert "Failures per 1,000 node-days" in text
    assert not re.search(r"<script|<link|src=|href=|url\(", text)


def test_no_rates_give_no_cost_and_no_history_gives_no_comparison(written):
    text = written(since_s=1800)
    assert not re.search("Cost|Emissions|Electricity", text)
    assert "so no sum is compared" in text and rows_of(text)["Reserved GPU-hours"][1:] == ["\N{EN DASH}"] * 2


def test_a_period_before_the_store_is_an_error(written):
    with pytest.raises(RackpulseError, match="neither samples nor jobs"):
        written(-7200, -3600)

import csv
from urllib.parse import parse_qs, urlencode, urlparse

import pyarrow.parquet as pq
import pytest
from playwright.sync_api import expect

import rackpulse
from rackpulse.analysis.explore import answer as answers
from rackpulse.analysis.explore.answer import series_table
from rackpulse.analysis.explore.question import parse_question
from tests.support.explored import explored_store
from tests.support.pages import (
    AWKWARD_NAME,
    expect_texts,
    labelled,
    links_of,
    parameters_of,
    press,
    rerun,
    text_of,
    visit,
)
from tests.support.samples import at, query

pytestmark = pytest.mark.slow

FIVE_MINUTES = {"since": at(0).isoformat(), "until": at(300).isoformat()}


@pytest.fixture
def store(tmp_path_factory):
    return explored_store(tmp_path_factory.getbasetemp())


def explore(**parameters):
    return visit("explore", **{"metric": "gpu.util_pct"} | FIVE_MINUTES | parameters)


def test_the_sql_that_is_handed_over_gives_the_charts_figures(served):
    app = explore(on="n1", by="device", stat="max")
    [handed] = [parse_qs(urlparse(one).query)["q"][0] for one in links_of(app) if one.startswith("sql?")]
    assert handed.strip() == app.code[-1].value
    assert query(served.folder, f"select distinct value from ({handed}) order by 1") == [(10,), (30,), (100,)]
    assert len(app.get("vega_lite_chart")) == 1
    assert sum(one.startswith("alerts?alert=") for one in links_of(app)) == 2  # The silenced one is left out.


def test_choices_go_into_the_address_and_those_that_do_not_suit_a_new_metric_leave_it(served):
    app = explore(device="0", stat="p95")
    app = rerun(labelled(app.selectbox, "Draw as").select("heat"))
    app = rerun(labelled(app.text_input, "Nodes").input(" n[1-2] "))
    app = rerun(labelled(app.toggle, "Period before").set_value(True))
    chosen = FIVE_MINUTES | {"view": "heat", "by": "node", "on": "n[1-2]", "compare": "true"}
    assert parameters_of(app) == chosen | {"metric": "gpu.util_pct", "device": "0", "stat": "p95"}
    assert "The period before has no samples" in text_of(app)

    app = rerun(labelled(app.selectbox, "Metric").select("cpu.mem_used_bytes"))
    assert parameters_of(app) == chosen | {"metric": "cpu.mem_used_bytes", "stat": "p95"}


def test_an_empty_period_leads_to_the_samples(served):
    app = explore(on="n2", since="1h", until="")
    assert "There is nothing to draw" in text_of(app)
    assert press(app, "Go there").get("vega_lite_chart")


@pytest.mark.parametrize("name", ["metric", "stat", "by", "view", "rank", "peaks", "kind", "run"])
def test_an_unknown_choice_is_named_and_nothing_else_is_drawn_for_it(served, name):
    app = explore(**{name: AWKWARD_NAME})
    assert app.error[0].value == "This choice cannot be drawn." and "![x]" in app.text[0].value
    assert not app.get("vega_lite_chart")


def test_in_a_browser_the_downloads_have_every_series_by_name_and_a_mistyped_node_is_told(
    explored_dashboard, page
):
    asked = {"metric": "gpu.power_w", "by": "device", "on": "n1, n01"} | FIVE_MINUTES
    page.goto(f"{explored_dashboard}/explore?{urlencode(asked)}")
    expect_texts(page, "No node here matches n01.", "Download all series")
    files = {}
    for label in ("CSV", "Parquet"):
        with page.expect_download() as download:
            page.get_by_role("button", name=label, exact=True).click()
        files[label] = download.value.path()
    rows = list(csv.DictReader(files["CSV"].read_text().splitlines()))
    assert {(row["series"], row["node"], float(row["value"]), row["unit"]) for row in rows} == {
        ("n1 GPU 0", "n1", 100, "W"),
        ("n1 GPU 1", "n1", 200, "W"),
    }
    assert sum(int(row["step_s"]) for row in rows) == 2 * 300
    assert pq.read_table(files["Parquet"])["value"].to_pylist() == [float(row["value"]) for row in rows]
    page.get_by_test_id("stVegaLiteChart").hover()
    expect(page.get_by_role("button", name="Download as PNG")).to_be_visible()
    expect(page.get_by_role("button", name="Show data")).to_be_hidden()


def test_the_period_before_is_downloaded_at_its_true_time(served):
    asked = parse_question({"metric": "cpu.mem_used_bytes", "on": "n1", "compare": "true"})
    with rackpulse.connect(served.folder) as connection:
        answer = answers.explore(connection, asked, at(150), at(300), at(3600), answers.ChartLimits(360, 1))
        rows = series_table(connection, answer).to_pylist()
    assert {(row["period"], row["ts"] < at(150), row["value"], row["unit"]) for row in rows} == {
        ("before", True, 2**30, "B"),
        ("chosen", False, 5 * 2**30, "B"),
    }

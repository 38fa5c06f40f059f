import json
import shutil
from urllib.parse import parse_qs, urlencode, urlparse

import pytest
from playwright.sync_api import expect

from rackpulse.app.auth.viewer import Viewer
from rackpulse.app.components.saved_questions import SavedQuestions
from rackpulse.sinks.storage.store import Store
from rackpulse.sql_sandbox import runner
from tests.support.explored import explored_store
from tests.support.pages import (
    AWKWARD_NAME,
    expect_texts,
    labelled,
    links_of,
    markup_of,
    open_by_menu,
    press,
    rerun,
    text_of,
    visit,
    wait_until_drawn,
)
from tests.support.samples import at, ingest, sample

pytestmark = pytest.mark.slow

CHART = {"metric": "gpu.util_pct", "on": "n1", "since": at(0).isoformat(), "until": at(300).isoformat()}


@pytest.fixture
def store(tmp_path_factory, tmp_path):
    return Store(shutil.copytree(explored_store(tmp_path_factory.getbasetemp()).folder, tmp_path / "store"))


@pytest.fixture
def saved(store):
    return SavedQuestions(store.data, Viewer())


def pin(saved, name, route, **parameters):
    saved.save(name, route, {key: [value] for key, value in parameters.items()}, pin=True)


def save_as(app, name):
    labelled(app.text_input, "Name").input(name)
    return press(app, "Confirm")


def test_a_query_is_saved_with_its_chart_and_zone_and_a_taken_name_is_refused(served, saved):
    asked = {"q": ["select range as n, 1 as a, 2 as b from range(3)"], "tz": ["Asia/Tokyo"]}
    asked |= {"kind": ["bars"], "x": ["n"], "y": ["a", "b"]}
    app = save_as(visit("sql", **asked, since="6h"), AWKWARD_NAME)
    assert f"Saved as {AWKWARD_NAME}" in text_of(app) and "<b>'" not in markup_of(app)
    assert "Not saved: the name" in text_of(save_as(app, AWKWARD_NAME))

    app = visit("saved", since="7d", tz="Europe/Berlin")
    assert AWKWARD_NAME in text_of(app) and "<b>" not in markup_of(app)
    assert [parse_qs(urlparse(one).query) for one in links_of(app)] == [asked]


def test_a_chart_of_imports_is_saved_with_the_metric_and_range_that_it_showed(tmp_path, monkeypatch):
    store = Store(tmp_path / "imports")
    store.prepare()
    ingest(store, *(sample(second, cpu={"cores": 8}, origin="imported") for second in range(3)))
    monkeypatch.setenv("RACKPULSE_DATA", str(store.folder))
    save_as(visit("explore"), "Old")
    [question] = SavedQuestions(store.data, Viewer()).read().questions
    assert question.choices["metric"].startswith("cpu.") and question.choices["since"].startswith(
        "2026-03-01"
    )


def test_each_pin_has_its_own_range_and_zone_and_one_that_fails_spoils_no_other(served, saved, monkeypatch):
    monkeypatch.setenv("RACKPULSE_SQL_ROWS", "3")
    pin(saved, "Writes", "sql", q="create table t as select 1")
    pin(saved, "No metric", "explore", metric="gpu.gone")
    pin(saved, "No time", "explore", **CHART | {"since": "soon"})
    pin(saved, "Busy", "explore", **CHART, tz="Asia/Tokyo")
    pin(saved, "Empty", "explore", metric="gpu.util_pct")
    pin(saved, "Day", "sql", q="select timestamptz '2026-03-01 20:00Z'::date::text as day", tz="Asia/Tokyo")
    pin(saved, "Many", "sql", q="select range as n, 2 * range as twice from range(10)")
    app = visit("saved", since="5m", tz="Europe/Berlin")

    text = text_of(app)
    assert len(app.error) == 3 and "no metric 'gpu.gone'" in text and "'soon' is neither" in text
    assert "2026-03-01 21:00 to 21:05 · Asia/Tokyo" in text
    assert "Last 1 h · UTC There is nothing to draw" in text and "limit of 3 rows" in text
    assert [table.value.to_numpy().tolist() for table in app.dataframe] == [
        [["2026-03-02"]],
        [[0, 0], [1, 2], [2, 4]],
    ]
    assert len(app.get("vega_lite_chart")) == 2


def test_pinned_queries_run_again_only_on_refresh_and_survive_a_bug_in_another(served, saved, monkeypatch):
    asked, run_query = [], runner.run_query

    def run_or_fail(data, query, *rest):
        asked.append(query)
        return run_query(data, query, *rest) if query == "select 1" else 1 / 0

    monkeypatch.setattr(runner, "run_query", run_or_fail)
    pin(saved, "Bug", "sql", q="select 0")
    pin(saved, "One", "sql", q="select 1")
    app = visit("saved")
    assert "division by zero" in text_of(app) and len(app.dataframe) == 1
    app = press(app, "Unpin")
    assert asked == ["select 0", "select 1"] and not app.error
    press(app, "Refresh")
    assert asked[2:] == ["select 1"]


def test_the_list_finds_by_name_or_content_and_says_what_another_tab_has_deleted(served, saved):
    hot = saved.save("Hot GPUs", "explore", {"metric": ["gpu.temp_c"]})
    saved.save("Queue", "sql", {"q": ["from pending_jobs"]})
    for words, found in [("PENDING", ["sql"]), ("GPUs temp", ["explore"]), ("GPUs pending", [])]:
        assert [one.partition("?")[0] for one in links_of(visit("saved", find=words))] == found
    app = visit("saved")
    saved.delete(hot.id)
    assert "Nothing was changed: it has been deleted" in text_of(press(app, "Pin"))
    assert labelled(rerun(app).text_input, "New name").value == "Queue"


def test_an_account_sees_only_its_own(served, monkeypatch):
    SavedQuestions(served.data, Viewer("ada")).save("Of Ada", "sql", {"q": ["select 1"]})
    for subject, text in [("ada", "Of Ada"), ("kim", "Nothing is saved yet")]:
        monkeypatch.setattr("streamlit.user", {"rackpulse_viewer": json.dumps({"subject": subject})})
        assert text in text_of(visit("saved"))


def test_in_a_browser_a_slow_query_is_stopped_and_runs_again_on_the_next_visit(dashboard, page, saved):
    pin(saved, "Endless", "sql", q="select sum(hash(range)) from range(10000000000000)")
    pin(saved, "Busy", "explore", **CHART)
    pin(saved, "One", "sql", q="select 1")
    page.goto(f"{dashboard.address}/saved")
    expect_texts(page, "Running for", "Faint is the")
    page.get_by_test_id("stMain").get_by_role("button", name="Stop").click()
    expect_texts(page, "You stopped the query", "1 row at")

    open_by_menu(page, "sql")
    expect_texts(page, "Ctrl+Enter")
    wait_until_drawn(page)
    open_by_menu(page, "saved")
    expect_texts(page, "Running for")


def test_in_a_browser_from_saving_a_chart_to_deleting_it(dashboard, page):
    def click(name):
        wait_until_drawn(page)
        page.get_by_role("button", name=name).filter(visible=True).click()

    page.goto(f"{dashboard.address}/explore?{urlencode(CHART)}")
    expect_texts(page, "Drag to zoom in")
    click("Save")
    page.get_by_role("textbox", name="Name").fill(AWKWARD_NAME)
    page.get_by_text("Pin it to my page").click()
    click("Confirm")
    expect_texts(page, f"Saved as {AWKWARD_NAME}")

    open_by_menu(page, "saved")
    expect_texts(page, AWKWARD_NAME, "2026-03-01 12:00 to 12:05 · UTC")
    expect(page.get_by_test_id("stVegaLiteChart")).to_have_count(1)
    page.get_by_text("All saved").click()
    click("Rename")
    page.get_by_role("textbox", name="New name").fill("Busy")
    click("Confirm")
    page.get_by_role("link", name="Busy").click()
    expect(page.get_by_role("textbox", name="Nodes")).to_have_value("n1")

    page.go_back()
    click("Delete")
    click("Delete for good")
    expect_texts(page, "Nothing is saved yet")

from contextvars import copy_context
from datetime import datetime
from zoneinfo import ZoneInfo

import duckdb
import pytest
from streamlit.testing.v1 import AppTest

from rackpulse.app.pages.sql.chart import draw
from rackpulse.presentation import periods
from rackpulse.sql_sandbox import runner
from rackpulse.sql_sandbox.charting import KINDS, Choice, numeric_columns, to_points
from rackpulse.sql_sandbox.questions import QUESTIONS
from tests.support.pages import AWKWARD_NAME, labelled
from tests.support.samples import ingest, sample
from tests.support.sql_sandbox import answered

WITHOUT_FRAME = """
import runpy
from rackpulse.app.components.url import sync_url

sync_url()
runpy.run_module("rackpulse.app.pages.sql.page")
"""


@pytest.fixture
def open_page(store, monkeypatch):
    monkeypatch.setenv("RACKPULSE_DATA", str(store.folder))
    monkeypatch.setenv("RACKPULSE_SQL_ROWS", "3")
    monkeypatch.setattr(periods, "reader_zone", lambda: ZoneInfo("Asia/Kathmandu"))

    def open_page(**address):
        page = AppTest.from_string(WITHOUT_FRAME, default_timeout=120)
        page.query_params.update(address)
        return checked(page.run())

    return open_page


def checked(page):
    assert not page.exception
    return page


def address(page):
    return {name: value if isinstance(value, list) else [value] for name, value in page.query_params.items()}


def run(page, query):
    page.text_area[0].set_value(query)
    return checked(next(button for button in page.button if button.label == "Run").click().run())


def test_a_link_runs_its_query_once_and_keeps_the_charts_choices(open_page, store, monkeypatch):
    ingest(store, *(sample(second, AWKWARD_NAME, cpu={"cores": 8 + second}) for second in range(4)))
    query = "select ts, node, cores, -cores as less from cpu order by ts"
    page = open_page(q=query, kind="bars", x="node", y="less")
    assert page.text_area[0].value == query
    assert page.dataframe[0].value.iloc[2].tolist() == ["2026-03-01 17:45:02", AWKWARD_NAME, 10, -10]
    assert "limit of 3 rows" in page.warning[0].value and "first 3 rows" in page.warning[0].value
    assert [button.proto.label for button in page.get("download_button")] == ["CSV", "Parquet"]
    assert (labelled(page.selectbox, "x").value, labelled(page.multiselect, "y").value) == ("node", ["less"])

    monkeypatch.delattr(runner, "run_query")
    checked(labelled(page.multiselect, "y").select("cores").run())
    assert address(page) == {"q": [query], "kind": ["bars"], "x": ["node"], "y": ["less", "cores"]}


def test_what_is_run_goes_into_the_address_and_an_error_stays_text(open_page):
    page = open_page(kind="bars", x="gone", y="gone")
    question = next(iter(QUESTIONS))
    checked(next(button for button in page.button if button.label == question).click().run())
    assert address(page) == {"q": [QUESTIONS[question]]} and page.text_area[0].value == QUESTIONS[question]
    assert (labelled(page.selectbox, "Worked questions").value, page.dataframe[0].value.shape) == (
        question,
        (0, 4),
    )

    query = f'select 1,\n "{AWKWARD_NAME}"'
    run(page, query)
    assert address(page) == {"q": [query]} and not page.dataframe
    assert AWKWARD_NAME in page.text[0].value and AWKWARD_NAME not in page.error[0].value
    assert page.code[0].value.startswith("Line 2:")


def test_the_browser_describes_a_view_and_finds_a_column(open_page):
    def text(page):
        return "".join(element.proto.body for element in checked(page).get("html"))

    page = open_page()
    assert "(double, °C)" in text(page) and "Core temperature" in text(page)
    view = next(box for box in page.selectbox if box.label == "View")
    assert "Whether a silence covers it" in text(view.select("alerts").run())
    assert "In gpu_inventory" in text(page.text_input[0].set_value("vbios").run())


@pytest.fixture(scope="module")
def all_types():
    with duckdb.connect() as connection:
        connection.execute("create table kinds as from test_all_types()")
        return answered("from kinds", connection)


def test_no_type_breaks_the_page(open_page, all_types, monkeypatch):
    monkeypatch.setattr(runner, "run_query", lambda *_: all_types)
    page = open_page(q="from kinds", kind="lines", x="gone", y="int")
    assert page.dataframe[0].value.shape == all_types.rows.shape and page.get("vega_lite_chart")


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
def test_any_column_can_be_charted(all_types, kind):
    rows = all_types.rows
    for name in rows.column_names:
        choice = Choice(kind, name, [name if name in numeric_columns(rows) else "int", "tinyint"], [name])
        assert draw(to_points(rows, choice, 24), choice).to_dict()


@pytest.mark.parametrize(
    ("moments", "instants"),
    [
        ("['2026-03-01', '2026-03-02']::date[]", ["2026-02-28T23:00Z", "2026-03-01T23:00Z"]),
        (
            "['2026-10-25 02:30+02', '2026-10-25 02:30+01']::timestamptz[]",
            ["2026-10-25T00:30Z", "2026-10-25T01:30Z"],
        ),
        ("['2026-03-29 02:30', '2026-10-25 02:30']::timestamp[]", ["2026-03-29T01:00Z", "2026-10-25T00:30Z"]),
    ],
)
def test_a_chart_puts_dates_and_changes_of_the_clock_in_their_place(moments, instants):
    assert [datetime.fromisoformat(point["ts"]) for point in charted(moments)] == list(
        map(datetime.fromisoformat, instants)
    )


@pytest.mark.parametrize("kind", ["date", "timestamp", "timestamptz"])
def test_a_chart_takes_any_year(kind):
    assert len(charted(f"['0002-01-01', '9998-01-01']::{kind}[]")) == 2


def charted(moments):
    def in_berlin():
        periods.set_reader_zone(ZoneInfo("Europe/Berlin"))
        return draw(to_points(rows, choice, 24), choice).to_dict()

    choice, rows = Choice("lines", "a.b", ["v"], []), answered(f'select unnest({moments}) "a.b", 1 v').rows
    [points] = copy_context().run(in_berlin)["datasets"].values()
    return points

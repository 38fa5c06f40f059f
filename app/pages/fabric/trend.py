"""One node's results over all the checks that it took part in."""

from collections.abc import Mapping

import streamlit as st

from rackpulse.analysis.checks import stored
from rackpulse.analysis.checks.formatting import distance, figure, title
from rackpulse.analysis.checks.stored import MAX_RUNS, Series, node_trends
from rackpulse.app.components.controls import choose_option
from rackpulse.app.components.links import link, node_link
from rackpulse.app.components.store import opened
from rackpulse.app.components.tables import (
    Cell,
    Span,
    in_two_columns,
    show_links,
    show_records,
    show_title,
)
from rackpulse.app.pages.fabric.cells import HOW_TO_CHECK, check_link
from rackpulse.app.pages.fabric.charts import result_text, show_series
from rackpulse.model.rows import Row
from rackpulse.presentation.periods import format_time
from rackpulse.system.logs import printable

Trends = Mapping[Series, list[Row]]


def show_trend(node: str) -> None:
    show_links(
        Span("All ports and checks", link="fabric"),
        Span("This node's ports", link=link("fabric", on=node)),
        Span("This node's page", link=node_link(node)),
    )
    show_title(f"{node} over its checks")
    with opened(stored.VIEWS) as connection:
        trends = node_trends(connection, node)
    if not trends:
        st.info(f"No check has a figure for a node of this name. {HOW_TO_CHECK}")
        return
    if any(series.origin == "simulated" for series in trends):
        st.info("Simulated checks are among these: their figures were never measured.")
    device = _pick_device(trends)
    for column, series in in_two_columns([one for one in trends if one.device in (device, None)]):
        with column:
            show_series(title(series.test, series.device), _method(series), series.test, trends[series])
    st.caption(
        "Blue is the node's median over its partners, and a triangle a run that found it slow. Grey is the "
        f"run's usual value, and dashed red the limit for a node. Up to {MAX_RUNS} runs are drawn."
    )
    st.subheader("Latest figures", anchor=False)
    slow_first = sorted(trends, key=lambda series: not trends[series][-1]["is_slow"])
    show_records(_record(series, trends[series][-1]) for series in slow_first)


def _pick_device(trends: Trends) -> str | None:
    devices = {printable(series.device): {"device": series.device} for series in trends if series.device}
    if not devices:
        return None
    slow = (series.device for series, rows in trends.items() if series.device and rows[-1]["is_slow"])
    return devices[choose_option("Device", devices, printable(next(slow, "")))]["device"]


def _method(series: Series) -> str:
    facts = [
        series.imported_method or series.source,
        series.origin != "measured" and series.origin,
        series.directions == 2 and "both directions together",
        series.size_bytes and f"messages of {series.size_bytes:,} B",
    ]
    return ", ".join(str(fact) for fact in facts if fact)


def _record(series: Series, last: Row) -> dict[str, Cell]:
    test, value, usual = series.test, last["value"], last["usual"]
    apart = None if None in (value, usual) else distance(value, usual, f"the usual {figure(test, usual)}")
    matrix = {"test": test, "device": series.device} if last["partners"] else {}
    return {
        "Test": Span(title(test, series.device)),
        "Median": Span(result_text(test, value), "bad" if last["is_slow"] else "plain"),
        "Against the run": apart,
        "Slow partners": f"{last['slow_partners']:,} of {last['partners']:,}" if last["partners"] else "",
        "Check": check_link(last["check_id"], **matrix),
        "Started": Span(format_time(last["ts"]) + ("" if last["is_complete"] else " (interrupted)")),
        "Method": Span(_method(series), "faint"),
    }

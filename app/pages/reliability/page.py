"""The Reliability page: the same report as `rackpulse reliability`."""

from collections.abc import Sequence
from datetime import UTC, datetime

import altair as alt
import pandas as pd
import streamlit as st

from rackpulse.analysis.reliability import layouts
from rackpulse.analysis.reliability.figures import Figures
from rackpulse.analysis.reliability.report import STEPS, VIEWS, report
from rackpulse.app.components.charts import show_chart
from rackpulse.app.components.controls import choose_segment
from rackpulse.app.components.links import link, node_link
from rackpulse.app.components.period import chosen_bounds
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.style import ORANGE
from rackpulse.app.components.tables import (
    Cell,
    Span,
    Stat,
    node_span,
    show_line,
    show_rows,
    show_stats,
)
from rackpulse.model.rows import Row
from rackpulse.presentation.layouts import SIMULATED, Heading
from rackpulse.presentation.periods import format_period, to_minute

MAX_ROWS = 50


def cell(heading: Heading, row: Row) -> Cell:
    text = heading.text(row)
    if heading.column == "node" and row["node"]:
        return node_span(row["node"])
    if heading.column == "started_at":
        first = row["alert_ids"][:1]  # There is no alert if only the scheduler saw the failure.
        return Span(text or "", link=link("alerts", alert=first[0]) if first else node_link(row["node"]))
    return text and Span(text)


def trend_chart(periods: Sequence[Figures]) -> alt.Chart:
    frame = pd.DataFrame(
        {"from": to_minute(one.since)[:10], "rate": one.failures_per_1000_node_days, "failures": one.failures}
        for one in periods
    )
    bars: alt.Chart = alt.Chart(frame, height=200).mark_bar(color=ORANGE)
    return bars.encode(
        alt.X("from:O", title=None, axis=alt.Axis(labelAngle=0, labelOverlap=True)),
        alt.Y("rate:Q", title=None),
        tooltip=["from:O", "failures:Q", alt.Tooltip("rate:Q", title="per 1,000 node-days", format=",.3~r")],
    )


@live(every_s=60)
def show_report(by: str) -> None:
    now = datetime.now(UTC)
    since, until = chosen_bounds(now)
    with opened(VIEWS) as connection:
        found = report(connection, since, until, now, next((step for step in STEPS if step == by), None))
    if not found.total.node_days:
        st.info(layouts.NO_NODES)
        return
    st.caption(format_period(found.total.since, found.total.until))
    if found.is_simulated:
        st.info(SIMULATED)
    show_stats(Stat(*figure) for figure in layouts.headline(found.total))
    show_line(layouts.trend(found))
    if found.periods[1:] and found.total.failures:
        show_chart("Failures per 1,000 node-days", f"By {found.step}", trend_chart(found.periods))
    for title, headings, rows in layouts.tables(found):
        st.subheader(title, anchor=False)
        show_rows(headings, rows[:MAX_ROWS], cell)
        if rows[MAX_ROWS:]:
            st.caption(f"These are the first {MAX_ROWS} of {len(rows):,}; `rackpulse reliability` gives all.")
    st.caption(layouts.ABOUT)


st.title("Reliability", anchor=False)
show_report(choose_segment("By", "by", ["auto", *STEPS]))

"""The node's charts over a chosen range."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import streamlit as st
from duckdb import DuckDBPyConnection

from rackpulse.analysis.history import node_history, resolution_for
from rackpulse.analysis.nodes import node_summary
from rackpulse.app.charts import Plot, show_plot, to_lines
from rackpulse.app.node.plots import SECTIONS
from rackpulse.app.store import opened

_REFRESH_S = 30
_SILENT_AFTER = timedelta(minutes=2)
_SPANS = {
    "5 min": timedelta(minutes=5),
    "15 min": timedelta(minutes=15),
    "1 h": timedelta(hours=1),
    "6 h": timedelta(hours=6),
    "24 h": timedelta(days=1),
    "7 d": timedelta(days=7),
    "30 d": timedelta(days=30),
}
_PLOTS = [plot for plots in SECTIONS.values() for plot in plots]


@st.fragment(run_every=_REFRESH_S)
def show_history(node: str) -> None:
    st.subheader("History", anchor=False)
    label = st.segmented_control(
        "Range", list(_SPANS), default="15 min", required=True, key="range", bind="query-params"
    )
    span, until = _SPANS[label], datetime.now(UTC)
    resolution = resolution_for(span)
    with opened({"nodes", *(plot.family.name + resolution.view_suffix for plot in _PLOTS)}) as connection:
        summary = node_summary(connection, node)
        period = f"The last {label}"
        if (
            abs(until - summary["last_seen"]) > _SILENT_AFTER
            and not until - span < summary["last_seen"] < until
        ):
            until, period = summary["last_seen"], f"The {label} before the node was last seen"
        st.caption(f"{period}, showing {resolution.label}. Times are UTC.")
        for heading, plots in SECTIONS.items():
            _show_section(heading, _fetch(connection, node, plots, until, span), until - span, until)


def _fetch(
    connection: DuckDBPyConnection, node: str, plots: Sequence[Plot], until: datetime, span: timedelta
) -> list[tuple[Plot, pa.Table]]:
    """Each plot with its rows. Plots of the same rows share a query."""
    tables = {}
    for family, condition in {(plot.family, plot.condition) for plot in plots}:
        alike = [plot for plot in plots if (plot.family, plot.condition) == (family, condition)]
        columns = sorted({name for plot in alike for name in (*plot.columns, plot.limit) if name})
        tables[family, condition] = node_history(connection, family, node, columns, until, span, condition)
    return [(plot, tables[plot.family, plot.condition]) for plot in plots]


def _show_section(heading: str, plots: list[tuple[Plot, pa.Table]], since: datetime, until: datetime) -> None:
    candidates = [(plot, to_lines(rows, plot)) for plot, rows in plots if rows.num_rows]
    drawn = [(plot, lines) for plot, lines in candidates if lines]
    if not drawn:
        return
    st.markdown(f"#### {heading}", anchors=False)
    for index, (plot, lines) in enumerate(drawn):
        if index % 2 == 0:
            cells = st.columns(2)
        with cells[index % 2]:
            show_plot(plot, lines, since, until)
    if unmeasured := [plot.title for plot, lines in candidates if not lines]:
        st.caption(f"Not measured: {'; '.join(unmeasured)}.")

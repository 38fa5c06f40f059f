"""The node page's History tab: charts over the chosen range."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import streamlit as st
from duckdb import DuckDBPyConnection

from rackpulse.analysis import expiry
from rackpulse.analysis.history import Resolution, history_columns, node_history, resolution_for
from rackpulse.app.components.charts import Plot, show_plot, to_lines
from rackpulse.app.components.cluster import known_clocks, known_nodes
from rackpulse.app.components.links import link
from rackpulse.app.components.period import chosen_bounds
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Span, in_two_columns, show_line
from rackpulse.app.pages.node.plots import SECTIONS
from rackpulse.model.liveness import is_stale
from rackpulse.presentation.periods import format_period
from rackpulse.sinks.engine import literal

_REFRESH_S = 30
_PLOTS = [plot for plots in SECTIONS.values() for plot in plots]


@live(_REFRESH_S)
def show_history(node: str) -> None:
    now = datetime.now(UTC)
    since, until = chosen_bounds(now)
    span, wanted = until - since, resolution_for(until - since)
    last_seen, ahead = known_nodes()[node]["last_seen"], known_clocks().ahead(node)
    is_outside = is_stale(last_seen, 0, now) and not since < last_seen < now
    if is_moved := until == now and (is_outside or bool(ahead)):
        since, until = last_seen - span, last_seen
    named = " ".join(history_columns(plot.family, _columns([plot]), plot.condition) for plot in _PLOTS)
    families, period = {plot.family for plot in _PLOTS}, expiry.ReadPeriod(since, until, now)
    views = {family.name + tier.view_suffix for family in families for tier in period.tiers(wanted)}
    with opened(views, f"{named} samples") as connection:
        resolution = expiry.finest_kept(connection, families, wanted, period, f"node = {literal(node)}")
        if resolution != wanted:
            since = expiry.window_start(since, resolution)
        sections = {
            name: _fetch(connection, node, plots, resolution, until, until - since)
            for name, plots in SECTIONS.items()
        }
    ending = f", when the node was last seen{' by its own clock' * bool(ahead)}" * is_moved
    reason = f" {expiry.EXPIRED}" * (resolution != wanted)
    st.caption(f"{format_period(since, until)}{ending}, showing {resolution.label}.{reason}")
    for heading, plots in sections.items():
        _show_section(heading, plots, since, until)
    if not any(rows.num_rows for plots in sections.values() for _, rows in plots):
        st.info("The node has no samples in this period.")
    fixed = {"since": since, "until": until} if until != now else {}
    show_line(Span("Any other metric, in Explore", link=link("explore", on=node, by="device", **fixed)))


def _fetch(
    connection: DuckDBPyConnection,
    node: str,
    plots: Sequence[Plot],
    resolution: Resolution,
    until: datetime,
    span: timedelta,
) -> list[tuple[Plot, pa.Table]]:
    """Return each plot with its rows. Plots of the same family and condition share one query."""
    tables = {}
    for family, condition in {(plot.family, plot.condition) for plot in plots}:
        alike = [plot for plot in plots if (plot.family, plot.condition) == (family, condition)]
        columns = _columns(alike)
        tables[family, condition] = node_history(
            connection, family, node, columns, until, span, condition, resolution
        )
    return [(plot, tables[plot.family, plot.condition]) for plot in plots]


def _columns(plots: Sequence[Plot]) -> list[str]:
    return sorted({name for plot in plots for name in (*plot.columns, plot.limit) if name})


def _show_section(heading: str, plots: list[tuple[Plot, pa.Table]], since: datetime, until: datetime) -> None:
    candidates = [(plot, to_lines(rows, plot)) for plot, rows in plots if rows.num_rows]
    drawn = [(plot, lines) for plot, lines in candidates if lines]
    if not drawn:
        return
    st.subheader(heading, anchor=False)
    for column, (plot, lines) in in_two_columns(drawn):
        with column:
            show_plot(plot, lines, since, until)
    if unmeasured := [plot.title for plot, lines in candidates if not lines]:
        st.caption(f"Not measured: {'; '.join(unmeasured)}.")

"""The node page's History tab: charts over the chosen range."""

from collections import defaultdict
from datetime import UTC, datetime
from itertools import chain

import pyarrow as pa
import streamlit as st

from rackpulse.analysis import expiry
from rackpulse.analysis.history import history_columns, node_history, resolution_for
from rackpulse.app.components.charts import Plot, show_plot, to_lines
from rackpulse.app.components.cluster import known_clocks, known_nodes
from rackpulse.app.components.links import link
from rackpulse.app.components.period import chosen_bounds
from rackpulse.app.components.store import live, opened
from rackpulse.app.components.tables import Span, in_two_columns, show_line
from rackpulse.app.pages.node.plots import SECTIONS
from rackpulse.model.catalogue import Family
from rackpulse.model.liveness import is_stale
from rackpulse.presentation.periods import format_period
from rackpulse.sinks.engine import literal


def _queries() -> dict[tuple[Family, str], list[str]]:
    """Return the columns to read for each family and condition. Plots with the same two share a query."""
    columns: dict[tuple[Family, str], set[str]] = defaultdict(set)
    for plot in chain(*SECTIONS.values()):
        columns[plot.family, plot.condition] |= {name for name in (*plot.columns, plot.limit) if name}
    return {query: sorted(names) for query, names in columns.items()}


@live(every_s=30)
def show_history(node: str) -> None:
    now = datetime.now(UTC)
    since, until = chosen_bounds(now)
    span, wanted = until - since, resolution_for(until - since)
    last_seen, ahead = known_nodes()[node]["last_seen"], known_clocks().ahead(node)
    is_outside = is_stale(last_seen, 0, now) and not since < last_seen < now
    ending = ""
    if until == now and (is_outside or ahead):  # The range would miss the node's last samples.
        since, until = last_seen - span, last_seen
        ending = ", when the node was last seen" + (" by its own clock" if ahead else "")
    queries = _queries()
    named = " ".join(history_columns(family, columns, where) for (family, where), columns in queries.items())
    families, period = {family for family, _ in queries}, expiry.ReadPeriod(since, until, now)
    views = {family.name + tier.view_suffix for family in families for tier in period.tiers(wanted)}
    with opened(views, f"{named} samples") as connection:
        resolution = expiry.finest_kept(connection, families, wanted, period, f"node = {literal(node)}")
        if resolution != wanted:
            since = expiry.window_start(since, resolution)
            span = until - since
        tables = {
            (family, where): node_history(connection, family, node, columns, until, span, where, resolution)
            for (family, where), columns in queries.items()
        }
    reason = "" if resolution == wanted else f" {expiry.EXPIRED}"
    st.caption(f"{format_period(since, until)}{ending}, showing {resolution.label}.{reason}")
    for heading, plots in SECTIONS.items():
        _show_section(heading, [(plot, tables[plot.family, plot.condition]) for plot in plots], since, until)
    if not any(rows.num_rows for rows in tables.values()):
        st.info("The node has no samples in this period.")
    fixed = {"since": since, "until": until} if until != now else {}
    show_line(Span("Any other metric, in Explore", link=link("explore", on=node, by="device", **fixed)))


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
